"""The training loop. It knows batches, steps and hooks; all else is a hook."""

import contextlib
import functools
import gc
import logging
import signal
import time
from collections.abc import Callable, Sequence

from lingo import data
from lingo.runtime import interrupts
from lingo.runtime.parallel import plan
from lingo.runtime.parallel.train_step import TrainStep
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.run import Position, Run
from lingo.runtime.state import growth
from lingo.runtime.train import prefetch
from lingo.runtime.train.hook import Hook, Training

_log = logging.getLogger(__name__)


class Loop:
  """Takes a run from a position to its last step. Every worker of a team runs one.

  Attributes:
    position: Where the run stands. A new stage replaces its model.
    step: The compiled step of that model.
    seconds: How long the last step took, with the wait for its batch.
    input_wait: The seconds that steps have waited for their batches.
  """

  def __init__(self, run: Run, position: Position, team: cluster.Team) -> None:
    self._run, self._team, self.position = run, team, position
    self.step = TrainStep(position.model, team)
    self.seconds = self.input_wait = 0.0

  def Run(self, hooks: Sequence[Hook], saves: bool = True) -> Training:
    """Hooks are called in order, but for `End`, which goes from the last to the first.

    `saves` says whether one of them writes checkpoints.
    """
    position = self.position
    position.model.stage = self._run.stages[position.model.stage.index]  # For its end.

    def Record(dataset: str, values: dict[str, float]) -> None:
      for hook in hooks:
        hook.OnRecord(training, dataset, values)

    training = Training(self._run, position, self._team, Record)
    with interrupts.Deferred() as self._signals, contextlib.ExitStack() as stack:
      for hook in hooks:
        hook.Begin(training)
        stack.callback(hook.End, training)
      while position.step < training.last_step and not self._Stops(training):
        self.GrowIfDue()
        self._RunStage(training, hooks)
      stack.close()
      if any(self._team.Gather(bool(self._signals))):
        self._signals.append(signal.SIGTERM)  # In case only another worker had one.
      if self._signals and saves:
        _log.info(f'Interrupted. Step {position.step} is saved; run again to resume.')
    return training

  def _RunStage(self, training: Training, hooks: Sequence[Hook]) -> None:
    position, stage = self.position, self.position.model.stage
    executor = self.step.executor
    batches = self._run.TrainInput(stage).TrainRows(
      position.step, position.notes.get('data'), executor.OwnRows
    )
    batches = map(self._run.Exclusion().Apply, batches)
    staged = ((x, executor.Stage(x.batch, x.part)) for x in batches)
    patience = self._run.config.task.train.input_stall_seconds
    self._start = time.monotonic()
    with contextlib.closing(prefetch.Prefetcher(staged, patience)) as deliveries:
      self._Steps(training, hooks, deliveries)
    self.input_wait += deliveries.waited

  def _Steps(
    self, training: Training, hooks: Sequence[Hook], deliveries: prefetch.Prefetcher
  ) -> None:
    """A step that no hook needs to see is finished only once the next has started."""
    step, end = self.position.step, self.position.model.stage.end
    running: list[Callable[[], None]] = []
    is_starting = False
    try:
      while step < min(end, training.last_step):
        if not (found := deliveries.Next(give_up=lambda: self._Stops(training))):
          break
        (delivery, batch), training._is_whole = found, False
        args, step = (step, batch, delivery.variable_filter), step + 1
        if not self.step.can_overlap:
          self._Finish(training, hooks, delivery, functools.partial(self.step, *args))
          continue
        is_starting, began = True, time.monotonic()
        metrics = self.step.Start(*args)
        is_starting = False
        self._start += time.monotonic() - began  # It may have compiled.
        if running:
          training._is_ahead = True
          running.pop()()
          training._is_ahead = False
        running.append(
          functools.partial(self._Finish, training, hooks, delivery, metrics)
        )
        if any(hook._NeedsState(training, step) for hook in hooks):
          running.pop()()
    finally:  # If the input has failed, the steps before are still good.
      if running and not is_starting:
        running.pop()()

  def _Finish(
    self,
    training: Training,
    hooks: Sequence[Hook],
    delivery: data.Delivery,
    metrics: Callable[[], dict[str, float]],
  ) -> None:
    position = self.position
    training.metrics = metrics()
    training._metric_weights = self.step.metric_weights
    position.step, position.notes['data'] = position.step + 1, delivery.state
    training._delivery, training._is_whole = delivery, not training._is_ahead
    self.seconds = time.monotonic() - self._start
    for hook in hooks:
      hook.AfterStep(training)
    self._start = time.monotonic()

  def _Stops(self, training: Training) -> bool:
    return self._team.Stops(bool(self._signals) or training._wants_stop)

  def GrowIfDue(self) -> None:
    """Begins the next stage, if the next step is its first."""
    position, old = self.position, self.position.model
    if position.step < old.stage.end:
      return
    build = functools.partial(plan.Build, team=self._team)
    new = self._run.Build(self._run.stages[old.stage.index + 1], build)
    new.Load(growth.Grow(old, old.Snapshot(), new), training=True)
    position.model, self.step = new, TrainStep(new, self._team)
    position.notes.pop('early_stop', None)
    if new.stage.task.input.file_datasource != old.stage.task.input.file_datasource:
      position.notes['data'] = None
    del old
    gc.collect()  # A model's parts refer to each other.
    size = sum(w.size for w in new.weights.values())
    _log.info(f'Stage {new.stage.index} begins, with {size:,} parameters.')
