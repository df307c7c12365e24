"""A stage's task with its variables: weights, and all that training adds to them."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from lingo import core, errors, optim
from lingo.core import intercept, loading, selectors, tf_internals
from lingo.model import settings, stages
from lingo.optim import learner as learner_lib
from lingo.runtime.state import loss_scale
from lingo.runtime.state.train_state import Key, Tensors, TrainState

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def BlamingTheConfig() -> Iterator[None]:
  """Reports a wrong shape, type or value inside a layer as a mistake in the config,
  and TensorFlow's lack of memory as Python's."""
  try:
    yield
  except errors.UserError:
    raise
  except (tf.errors.ResourceExhaustedError, tf.errors.InternalError) as e:
    if tf_internals.IsOutOfMemory(e):
      raise MemoryError(tf_internals.Cause(e)) from None
    raise
  except (ValueError, TypeError, AttributeError, tf.errors.InvalidArgumentError) as e:
    if not (layer := intercept.BlamedLayer(e)):
      raise
    raise errors.ConfigError(
      f'In the layer {layer}: {tf_internals.Cause(e)}{errors.UserLine(e)}'
    ) from e


class LiveModel:
  """Starts as a dry build; `Load` makes the variables.

  Attributes:
    variables: A `TrainState` of variables.
    identity: Stands for all besides its config that shapes its traces, if that is known.
  """

  identity = ''

  def __init__(self, stage: stages.ResolvedStage) -> None:
    self.stage = stage
    with BlamingTheConfig():
      self.task = core.BuildModel(stage.task, dry=True)
    self.weights: dict[str, core.Weight] = {w.path: w for w in self.task.Weights()}
    self.variables = TrainState.Of({})

  @functools.cached_property
  def learners(self) -> list[optim.Learner]:
    return [learner for learners in self._learners.values() for learner in learners]

  @functools.cached_property
  def _learners(self) -> dict[str, list[optim.Learner]]:
    return {name: list(_Learners(name, x)) for name, x in self.task._Tasks().items()}

  def LearnersOf(self, batch: core.NestedMap) -> list[optim.Learner]:
    """Returns those of the task whose batch it is."""
    return self._learners.get('') or self._learners[next(iter(batch))]

  def TaskOf(self, learner: optim.Learner) -> Any:
    return next(
      x for k, x in self.task._Tasks().items() if learner in self._learners[k]
    )

  def InitialWeights(self) -> Tensors:
    """Returns, by path, what the layers and their rewrites start from."""
    return {
      path: loading.Lazy(w.shape, w.dtype, w.initial_value)
      for path, w in self.weights.items()
    }

  def InitialState(self, weights: Tensors) -> TrainState:
    """Returns the state before the first step."""
    trained = {w.path for learner in self.learners for w in learner.weights}
    averaged = sorted(trained) if self.task.params.train.ema_decay else ()
    tasks = self.task, *self.task._Tasks().values()
    return TrainState(
      weights,
      {
        x.params.name: learner_lib.ByWeight(x.InitState(weights)) for x in self.learners
      },
      {path: tf.cast(weights[path], tf.float32) for path in averaged},
      loss_scale.InitialState() if any(x.scales_loss for x in tasks) else {},
    )

  @BlamingTheConfig()
  def Load(self, saved: TrainState, training: bool, origin: str = 'The state') -> None:
    """Sets every variable, and reads from `saved` only what it needs for that.

    Args:
      saved: Must hold each weight. Training state that it lacks starts afresh.
      training: Whether to load more than the weights and their averages.
      origin: Names `saved` in errors.
    """
    exact = self.Matched(saved, origin)
    if training:
      state = self._Completed(saved, exact)
    else:  # A master copy has more to give only to a wider dtype.
      same = {
        k: x
        for k, w in self.weights.items()
        if (x := saved.weights[k]).dtype == w.dtype
      }
      averages = saved.averages if self.task.params.train.ema_decay else {}
      state = TrainState(exact | same, {}, averages, {})
    old = self.variables.Leaves()
    self.variables = TrainState.Of(
      {key: self._Variable(key, x, old.get(key)) for key, x in state.Leaves().items()}
    )

  def Matched(self, saved: TrainState, origin: str) -> Tensors:
    """Returns each weight's most exact value in `saved`, unread."""
    fix = 'To reuse part of it, start a new run with task.train.warm_start.'
    return loading.Match(self.weights, saved.ExactWeights(), origin, fix)

  def _Completed(self, saved: TrainState, weights: Tensors) -> TrainState:
    read = {path: tf.convert_to_tensor(x) for path, x in weights.items()}
    initial = self.InitialState(read).Leaves()
    return TrainState.Of(initial | self._Usable(saved, initial))

  def _Usable(self, saved: TrainState, like: Mapping[Key, Any]) -> dict[Key, Any]:
    """Returns what training takes from `saved`, besides the weights. It reads nothing."""
    usable, given, new = {}, saved.Leaves(), []
    for key, x in like.items():
      if key.part == 'weights' or key.slot == learner_lib.MASTER:
        continue
      if key in given and tuple(given[key].shape) == tuple(x.shape):
        usable[key] = _As(given[key], tf.as_dtype(x.dtype))
      else:
        new.append(str(key))
    if new and saved.optimizer:
      _log.info(f'Not in the checkpoint, and so starting afresh: {errors.Listed(new)}.')
    return usable

  def _Variable(self, key: Key, value: Any, old: Any) -> Any:
    weight, value = self.weights.get(key.path), tf.convert_to_tensor(value)
    is_weight = weight is not None and key.part == 'weights'
    if weight and is_weight:
      value = tf.cast(value, weight.dtype)
      old = weight.variable if old is None else old
    if old is not None:
      old.assign(value)
      return old
    if weight and is_weight:
      return weight.Materialize(value)
    with tf.device(weight and weight.device):
      return tf.Variable(value, trainable=False)

  def Snapshot(self) -> TrainState:
    """Returns every variable's value. TensorFlow copies one only when it next changes."""
    return self.variables.Map(tf.convert_to_tensor)

  def CopyOfWeights(self) -> Tensors:
    """Returns the weights by path, as values that outlast the next step."""
    return {k: tf.convert_to_tensor(x) for k, x in self.variables.weights.items()}

  def Commit(self, changed: TrainState) -> None:
    variables = self.variables.Leaves()
    for key, value in changed.Leaves().items():
      variables[key].assign(value, read_value=False)

  def EvalValues(self) -> Tensors:
    """Returns the weights to evaluate, by path: the averages, where there are any."""
    chosen = self.variables.weights | self.variables.averages
    return {
      k: tf.cast(tf.convert_to_tensor(chosen[k]), w.dtype)
      for k, w in self.weights.items()
    }

  def Theta(self, values: Mapping[str, Any]) -> core.NestedMap:
    return self.task.MapWeights(lambda weight: values[weight.path])


def _Learners(name: str, task: Any) -> Iterator[optim.Learner]:
  for p in settings.LearnerParams(task.params.train):
    if name:
      loss = f'{name}/{p.loss_name or p.name}'
      p = p.Copy().Set(name=f'{name}.{p.name}', loss_name=loss)
    learner = p.Instantiate()
    with selectors.Inside(task.path):
      learner.Bind(task.Weights())
    yield learner


def _As(x: Any, dtype: tf.DType) -> Any:
  if x.dtype == dtype:
    return x
  return loading.Lazy(
    tuple(x.shape), dtype, lambda: tf.cast(tf.convert_to_tensor(x), dtype)
  )
