"""Traces a task's inference subgraphs, and calls them with checked feeds."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors
from lingo.config import overrides
from lingo.decoding import cache
from lingo.model import inference
from lingo.runtime.state import live_model


class UnknownNameError(errors.UserError, KeyError):
  """A subgraph, feed or fetch that a model does not have."""


@dataclasses.dataclass(frozen=True)
class Signature:
  """A concrete function that takes `feeds` by keyword, and returns a dict."""

  function: Any
  feeds: Mapping[str, tf.TensorSpec]

  @functools.cached_property
  def stepper(self) -> cache.Stepper:
    return cache.Stepper(self.function, self.feeds)

  @property
  def fetches(self) -> Mapping[str, Any]:
    return self.function.structured_outputs

  def __call__(self, /, **feeds: Any) -> dict[str, np.ndarray]:
    for name in feeds.keys() - self.feeds.keys():
      raise UnknownNameError(
        f'There is no feed {name!r}.{errors.Suggest(name, self.feeds)}'
      )
    arrays = {}
    for name, spec in self.feeds.items():
      if name not in feeds:
        raise UnknownNameError(f'The feed {name!r} is missing.')
      array = np.asarray(feeds[name])
      if spec.dtype.is_integer and array.dtype.kind not in 'iub' and array.size:
        raise errors.ConfigError(f'The feed {name!r} takes whole numbers.')
      if not spec.shape.is_compatible_with(array.shape):
        raise errors.ConfigError(
          f'The feed {name!r} takes the shape {spec.shape}, but got {array.shape}.'
        )
      is_text = spec.dtype == tf.string
      arrays[name] = array if is_text else array.astype(spec.dtype.as_numpy_dtype)
    return self._Call(arrays)

  def _Call(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    tensors = {name: tf.constant(x) for name, x in arrays.items()}
    with live_model.BlamingTheConfig():
      return {name: x.numpy() for name, x in self.function(**tensors).items()}


class Signatures(Mapping[str, Signature]):
  """A model's subgraphs by name, each traced when it is first used."""

  def __init__(self, model: live_model.LiveModel, values: Callable[[], Any]) -> None:
    """`values` gives the weights by path, inside a trace."""
    self._task = model.task
    self._theta = lambda: model.Theta(values())
    self._traced: dict[str, Signature] = {}
    self._lock = threading.Lock()

    def Describe() -> None:
      with self._Context():
        self._subgraphs = dict(
          self._task.CallWithTheta(self._theta(), lambda _: self._task.Inference())
        )

    with (
      live_model.BlamingTheConfig()
    ):  # A graph, where Lingvo's placeholders can live.
      self._graph = tf.compat.v1.wrap_function(Describe, [])

  def __iter__(self) -> Any:
    return iter(self._subgraphs)

  def __len__(self) -> int:
    return len(self._subgraphs)

  def __getitem__(self, name: str) -> Signature:
    with self._lock, live_model.BlamingTheConfig():
      if name not in self._traced:
        self._traced[name] = self._Trace(self._subgraphs[name])
      return self._traced[name]

  def _Context(self) -> Any:
    return core.CallContext(is_eval=True, step=0, seed=self._task.params.random_seed)

  def _Trace(self, subgraph: Any) -> Signature:
    if isinstance(subgraph, inference.Subgraph):
      feeds = subgraph.feeds

      def Run(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        with self._Context():
          return dict(self._task.CallWithTheta(self._theta(), subgraph.fn, **given))

    else:
      fetches, feeds = map(dict, subgraph)
      pruned = self._graph.prune(list(feeds.values()), fetches)

      def Run(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        return pruned(*(given[name] for name in feeds))

    specs = {k: tf.TensorSpec(x.shape, x.dtype, k) for k, x in feeds.items()}
    return Signature(
      tf.function(Run, autograph=False).get_concrete_function(**specs), specs
    )


def Choose(signatures: Mapping[str, Signature], name: str | None) -> Signature:
  """Returns the subgraph called `name`; by default `default`, or else the first."""
  names = list(signatures)
  name = name or ('default' if 'default' in names else names[0])
  if name not in names:
    raise UnknownNameError(
      f'There is no subgraph {name!r}.{errors.Suggest(name, names)}'
    )
  return signatures[name]


def MakeFrontend(
  params: config.InstantiableParams | None, assets: Any, options: Mapping[str, Any]
) -> tuple[inference.Frontend, str]:
  """Builds a frontend, with `options` for its fields; a string is parsed as a flag is.

  Also returns what comes before the names of its task's subgraphs.
  """
  if params is None:
    raise errors.ConfigError(
      'This model has no text interface: its task defines no FrontendParams, or an '
      'older export left that out. Call its subgraphs with Predictor.Run.'
    )
  options = dict(options)
  if params.cls is inference.TaskFrontends:
    task, known = options.pop('task', params.only), params.frontends
    if task not in known:
      raise errors.ConfigError(f'Choose a task with --task: {", ".join(known)}.')
    return MakeFrontend(known[task], assets, options)[
      0
    ], '' if params.only else f'{task}.'
  params = params.Copy()
  for name, value in options.items():
    if name not in params:
      known = set(params.GetKeys()) - {'cls', 'tokenizer'}
      raise errors.ConfigError(
        f'This model has no option {name!r}.{errors.Suggest(name, known)}'
      )
    if not isinstance(value, str) or isinstance(params.Get(name), str):
      params.Set(**{name: value})
    elif name == 'stop' and isinstance(params.stop, list):
      params.stop = [value]
    else:
      overrides.SetFields(params, [overrides.Override(name, value)])
  with config.UseAssets(assets):
    return params.Instantiate(), ''
