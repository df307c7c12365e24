"""The training loop. It knows batches, steps and hooks; all else is a hook."""

import contextlib
import gc
import logging
import signal
import time
from collections.abc import Sequence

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

  def Run(self, hooks: Sequence[Hook]) -> Training:
    """Hooks are called in order, but for `End`, which goes from the last to the first."""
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
        if position.step >= position.model.stage.end:
          self._Grow()
        self._RunStage(training, hooks)
      stack.close()
      if any(self._team.Gather(bool(self._signals))):
        self._signals.append(signal.SIGTERM)  # In case only another worker had one.
        _log.info(f'Interrupted. Step {position.step} is saved; run again to resume.')
    return training

  def _RunStage(self, training: Training, hooks: Sequence[Hook]) -> None:
    position, stage = self.position, self.position.model.stage
    batches = self._run.TrainInput(stage).TrainBatches(
      position.step, position.notes.get('data')
    )
    patience = self._run.config.task.train.input_stall_seconds
    with contextlib.closing(prefetch.Prefetcher(batches, patience)) as deliveries:
      while position.step < min(stage.end, training.last_step):
        start = time.monotonic()
        delivery = deliveries.Next(give_up=lambda: self._Stops(training))
        if delivery is None:
          break
        training._is_whole = False
        training.metrics = self.step(
          position.step, delivery.batch, delivery.variable_filter
        )
        training._metric_weights = self.step.metric_weights
        position.step, position.notes['data'] = position.step + 1, delivery.state
        training.batch, training._delivery, training._is_whole = (
          delivery.batch,
          delivery,
          True,
        )
        self.seconds = time.monotonic() - start
        for hook in hooks:
          hook.AfterStep(training)
    self.input_wait += deliveries.waited

  def _Stops(self, training: Training) -> bool:
    return self._team.Stops(bool(self._signals) or training._wants_stop)

  def _Grow(self) -> None:
    position, old = self.position, self.position.model
    new = self._run.Build(self._run.stages[old.stage.index + 1])
    plan.PlaceVariables(new, self._team)
    new.Load(growth.Grow(old, old.Snapshot(), new), training=True)
    position.model, self.step = new, TrainStep(new, self._team)
    position.notes.pop('early_stop', None)
    if new.stage.task.input.file_datasource != old.stage.task.input.file_datasource:
      position.notes['data'] = None
    del old
    gc.collect()  # A model's parts refer to each other.
    size = sum(w.size for w in new.weights.values())
    _log.info(f'Stage {new.stage.index} begins, with {size:,} parameters.')
