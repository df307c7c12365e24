"""Executors run a step's gradients. These do so on one device; others start from them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo.core import NestedMap, tf_internals
from lingo.data import base_input
from lingo.runtime.parallel import devices
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import TrainState
from lingo.runtime.step import batches, gradients, microbatches

# From variables' values and the other arguments, to new values and metrics.
PureUpdate = Callable[..., tuple[TrainState, tf.Tensor]]


def Function(fn: Callable[..., Any], xla: bool) -> Any:
  return tf.function(fn, jit_compile=xla, autograph=False)


class Executor:
  """How a step gets its gradients, and where its update runs. Both are traced."""

  FIRST_FREE_AXIS: float = math.inf  # From this one on, it needs no size of a batch.

  def __init__(self, model: live_model.LiveModel, xla: bool) -> None:
    self._model, self._xla = model, xla
    self._plan = model.task.params.train.plan
    self._apply = Function(self._Apply, xla)

  @property
  def is_asynchronous(self) -> bool:
    """Whether a step returns before its devices have finished."""
    return devices.HasGpus()

  def OwnRows(self, total: int) -> np.ndarray | None:
    """Returns those of a batch's rows that this process needs; None for all."""
    return None

  def Stage(self, batch: NestedMap, part: base_input.Part | None = None) -> NestedMap:
    """Copies a batch, or the `OwnRows` that `part` names, to where a step reads it."""
    if not devices.HasGpus() or batches.HasVaryingSizes(batch):
      return batch
    with tf.device('GPU:0'):
      return batch.Transform(lambda x: x if batches.IsText(x) else tf.identity(x))

  def Readable(self, staged: NestedMap) -> NestedMap:
    if self._xla:
      return batches.Numeric(batches.Fixed(staged))
    return batches.Fixed(staged, self.FIRST_FREE_AXIS)

  def NumRows(self, staged: NestedMap) -> int:
    return base_input.NumRows(staged)

  def Function(self, pure_update: PureUpdate) -> Any:
    """Returns what takes a step: from `TrainStep.Inputs` to its metrics."""
    return batches.PerShape(
      lambda inputs: self._Step(pure_update, inputs), False, calls_xla=self._xla
    )

  def _Step(self, pure_update: PureUpdate, inputs: NestedMap) -> tf.Tensor:
    # Read once, here: a compiled function locks its variables, which would queue lanes.
    state = self._model.variables.ForGradients().Map(tf.convert_to_tensor)
    parts = self.Gradients(state, inputs.step, inputs.batch)
    return self.Apply(pure_update, inputs.step, parts, inputs.get('active'))

  def Gradients(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap
  ) -> list[gradients.Contribution]:
    """Returns contributions that together make up the whole batch's."""
    raise NotImplementedError

  def Apply(self, pure_update: PureUpdate, *args: Any) -> tf.Tensor:
    """Commits `pure_update(variables, *args)`, and returns its metrics."""
    return self._apply(pure_update, *args)

  def _Apply(self, pure_update: PureUpdate, *args: Any) -> tf.Tensor:
    with tf.name_scope('update'):
      new, metrics = pure_update(self._model.Snapshot(), *args)
      self._model.Commit(new)
    return metrics


class OnePart(Executor):
  """The batch in one part. The step around it is then compiled as one function."""

  FIRST_FREE_AXIS = 0

  def Function(self, pure_update: PureUpdate) -> Any:
    return batches.PerShape(lambda inputs: self._Step(pure_update, inputs), self._xla)

  def Gradients(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap
  ) -> list[gradients.Contribution]:
    return [gradients.Differentiate(self._model, state, step, batch)]

  def Apply(self, pure_update: PureUpdate, *args: Any) -> tf.Tensor:
    return self._Apply(pure_update, *args)


class Accumulation(Executor):
  """`lanes` parts run at once, and each lane loops over `microbatches` parts."""

  FIRST_FREE_AXIS = 1

  def __init__(self, model: live_model.LiveModel, xla: bool) -> None:
    super().__init__(model, xla)
    self._part = Function(self._Part, xla)
    self._ambient: dict[str, Any] = {}

  def Gradients(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap
  ) -> list[gradients.Contribution]:
    rows = base_input.NumRows(batch)
    count = min(rows, self._plan.lanes * self._plan.microbatches)
    return self._InLanes(state, step, batch, microbatches.Spans(rows, count))

  def _InLanes(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap, spans: Sequence[range]
  ) -> list[gradients.Contribution]:
    def Lane(own: Sequence[range], batch: NestedMap, *args: Any) -> Any:
      if len(own) == 1:
        return self._part(*args, microbatches.Part.Of(batch, own[0]))
      stacks = microbatches.Stacks(batch, own)
      return microbatches.Accumulate(self._part, args, stacks, self._xla)

    lanes = min(self._plan.lanes, len(spans))
    return [
      tf_internals.Uninlined(functools.partial(Lane, spans[i::lanes]))(
        batch, state, step
      )
      for i in range(lanes)
    ]

  def _Part(
    self, state: TrainState, step: tf.Tensor, part: microbatches.Part
  ) -> gradients.Contribution:
    return gradients.Differentiate(
      self._model, state, step, part.batch, rows=part.rows, **self._ambient
    )


class Looped(Accumulation):
  """For a model that loops over its layers so as to compile quickly.

  XLA would compile the update once for each weight, which takes longer than the model.
  """

  def __init__(self, model: live_model.LiveModel, xla: bool) -> None:
    super().__init__(model, xla)
    self._apply = Function(self._Apply, xla=False)
