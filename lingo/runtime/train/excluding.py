"""Makes sure that `task.train.without` has its effect, and says what that was."""

import logging
import math
from typing import Any

from lingo import errors
from lingo.core import NestedMap
from lingo.data import contents
from lingo.runtime.parallel import plan
from lingo.runtime.state import live_model
from lingo.runtime.step import gradients
from lingo.runtime.train.hook import Onlooker, Training

_log = logging.getLogger(__name__)


class Excluding(Onlooker):
  def Begin(self, training: Training) -> None:
    self._exclusion = training._run.Exclusion()
    self._exclusion.WarnOfIdleLines()
    self._first_step, self._count = training.step + 1, 0
    self._lines: set[tuple[str, int]] = set()
    self._checked: set[tuple[str, ...]] = set()

  def AfterStep(self, training: Training) -> None:
    delivery = training._delivery
    if not (delivery and (made_of := delivery.contents)):
      return
    self._count += len(made_of.excluded)
    self._lines |= {(item.path, item.line) for item in made_of.excluded}
    kind = tuple(delivery.batch)  # Each of several tasks is checked.
    if kind not in self._checked and self._exclusion.Reads(made_of):
      self._checked.add(kind)
      if _FillerCounts(training._position.model, training.step, made_of):
        training._is_whole = False
        raise errors.ConfigError(
          '--without puts filler in the place of examples, but this task has a loss even '
          "on a batch of nothing else. Its ComputeLoss must weigh each row by the batch's "
          '`weight`, or each position by its paddings.'
        )

  def End(self, training: Training) -> None:
    steps = f'steps {self._first_step} to {training.step}'
    if self._count:
      _log.info(
        f'Left out of {steps}: lines {len(self._lines):,}, examples {self._count:,}.'
      )
    elif training.step >= self._first_step:
      _log.warning(f'No batch of {steps} had a line of task.train.without.')


def _FillerCounts(
  model: live_model.LiveModel, step: int, made_of: contents.Contents
) -> bool:
  def Losses(weights: Any, now: Any, batch: NestedMap) -> Any:
    theta = model.Theta(weights)
    metrics, _ = gradients.CallTask(model.task, theta, now, batch, is_eval=True)
    return [metrics[x.loss_name] for x in model.LearnersOf(batch)]

  losses = plan.Forward(model, Losses)(step, made_of.Without(made_of.items))
  return any(weight and loss and not math.isnan(loss) for loss, weight in losses)
