"""Data parallelism on `tf.distribute`: replicas take rows, and sum one flat buffer.

Each process keeps one copy of the variables, and all apply the same update to theirs.
"""

import functools
import logging
from typing import Any

import tensorflow as tf

from lingo import errors, optim
from lingo.core import NestedMap, context
from lingo.data import base_input
from lingo.runtime.parallel import executors
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import TrainState
from lingo.runtime.step import gradients, microbatches
from lingo.runtime.step.gradients import Contribution, Mean

_log = logging.getLogger(__name__)


class _NeedsPeers(Exception):
  """Code that is being traced for one device has asked for a sum over all."""


def _RefuseToSum(x: tf.Tensor) -> tf.Tensor:
  raise _NeedsPeers


class Replicas(executors.Accumulation):
  """Each micro-batch is split among the replicas of all workers."""

  def __init__(
    self, model: live_model.LiveModel, xla: bool, team: cluster.Team
  ) -> None:
    super().__init__(model, xla)
    self._team = team
    self._strategy = team.Strategy(self._plan.replicas)
    self._count = self._strategy.num_replicas_in_sync
    self._ambient = {'all_sum': _RefuseToSum}
    self._in_lockstep = False
    self._like: Any = None
    self._likes: dict[tuple[str, ...], Any] = {}
    self._pack = executors.Function(self._Pack, xla)
    self._unpack = executors.Function(self._Unpack, xla)

  def Gradients(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap
  ) -> list[Contribution]:
    strategy = self._strategy
    indices = strategy.experimental_distribute_values_from_function(
      lambda replica: replica.replica_id_in_sync_group
    )
    try:
      flat = strategy.run(lambda i: self._Replica(state, step, batch, i), (indices,))
    except _NeedsPeers:
      self._EnterLockstep()
      return self.Gradients(state, step, batch)
    keys = tuple(batch.Keys())  # Each task has its own gradients and metrics.
    self._likes.setdefault(keys, self._like)
    return [self._unpack(self._team.Reduce(strategy, flat), keys)]

  def Apply(self, pure_update: executors.PureUpdate, *args: Any) -> tf.Tensor:
    try:
      self._ShareWork(_RefuseToSum)
      return super().Apply(pure_update, *args)
    except _NeedsPeers:  # The optimizer splits its work, which XLA cannot compile.
      self._ShareWork(self._team.Sum)
      return self._Apply(pure_update, *args)

  def _ShareWork(self, all_sum: Any) -> None:
    workers = optim.Workers(self._team.index, self._team.count, all_sum)
    for learner in self._model.learners:
      learner.optimizer.ShareWork(workers)

  def _EnterLockstep(self) -> None:
    cause = 'This model sums over replicas in its forward pass, as batch norm does'
    if self._plan.xla is True:
      raise errors.ConfigError(
        f'{cause}, which XLA cannot compile. Set task.train.plan.xla=None.'
      )
    if self._plan.lanes > 1:
      raise errors.ConfigError(f'{cause}, which does not combine with --lanes.')
    if self._xla:
      _log.info(f'{cause}, so XLA compiles only its update.')
    self._in_lockstep = True

  def _Replica(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap, index: int
  ) -> tf.Tensor:
    rows = base_input.NumRows(batch)
    count = min(rows, self._plan.lanes * self._plan.microbatches) * self._count
    mine = microbatches.Spans(rows, count)[index :: self._count]
    spare = range(1)  # A replica that gets no row runs this, which counts for nothing.
    if self._in_lockstep:
      found: list[Contribution] = []
      for span in mine:
        with tf.control_dependencies(tf.nest.flatten(found)):
          part = microbatches.Part.Of(batch, span or spare)
          new = self._InLockstep(state, step, part, bool(span), index)
        found = [gradients.Combine([*found, new])]
    elif real := [span for span in mine if span]:
      found = self._InLanes(state, step, batch, real)
    else:
      found = [_Weightless(*self._InLanes(state, step, batch, [spare]))]
    return self._pack(found, self._team.Votes())

  def _InLockstep(
    self,
    state: TrainState,
    step: tf.Tensor,
    part: microbatches.Part,
    is_real: bool,
    index: int,
  ) -> Contribution:
    """One replica's rows then change the others' losses, so each loss is given its share
    of the whole before it is differentiated, not after."""
    graph = tf.compat.v1.get_default_graph()

    def AllSum(x: tf.Tensor) -> tf.Tensor:
      if tf.compat.v1.get_default_graph() is not graph:
        raise errors.ConfigError(
          f'{context.Current().layer} sums over replicas, which it cannot do under '
          'Outline or Expand, or inside a loop or branch.'
        )
      return self._team.AllReduce(x if is_real else x * 0, index)

    def Share(weight: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
      total, count = tf.unstack(AllSum(tf.stack([weight, 1.0])))
      return tf.math.divide_no_nan(
        weight * float(is_real), total / count
      ), total / count

    found = gradients.Differentiate(
      self._model, state, step, part.batch, Share, rows=part.rows, all_sum=AllSum
    )
    return found if is_real else _Weightless(found)

  def _Pack(self, parts: list[Contribution], votes: dict[str, Mean]) -> tf.Tensor:
    """Returns each mean's weight, and its values times that weight, in one vector."""
    whole = gradients.Combine(parts)
    whole = whole._replace(metrics=whole.metrics | votes)
    self._like = tf.nest.map_structure(tf.TensorSpec.from_tensor, whole)
    sums = gradients.MapMeans(gradients.Weighted, whole)
    return tf.concat([tf.reshape(x, [-1]) for x in tf.nest.flatten(sums)], 0)

  def _Unpack(self, flat: tf.Tensor, keys: tuple[str, ...]) -> Contribution:
    like = self._likes[keys]
    specs = tf.nest.flatten(like)
    pieces = tf.split(flat, [spec.shape.num_elements() for spec in specs])
    shaped = [tf.reshape(x, spec.shape) for x, spec in zip(pieces, specs, strict=True)]
    means = gradients.MapMeans(
      gradients.Averaged, tf.nest.pack_sequence_as(like, shaped)
    )
    return tf.nest.map_structure(lambda x, s: tf.cast(x, s.dtype), means, like)


_Weightless = functools.partial(
  gradients.MapMeans, lambda mean: Mean(mean.values, tf.zeros([]))
)
