"""The compiled training step."""

import logging
import re
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core, errors
from lingo.core import NestedMap, tf_internals
from lingo.data import base_input
from lingo.runtime.parallel import executors, plan
from lingo.runtime.parallel.mesh import sharded
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import Tensors, TrainState
from lingo.runtime.step import batches, flops, gradients, update

_log = logging.getLogger(__name__)


class XlaRefused(errors.ConfigError):
  """The plan demands XLA, which cannot compile the model."""


class TrainStep:
  """Gradients for each part of a batch, a reduction, a pure update, and one commit.

  An `Executor`, which the plan chooses, does the first two.

  Attributes:
    xla: Whether XLA compiles it. This turns False if the plan allows and XLA refuses.
    flops: The arithmetic of the last step.
    metric_weights: What each metric of the last step is a mean over.
    compiled: Whether the last step had new shapes, and so was compiled first.
  """

  def __init__(
    self, model: live_model.LiveModel, team: cluster.Team | None = None
  ) -> None:
    self._model, self._team = model, team or cluster.Team()
    self._plan = model.task.params.train.plan
    self.flops, self.compiled = 0.0, False
    self._metric_names: list[str] = []
    self._update = self._Update  # One object, since traces are looked up by it.
    is_compiled = not (model.shard or tf.config.functions_run_eagerly())
    self._Use(xla=self._plan.xla is not False and is_compiled)
    hook = core.BaseLayer.PostTrainingStepUpdate
    has_hook = any(
      type(x).PostTrainingStepUpdate is not hook for x in model.task.Layers()
    )
    self._after = tf.function(self._After, autograph=False) if has_hook else None

  def _Use(self, xla: bool) -> None:
    self.xla = xla
    self._executor = plan.ChooseExecutor(self._model, xla, self._team)
    is_whole = isinstance(self._executor, executors.OnePart)
    self.function = batches.PerShape(self._Step, xla and is_whole)
    if isinstance(self._executor, sharded.Sharded):
      self.function = self._executor.Function(self._update)
    self._flops: dict[Any, float] = {}

  def __call__(
    self, step: int, batch: NestedMap, variable_filter: str = ''
  ) -> dict[str, float]:
    """Takes the step that starts from `step`, and returns its metrics that have weight."""
    try:
      with live_model.BlamingTheConfig():
        values = self.function(self.Inputs(step, batch, variable_filter))
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as e:
      if not self.xla or (cause := tf_internals.XlaRefusal(e)) is None:
        raise
      if self._plan.xla:
        raise XlaRefused(
          f'XLA cannot compile this model ({cause}). Set task.train.plan.xla=False.'
        ) from None
      _log.info(f'XLA cannot compile this model ({cause}), so it runs without.')
      self._Use(xla=False)
      return self(step, batch, variable_filter)
    traced = self.function.last
    self.compiled = traced is not None and traced not in self._flops
    if self.compiled:
      self._flops[traced] = flops.CountFlops(traced.graph)
      if len(self._flops) == 1:
        plan.NoteUnusedPlacement(self._model, traced.graph)
    self.flops = self._flops.get(traced, 0.0)
    rows = list(zip(self._metric_names, *values.numpy().tolist(), strict=True))
    self.metric_weights = {name: weight for name, _, weight in rows}
    metrics = {name: value for name, value, weight in rows if weight}
    self._team.CountVotes(metrics)
    metrics[gradients.SAMPLES] = base_input.NumRows(batch)
    if self._after and not metrics[update.SKIPPED]:
      self._after(tf.constant(step + 1, tf.int64))
    return metrics

  def Inputs(self, step: int, batch: NestedMap, variable_filter: str = '') -> NestedMap:
    inputs = NestedMap(
      step=np.int64(step), batch=batches.Numeric(batch) if self.xla else batch
    )
    if variable_filter:
      weights = self._model.weights.values()
      inputs.active = np.array(
        [bool(re.search(variable_filter, w.name)) for w in weights]
      )
      if not inputs.active.any():
        raise errors.ConfigError(
          f'The bprop_variable_filter {variable_filter!r} matches no variable name.'
          + errors.Suggest(variable_filter, [w.name for w in weights], 5)
        )
    return inputs

  def _Step(self, inputs: NestedMap) -> tf.Tensor:
    # Read once, here: a compiled function locks its variables, which would queue lanes.
    state = self._model.variables.ForGradients().Map(tf.convert_to_tensor)
    parts = self._executor.Gradients(state, inputs.step, inputs.batch)
    return self._executor.Apply(self._update, inputs.step, parts, inputs.get('active'))

  def _Update(
    self,
    state: TrainState,
    step: tf.Tensor,
    parts: list[gradients.Contribution],
    active: tf.Tensor | None,
  ) -> tuple[TrainState, tf.Tensor]:
    flags: Tensors = {}
    if active is not None:
      flags = dict(zip(self._model.weights, tf.unstack(active), strict=True))
    whole = gradients.Combine(parts)
    new, metrics = update.Update(self._model, state, step, whole, flags)
    self._metric_names = sorted(metrics)
    weights = {name: mean.weight for name, mean in whole.metrics.items()}
    return new, tf.stack(
      [
        tf.stack([metrics[name] for name in self._metric_names]),
        tf.stack([weights.get(name, tf.ones([])) for name in self._metric_names]),
      ]
    )

  def _After(self, step: tf.Tensor) -> None:
    with core.CallContext(step=step):
      self._model.task.PostTrainingStepUpdate()
