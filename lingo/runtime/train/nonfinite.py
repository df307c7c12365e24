"""Ends a run whose steps keep being skipped, and says why they are."""

import logging

from lingo import errors, machine
from lingo.runtime.parallel import plan
from lingo.runtime.step import diagnosis, update
from lingo.runtime.train.hook import Hook, Training

_REPLAY_SHARE = 0.1  # Of a process's memory, the most that gathered weights may take.

_log = logging.getLogger(__name__)


class Guard(Hook):
  def _NeedsState(self, training: Training, step: int) -> bool:
    count = training._position.notes.get('nonfinite_steps', 0)
    return count + 1 >= training._run.config.task.train.max_nonfinite_steps

  def AfterStep(self, training: Training) -> None:
    position, run, step = training._position, training._run, training.step
    if not training.metrics[update.SKIPPED]:
      position.notes['nonfinite_steps'] = 0
      return
    if training.metrics.get('loss_scale', 1) > 1:  # It is still finding its level.
      return
    _log.warning(f'Step {step} is not finite, so it changes nothing.')
    count = position.notes['nonfinite_steps'] = (
      position.notes.get('nonfinite_steps', 0) + 1
    )
    if count >= run.config.task.train.max_nonfinite_steps:
      training._is_whole = False  # A mended run should see these batches again.
      cause = _Cause(training)
      origins = errors.Listed(
        training._delivery.origins() if training._delivery else [], 16
      )
      raise errors.RunError(
        f'{count} steps in a row were not finite, up to step {step}. {cause}'
        + (f' The batch came from {origins}.' if origins else '')
      )


def _Cause(training: Training) -> str:
  model, run = training._position.model, training._run
  size = sum(w.size * w.dtype.size for w in model.weights.values())
  if plan.HasMesh(run.config.task.train.plan) and any(
    training._team.Gather(size > _REPLAY_SHARE * machine.MemoryBytes())
  ):
    return (
      'The model is too large to replay the step in one process, and find the layer.'
    )
  plain = run.Build(model.stage.Plain())
  return diagnosis.Diagnose(plain, model.Snapshot(), training.step - 1, training.batch)
