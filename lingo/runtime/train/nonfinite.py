"""Ends a run whose steps keep being skipped, and says why they are."""

import logging

from lingo import errors
from lingo.runtime.step import diagnosis, update
from lingo.runtime.train.hook import Hook, Training

_log = logging.getLogger(__name__)


class Guard(Hook):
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
      plain = run.Build(position.model.stage.Plain())
      cause = diagnosis.Diagnose(
        plain, position.model.Snapshot(), step - 1, training.batch
      )
      origins = errors.Listed(
        training._delivery.origins() if training._delivery else [], 16
      )
      raise errors.RunError(
        f'{count} steps in a row were not finite, up to step {step}. {cause}'
        + (f' The batch came from {origins}.' if origins else '')
      )
