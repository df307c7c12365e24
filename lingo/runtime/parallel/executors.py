"""Executors run a step's gradients. These do so on one device; others start from them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from lingo.core import NestedMap, context, tf_internals
from lingo.data import base_input
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import TrainState
from lingo.runtime.step import gradients

# From variables' values and the other arguments, to new values and metrics.
PureUpdate = Callable[..., tuple[TrainState, tf.Tensor]]


class Part(NamedTuple):
  batch: NestedMap
  first_row: tf.Tensor

  @property
  def rows(self) -> context.Rows:
    return context.Rows(self.first_row, base_input.NumRows(self.batch))


def Parts(batch: NestedMap, indices: Iterable[int], count: int) -> list[Part]:
  """Returns these of the `count` contiguous shares of a batch."""
  rows = base_input.NumRows(batch)
  return [
    Part(
      base_input.SliceBatch(batch, i, count), tf.constant(rows * i // count, tf.int64)
    )
    for i in indices
  ]


def Function(fn: Callable[..., Any], xla: bool) -> Any:
  return tf.function(fn, jit_compile=xla, autograph=False)


class Executor:
  """How a step gets its gradients, and where its update runs. Both are traced."""

  def __init__(self, model: live_model.LiveModel, xla: bool) -> None:
    self._model, self._xla = model, xla
    self._plan = model.task.params.train.plan
    self._apply = Function(self._Apply, xla)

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

  def Gradients(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap
  ) -> list[gradients.Contribution]:
    return [gradients.Differentiate(self._model, state, step, batch)]

  def Apply(self, pure_update: PureUpdate, *args: Any) -> tf.Tensor:
    return self._Apply(pure_update, *args)


class Accumulation(Executor):
  """`lanes` parts run at once, and each lane runs `microbatches` parts in turn."""

  def __init__(self, model: live_model.LiveModel, xla: bool) -> None:
    super().__init__(model, xla)
    self._part = Function(self._Part, xla)
    self._lane = tf_internals.Uninlined(self._Lane)
    self._ambient: dict[str, Any] = {}

  def Gradients(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap
  ) -> list[gradients.Contribution]:
    count = min(base_input.NumRows(batch), self._plan.lanes * self._plan.microbatches)
    return self._InLanes(state, step, Parts(batch, range(count), count))

  def _InLanes(
    self, state: TrainState, step: tf.Tensor, parts: list[Part]
  ) -> list[gradients.Contribution]:
    lanes = min(self._plan.lanes, len(parts))
    return [self._lane(state, step, parts[i::lanes]) for i in range(lanes)]

  def _Lane(self, state: TrainState, step: tf.Tensor, parts: list[Part]) -> Any:
    total = None
    for part in parts:  # They run in turn, since each takes the sum so far.
      total = self._part(state, step, part, total)
    return total

  def _Part(
    self,
    state: TrainState,
    step: tf.Tensor,
    part: Part,
    before: gradients.Contribution | None,
  ) -> gradients.Contribution:
    found = gradients.Differentiate(
      self._model, state, step, part.batch, rows=part.rows, **self._ambient
    )
    return gradients.Combine([before, found] if before else [found])


class Looped(Accumulation):
  """For a model that loops over its layers so as to compile quickly.

  XLA would compile the update once for each weight, which takes longer than the model.
  """

  def __init__(self, model: live_model.LiveModel, xla: bool) -> None:
    super().__init__(model, xla)
    self._apply = Function(self._Apply, xla=False)
