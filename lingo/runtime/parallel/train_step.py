"""The compiled training step."""

import logging
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core, errors
from lingo.core import NestedMap, tf_internals
from lingo.runtime.parallel import devices, executors, plan
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import Tensors, TrainState
from lingo.runtime.step import batches, flops, gradients, kept_traces, update

_log = logging.getLogger(__name__)


class XlaRefused(errors.ConfigError):
  """The plan demands XLA, which cannot compile the model."""


class TrainStep:
  """Gradients for each part of a batch, a reduction, a pure update, and one commit.

  An `Executor`, which the plan chooses, does the first two.

  Attributes:
    executor: That.
    xla: Whether XLA compiles it. This turns False if the plan allows and XLA refuses.
    flops: The arithmetic of the last step.
    metric_names: The columns of what `function` returns.
    metric_weights: What each metric of the last step is a mean over.
    compiled: Whether the last step had new shapes, and so was compiled first.
  """

  def __init__(
    self, model: live_model.LiveModel, team: cluster.Team | None = None
  ) -> None:
    self._model, self._team = model, team or cluster.Team()
    self._plan = model.task.params.train.plan
    self.flops, self.compiled = 0.0, False
    self.metric_names: list[str] = []
    self._names: dict[tuple[str, ...], list[str]] = {}  # Each task has its own.
    self._update = self._Update  # One object, since traces are looked up by it.
    self._Use(plan.TriesXla(model))
    hook = core.BaseLayer.PostTrainingStepUpdate
    has_hook = any(
      type(x).PostTrainingStepUpdate is not hook for x in model.task.Layers()
    )
    self._after = tf.function(self._After, autograph=False) if has_hook else None

  def _Use(self, xla: bool) -> None:
    self.xla = xla
    self.executor = plan.ChooseExecutor(self._model, xla, self._team)
    self.function = self.executor.Function(self._update)
    self._flops: dict[Any, float] = {}
    self._ran: set[Any] = set()
    if type(self.executor) in (executors.OnePart, executors.Accumulation):
      self.function.source = self._Kept

  def _Kept(self, shapes: Any, trace: Callable[[], Any]) -> Any:
    def Trace() -> kept_traces.Traced:
      traced = trace()
      return traced, [self._Examine(traced), self.metric_names]

    what = 'train', self.xla, shapes
    traced, notes = kept_traces.Get(self._model, what, Trace)
    self._flops[traced], self.metric_names = notes
    return traced

  def _Examine(self, traced: Any) -> float:
    """Returns the arithmetic of a new trace."""
    if not self._flops:
      plan.NoteUnusedPlacement(self._model, traced.graph)
    is_sized = all(x.shape.is_fully_defined() for x in traced.graph.inputs)
    return flops.CountFlops(traced.graph) if is_sized else 0.0

  def __call__(
    self, step: int, batch: NestedMap, variable_filter: str = ''
  ) -> dict[str, float]:
    """Takes the step that starts from `step`, and returns its metrics that have weight."""
    return self.Start(step, batch, variable_filter)()

  @property
  def can_overlap(self) -> bool:
    """Whether to `Start` a step before the metrics of the last one are read."""
    return self.executor.is_asynchronous and self._team.count == 1 and not self._after

  def Start(
    self, step: int, batch: NestedMap, variable_filter: str = ''
  ) -> Callable[[], dict[str, float]]:
    """Hands a step to the devices. What it returns waits for that, and gives the metrics."""
    if self.xla and self._plan.xla is None and batches.HasVaryingSizes(batch):
      _log.info('Batches have any shape, and XLA would compile each: it is not used.')
      self._Use(xla=False)
    batch = self.executor.Stage(batch)
    keys = tuple(batch.Keys())
    self.metric_names = self._names.get(keys, self.metric_names)
    values = self._Run(step, batch, variable_filter)
    traced, names = self.function.last, self._names.setdefault(keys, self.metric_names)
    is_new = traced is not None and traced not in self._ran
    self._ran.add(traced)
    if is_new and traced not in self._flops:
      self._flops[traced] = self._Examine(traced)

    def Finish() -> dict[str, float]:
      self.compiled, self.flops = is_new, self._flops.get(traced, 0.0)
      rows = list(zip(names, *values.numpy().tolist(), strict=True))
      self.metric_weights = {name: weight for name, _, weight in rows}
      metrics = {name: value for name, value, weight in rows if weight}
      self._team.CountVotes(metrics)
      metrics[gradients.SAMPLES] = self.executor.NumRows(batch)
      if self._after and not metrics[update.SKIPPED]:
        self._after(tf.constant(step + 1, tf.int64))
      return metrics

    return Finish

  def _Run(self, step: int, batch: NestedMap, variable_filter: str) -> Any:
    try:
      with live_model.BlamingTheConfig():
        return self.function(self.Inputs(step, batch, variable_filter))
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as e:
      if not devices.GiveUpDeterminism(e):
        self._GiveUpXla(e)
    return self._Run(step, batch, variable_filter)

  def _GiveUpXla(self, error: tf.errors.OpError) -> None:
    if not self.xla or (cause := tf_internals.XlaRefusal(error)) is None:
      raise error
    if self._plan.xla is True:
      raise XlaRefused(
        f'XLA cannot compile this model ({cause}). Set task.train.plan.xla=False.'
      ) from None
    _log.info(f'XLA cannot compile this model ({cause}), so it runs without.')
    self._Use(xla=False)

  def Inputs(self, step: int, batch: NestedMap, variable_filter: str = '') -> NestedMap:
    inputs = NestedMap(step=np.int64(step), batch=self.executor.Readable(batch))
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
    self.metric_names = sorted(metrics)
    weights = {name: mean.weight for name, mean in whole.metrics.items()}
    return new, tf.stack(
      [
        tf.stack([metrics[name] for name in self.metric_names]),
        tf.stack([weights.get(name, tf.ones([])) for name in self.metric_names]),
      ]
    )

  def _After(self, step: tf.Tensor) -> None:
    with core.CallContext(step=step):
      self._model.task.PostTrainingStepUpdate()
