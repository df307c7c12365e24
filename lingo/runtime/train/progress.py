"""Shows training on standard error: a bar on a terminal, plain lines elsewhere."""

import contextlib
import datetime
import logging
import math
import sys
import time
from typing import Any

import tensorflow as tf

from lingo.runtime.train.hook import Onlooker, Training
from lingo.runtime.train.loop import Loop

_log = logging.getLogger(__name__)


class Progress(Onlooker):
  """Times the steps, less those that compile and the work of later hooks."""

  def __init__(self, loop: Loop) -> None:
    super().__init__()
    self._loop = loop
    self._steps, self._tokens, self._flops, self._seconds = 0, 0, 0.0, 0.0
    self._drawn, self._is_recorded = 0.0, False
    self._bar: Any = None

  def Begin(self, training: Training) -> None:
    is_debugged = tf.config.functions_run_eagerly()
    if sys.stderr.isatty() and _log.isEnabledFor(logging.INFO) and not is_debugged:
      from rich import console, progress

      self._bar = progress.Progress(
        progress.MofNCompleteColumn(),
        progress.BarColumn(),
        progress.TextColumn('{task.description}'),
        console=console.Console(stderr=True),
        redirect_stdout=False,
        auto_refresh=False,
      )
      self._task = self._bar.add_task(
        'compiling', total=training.last_step, completed=training.step
      )
      self._bar.start()

  def OnRecord(
    self, training: Training, dataset: str, values: dict[str, float]
  ) -> None:
    self._is_recorded |= dataset == 'train'

  def AfterStep(self, training: Training) -> None:
    if not self._loop.step.compiled and training._delivery:
      self._steps += 1
      self._tokens += training._delivery.num_tokens
      self._flops += self._loop.step.flops
      self._seconds += self._loop.seconds
    is_recorded, self._is_recorded = self._is_recorded, False
    if self._bar and (is_recorded or time.monotonic() - self._drawn > 0.25):
      self._drawn, text = time.monotonic(), self._Status(training)
      with contextlib.suppress(OSError):  # The terminal has closed.
        self._bar.update(
          self._task, completed=training.step, description=text, refresh=True
        )
    elif is_recorded:
      _log.info(f'step {training.step}/{training.last_step}  {self._Status(training)}')

  def End(self, training: Training) -> None:
    if self._bar:
      with contextlib.suppress(OSError):
        self._bar.stop()

  def _Status(self, training: Training) -> str:
    names = [x.loss_name for x in self._loop.position.model.learners]
    name = next(filter(training.metrics.__contains__, names), names[0])
    label = name if name.partition('/')[0] in training.task._Tasks() else 'loss'
    parts = [f'{label} {training.metrics.get(name, math.nan):.4f}']
    if training._delivery and training._delivery.epoch is not None:
      parts.append(f'epoch {training._delivery.epoch:.2f}')
    if self._seconds:
      count, unit = (self._tokens, 'tokens') if self._tokens else (self._steps, 'steps')
      left = round((training.last_step - training.step) * self._seconds / self._steps)
      parts.append(f'{count / self._seconds:,.{0 if self._tokens else 1}f} {unit}/s')
      if self._flops:
        parts.append(f'{self._flops / self._seconds / 1e9:.3g} GFLOP/s')
      parts.append(f'{datetime.timedelta(seconds=left)} left')
    return '  '.join(parts)
