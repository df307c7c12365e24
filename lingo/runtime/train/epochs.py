"""Turns `task.train.epochs` into steps."""

import logging
import math

from lingo import errors
from lingo.optim import fitting
from lingo.runtime.run import Run

_log = logging.getLogger(__name__)


def Fit(run: Run) -> None:
  """Sets `max_steps` and the schedules, unless they are stored so. It needs the assets."""
  train = run.config.task.train
  if not (train.epochs and run.unfitted):
    return
  if not 0 < train.epochs < math.inf or train.stages:
    raise errors.ConfigError(
      f'--epochs must be a positive number, in a run without stages; got {train.epochs}.'
    )
  steps = run.TrainInput(run.stages[0]).StepsFor(train.epochs)
  Apply(run, steps)
  _log.info(
    f'{train.epochs:g} epoch{"s" * (train.epochs != 1)} of this data: {steps:,} steps.'
  )


def Apply(run: Run, steps: int) -> None:
  train, run.epoch_steps = run.config.task.train, steps
  if 'max_steps' in run.unfitted:
    train.max_steps = steps
  learners = train.learner or train
  for learner in learners if isinstance(learners, list | tuple) else [learners]:
    learner.lr_schedule = learner.lr_schedule.Copy()
    fitting.Fit(learner.lr_schedule, steps)
  run.unfitted.clear()
