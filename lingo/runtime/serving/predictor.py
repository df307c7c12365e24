"""`Predictor`: runs a trained model, from an export or a run directory."""

import contextlib
import copy
import dataclasses
import os
import pathlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, decoding, errors, fs, stores
from lingo.config import names
from lingo.core import loading
from lingo.model import inference
from lingo.runtime import run as run_lib
from lingo.runtime.serving import export, signatures
from lingo.runtime.state import saved
from lingo.runtime.storage import assets, run_directory

_MOST_FRONTENDS = 8


@dataclasses.dataclass
class _Model:
  """`frontend` is an error where it needs code that is not trusted."""

  signatures: Mapping[str, signatures.Signature]
  frontend: config.InstantiableParams | errors.ConfigError | None
  step: int
  live: Any = None  # Of a run.
  built: dict[str, Any] = dataclasses.field(default_factory=dict)  # Frontends.

  @classmethod
  def At(cls, position: run_lib.Position) -> '_Model':
    model = position.model
    traced = signatures.Signatures(model, model.EvalValues)
    return cls(traced, model.task.FrontendParams(), position.step, model)


class Predictor:
  """Safe to call from several threads, `Load` included.

  Opening a run directory imports the users' code that its config names. Opening an
  export imports none, unless `trust_code` is set.
  """

  _run: run_lib.Run | None = None

  def __init__(
    self,
    inference_graph: str | os.PathLike[str],
    subgraph_name: str | None = None,
    checkpoint: run_directory.Choice | None = None,
    *,
    trust_code: bool = False,
    xla: bool = True,
  ) -> None:
    """Opens the export or run directory `inference_graph`.

    Args:
      inference_graph: The folder, or its URL.
      subgraph_name: The subgraph that `Run` calls. Default: `default`, or the first.
      checkpoint: See `Load`. Default: the export's weights, or the run's latest.
      trust_code: Whether to import a frontend or tokenizer that an export brings along.
      xla: Whether a language model compiles its step for a lone prompt. That takes
        seconds, once, and pays after some 400 tokens.
    """
    if not stores.IsUrl(inference_graph):
      folder = fs.LocalPath(inference_graph, 'An export or run directory')
    elif stores.IsFile(
      f'{(url := stores.Absolute(inference_graph))}/{export.MANIFEST}'
    ):
      folder = stores.Fetched(url)
    else:
      folder = run_directory.RunDirectory(url).path
    self._Begin(folder / 'assets', subgraph_name, xla)
    if (folder / export.MANIFEST).is_file():
      self._export = found = export.Read(folder, trust_code)
      self._model = _Model(found.signatures, found.frontend, found.step)
      if checkpoint is not None:
        self.Load(checkpoint)
    else:
      self._run = run_lib.Run(folder)
      self.Load('latest' if checkpoint is None else checkpoint)

  def _Begin(self, assets: pathlib.Path, subgraph_name: str | None, xla: bool) -> None:
    self._assets, self._subgraph_name, self._xla = assets, subgraph_name, xla
    self._idle = threading.Condition()
    self._running = self._loading = self._swaps = 0

  @classmethod
  def _Of(cls, run: run_lib.Run, position: run_lib.Position) -> 'Predictor':
    """Returns one that reads the variables of a model that is in memory."""
    predictor = cls.__new__(cls)
    predictor._Begin(run.directory.assets, None, xla=False)
    predictor._run, predictor._model = run, _Model.At(position)
    return predictor

  def Load(self, checkpoint: run_directory.Choice) -> None:
    """Swaps the weights for those of a checkpoint.

    That is the path of a checkpoint or run; or, when a run directory was opened,
    `latest`, `best` or a step. Calls in flight finish with the old weights.
    """
    if self._run:
      self._model = _Model.At(self._run.LoadForUse(checkpoint))
      return
    if self._export.variables is None:
      raise errors.ConfigError('Only a SavedModel takes other weights. Export again.')
    found, variables = (
      run_directory.OpenCheckpoint(str(checkpoint)),
      self._export.variables,
    )
    lazy = loading.Match(
      variables, saved.StateOf(found).ExactWeights(averaged=True), checkpoint
    )
    assets.Require(assets.TrainedWith(found), self._assets, checkpoint)
    values = {path: tf.convert_to_tensor(x) for path, x in lazy.items()}
    with self._idle:
      self._loading += 1
      self._idle.wait_for(lambda: not self._running)
      for path, variable in variables.items():
        variable.assign(tf.cast(values[path], variable.dtype))
      self._loading -= 1
      self._swaps += 1
      self._model.step = found.step
      self._idle.notify_all()

  def _Refill(self, step: int) -> bool:
    """Loads a step of its run into the same variables, so that nothing is traced again.

    Nothing may use it meanwhile, nor afterwards if this returns False or fails.
    """
    run, live = self._run, self._model.live
    assert run
    found, before = run.directory.OpenCheckpoint(step), set(live.variables.Leaves())
    if found.stage != live.stage.index:
      return False
    run.RequireOwnAssets(found)
    self._model.step = run.Load(found, False, lambda _: live).step
    return before == set(live.variables.Leaves())

  def Run(
    self,
    fetch_keys: str | Sequence[str],
    /,
    subgraph_name: str | None = None,
    **feeds: Any,
  ) -> Any:
    """Returns one array for one key, or a list of arrays for a list of keys."""
    keys = [fetch_keys] if isinstance(fetch_keys, str) else list(fetch_keys)
    known = self._Signature(subgraph_name).fetches
    for key in set(keys) - known.keys():
      raise signatures.UnknownNameError(
        f'There is no fetch {key!r}.{errors.Suggest(key, known)}'
      )
    fetches = self._Call(subgraph_name, **feeds)
    return (
      fetches[fetch_keys] if isinstance(fetch_keys, str) else [fetches[k] for k in keys]
    )

  def Predict(self, text: str | Iterable[str], **options: Any) -> Any:
    """Returns the result for one line, or a list of results for many.

    `options` are the flags of `lingo predict`, such as `temperature` or `beam_size`.
    """
    return _OneOrMany(text, lambda lines: self.Stream(lines, **options))

  def Stream(self, lines: Iterable[str], **options: Any) -> Iterator[str]:
    """Like `Predict`, but reads lines and yields results a window at a time."""
    frontend, run = self._Open(options)
    return frontend.Predict(run, lines)

  def Generate(
    self, text: Any, log_probs: int | None = None, **options: Any
  ) -> Iterator[decoding.Token]:
    """Yields a language model's tokens as they come.

    Args:
      text: A prompt; for a chat model, a message or a list of them.
      log_probs: If given, each token has its log probability, and so many rivals'.
      **options: As for `Predict`.
    """
    return self._Generator(log_probs, options)(text)

  def _Generator(self, log_probs: int | None, options: Mapping[str, Any]) -> Any:
    """Returns a function of a text. Each call has the next place among the lines."""
    frontend, run = self._Open(options, once=True)
    if not hasattr(frontend, 'Generate'):
      raise errors.ConfigError('Only language models give a token at a time.')
    settings = dataclasses.replace(frontend.settings, log_probs=log_probs)
    return lambda text: frontend.Generate(run, text, settings)

  def NBest(self, text: str | Iterable[str], n: int, **options: Any) -> Any:
    """Returns a line's `n` best `Hypothesis`es, the best first; or a list of such."""
    if n < 1:
      raise errors.ConfigError(f'n must be at least 1; got {n}.')
    if not hasattr(self._Open(options)[0].params, 'n_best'):
      raise errors.ConfigError('Only translators and T5 give n-best lists.')
    return _OneOrMany(text, lambda x: self._Each('Search', x, options | {'n_best': n}))

  def Score(self, text: str | Iterable[Any], **options: Any) -> Any:
    """Returns the `Score` of a text, or a list of them.

    A pair, as a tuple in the list or with a tab between, scores its second text after
    its first. A translator takes only pairs.
    """
    return _OneOrMany(text, lambda lines: self._Each('Score', lines, options))

  def Embed(self, text: str | Iterable[str], **options: Any) -> np.ndarray:
    """Returns a text's vector, or a matrix with a row for each."""
    return np.array(_OneOrMany(text, lambda lines: self._Each('Embed', lines, options)))

  @property
  def tokenizer(self) -> Any:
    """None if the model has no text."""
    return self._Open({})[0].tokenizer

  def _Each(self, kind: str, lines: Iterable[Any], options: Mapping[str, Any]) -> Any:
    frontend, run = self._Open(options)
    return frontend.ByWindow(getattr(frontend, f'{kind}Window'), run, lines)

  def _Open(self, options: Mapping[str, Any], once: bool = False) -> tuple[Any, Any]:
    """Returns a frontend and its `Runner`, which with `once` ends at the next `Load`."""
    model, key, swaps = self._model, repr(sorted(options.items())), self._swaps
    if isinstance(model.frontend, Exception):
      raise model.frontend
    frontend, prefix = made = model.built.get(key) or signatures.MakeFrontend(
      model.frontend, self._assets, options
    )
    if names.IsBuiltIn(
      type(frontend).__module__
    ):  # It need not read its vocabulary again.
      model.built = dict([*model.built.items()][1 - _MOST_FRONTENDS :]) | {key: made}
      frontend = copy.copy(frontend)

    @contextlib.contextmanager
    def Guard() -> Iterator[None]:
      with self._Reading():
        if once and swaps != self._swaps:
          raise errors.RunError('Other weights were loaded in the middle of this text.')
        yield

    return frontend, inference.Runner(model.signatures, Guard, self._xla, prefix)

  @property
  def subgraphs(self) -> list[str]:
    return list(self._model.signatures)

  @property
  def feed_shapes(self) -> dict[str, tf.TensorShape]:
    return {name: spec.shape for name, spec in self._Signature().feeds.items()}

  @property
  def fetch_shapes(self) -> dict[str, tf.TensorShape]:
    return {k: x.shape for k, x in self._Signature().fetches.items()}

  @property
  def feed_keys(self) -> list[str]:
    return sorted(self.feed_shapes)

  @property
  def fetch_keys(self) -> list[str]:
    return sorted(self.fetch_shapes)

  def _Signature(self, name: str | None = None) -> signatures.Signature:
    return signatures.Choose(self._model.signatures, name or self._subgraph_name)

  def _Call(self, name: str | None, /, **feeds: Any) -> dict[str, np.ndarray]:
    with self._Reading():
      return self._Signature(name)(**feeds)

  @contextlib.contextmanager
  def _Reading(self) -> Iterator[None]:
    with self._idle:
      self._idle.wait_for(lambda: not self._loading)
      self._running += 1
    try:
      yield
    finally:
      with self._idle:
        self._running -= 1
        self._idle.notify_all()


def _OneOrMany(text: Any, answer: Callable[[Any], Iterable[Any]]) -> Any:
  return [*answer([text])][0] if isinstance(text, str) else [*answer(text)]  # noqa: RUF015
