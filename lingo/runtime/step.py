"""The compiled training step."""

import logging
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core, errors
from lingo.core import NestedMap, context
from lingo.data import base_input
from lingo.runtime import batches, flops, gradients, live_model, update
from lingo.runtime.live_model import Tensors

_log = logging.getLogger(__name__)


def IsXlaRefusal(error: tf.errors.OpError) -> bool:
  return bool(re.search('XLA|tf2xla|compile-time constant', error.message))


class TrainStep:
  """Gradients for each part of a batch, a reduction, a pure update, and one commit.

  Attributes:
    xla: Whether XLA compiles it. This turns False if the plan allows and XLA refuses.
    flops: The arithmetic of the last step.
    compiled: Whether the last step had new shapes, and so was compiled first.
  """

  def __init__(self, model: live_model.LiveModel) -> None:
    self._model = model
    self._plan = model.task.params.train.plan
    self.flops, self.compiled = 0.0, False
    self._metric_names: list[str] = []
    self._Use(xla=self._plan.xla is not False)
    hook = core.BaseLayer.PostTrainingStepUpdate
    has_hook = any(
      type(x).PostTrainingStepUpdate is not hook for x in model.task.Layers()
    )
    self._after = tf.function(self._After, autograph=False) if has_hook else None

  def _Use(self, xla: bool) -> None:
    self.xla = xla
    self._is_whole = self._plan.microbatches * self._plan.lanes == 1
    self.function = batches.PerShape(self._Step, xla and self._is_whole)
    self._flops: dict[Any, float] = {}
    self._part = _Function(self._Part, xla)
    # Kept as a call, so that each lane gets an executor, and so a thread, of its own.
    self._lane = tf.function(
      self._Lane, autograph=False, experimental_attributes={'_noinline': True}
    )
    self._apply = _Function(self._Apply, xla)

  def __call__(
    self, step: int, batch: NestedMap, variable_filter: str = ''
  ) -> dict[str, float]:
    """Takes the step that starts from `step`, and returns its metrics."""
    try:
      with live_model.BlamingTheConfig():
        values = self.function(self.Inputs(step, batch, variable_filter))
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as e:
      if not (self.xla and IsXlaRefusal(e)):
        raise
      cause = re.split(r'\n|\{\{', e.message.rpartition('XLA_CPU_JIT: ')[2].strip())[0][
        :120
      ]
      if self._plan.xla:
        raise errors.ConfigError(
          f'XLA cannot compile this model ({cause}). Set task.train.plan.xla=False.'
        ) from None
      _log.info(f'XLA cannot compile this model ({cause}), so it runs without.')
      self._Use(xla=False)
      return self(step, batch, variable_filter)
    traced = self.function.last
    self.compiled = traced not in self._flops
    if self.compiled:
      self._flops[traced] = flops.CountFlops(traced.graph)
    self.flops = self._flops[traced]
    metrics = dict(zip(self._metric_names, values.numpy().tolist(), strict=True))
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
    active = inputs.get('active')
    # Read once, here: a compiled function locks its variables, which would queue lanes.
    state = {
      key: tf.convert_to_tensor(variable)
      for key, variable in self._model.variables.items()
      if not key.startswith(('optimizer/', 'ema/'))
    }
    if self._is_whole:
      whole = self._Part(state, inputs.step, inputs.batch, None, None)
      return self._Apply(inputs.step, [whole], active)
    rows, lanes = base_input.NumRows(inputs.batch), self._plan.lanes
    count = min(rows, lanes * self._plan.microbatches)
    parts = [
      (
        base_input.SliceBatch(inputs.batch, i, count),
        tf.constant(rows * i // count, tf.int64),
      )
      for i in range(count)
    ]
    sums = [
      self._lane(state, inputs.step, parts[i::lanes]) for i in range(min(lanes, count))
    ]
    return self._apply(inputs.step, sums, active)

  def _Lane(self, state: Tensors, step: tf.Tensor, parts: list[Any]) -> Any:
    total = None
    for batch, first_row in parts:  # They run in turn, since each takes the sum so far.
      total = self._part(state, step, batch, first_row, total)
    return total

  def _Part(
    self,
    state: Tensors,
    step: tf.Tensor,
    batch: NestedMap,
    first_row: tf.Tensor | None,
    before: gradients.Contribution | None,
  ) -> gradients.Contribution:
    rows = (
      None if first_row is None else context.Rows(first_row, base_input.NumRows(batch))
    )
    part = gradients.Differentiate(self._model, state, step, batch, rows=rows)
    return gradients.Combine([before, part] if before else [part])

  def _Apply(
    self, step: tf.Tensor, parts: list[gradients.Contribution], active: tf.Tensor | None
  ) -> tf.Tensor:
    model = self._model
    flags: Tensors = {}
    if active is not None:
      flags = dict(zip(model.weights, tf.unstack(active), strict=True))
    with tf.name_scope('update'):
      new, metrics = update.Update(
        model, model.Snapshot(), step, gradients.Combine(parts), flags
      )
      update.Commit(model, new)
    self._metric_names = sorted(metrics)
    return tf.stack([metrics[name] for name in self._metric_names])

  def _After(self, step: tf.Tensor) -> None:
    with core.CallContext(step=step):
      self._model.task.PostTrainingStepUpdate()


def _Function(fn: Callable[..., Any], xla: bool) -> Any:
  return tf.function(fn, jit_compile=xla, autograph=False)
