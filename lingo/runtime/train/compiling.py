"""Records whether XLA took the step, and notices a step that keeps being compiled."""

import logging

from lingo.runtime.train.hook import Hook, Training
from lingo.runtime.train.loop import Loop

_MOST_SHAPES = 40

_log = logging.getLogger(__name__)


class Compiling(Hook):
  def __init__(self, loop: Loop) -> None:
    super().__init__()
    self._loop, self._shapes = loop, 0

  def AfterStep(self, training: Training) -> None:
    run, step = training._run, self._loop.step
    if step.compiled and training.is_chief and run.info.plan['xla'] != step.xla:
      run.info.plan['xla'] = step.xla
      run.directory.WriteInfo(run.info)
    self._shapes += step.compiled
    if step.compiled and self._shapes == _MOST_SHAPES:
      _log.warning(
        f'The step keeps compiling: batches have had {_MOST_SHAPES} shapes so far. Pad them '
        'to a few fixed shapes.'
      )
