"""Records whether XLA took the step, and notices a step that keeps being compiled."""

import logging

from lingo.core import compilations
from lingo.runtime.train.hook import Onlooker, Training
from lingo.runtime.train.loop import Loop

_MOST_SHAPES = 40
_MOST_REPEATS = 3
_SLOW_SECONDS = 0.2  # No compilation is quicker, and counting them has a cost.

_log = logging.getLogger(__name__)


class Compiling(Onlooker):
  def __init__(self, loop: Loop) -> None:
    super().__init__()
    self._loop, self._shapes, self._repeats = loop, 0, 0
    self._modules: int | None = None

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
    if step.xla and not step.compiled and self._loop.seconds > _SLOW_SECONDS:
      before, self._modules = self._modules, compilations.Count().xla_modules
      self._repeats = self._repeats + 1 if before not in (None, self._modules) else 0
      if self._repeats == _MOST_REPEATS:
        _log.warning(
          'The step keeps compiling, though its shapes are not new: XLA takes some changing '
          'value for a constant. Look for a tf.function inside a layer, or a shape that '
          'depends on the data; or set task.train.plan.xla=False.'
        )
    else:
      self._modules = None
