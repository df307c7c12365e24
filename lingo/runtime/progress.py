"""Shows training on standard error: a bar on a terminal, plain lines elsewhere."""

import datetime
import logging
import sys
import time
from collections.abc import Mapping
from typing import Any

_log = logging.getLogger(__name__)


def FormatMetrics(values: Mapping[str, float]) -> str:
  return '  '.join(f'{name} {value:.4g}' for name, value in values.items())


class Progress:
  """Times the steps of one call of `Train`."""

  def __init__(self, step: int, last_step: int) -> None:
    self._last_step = last_step
    self._steps, self._tokens, self._flops, self._seconds = 0, 0, 0.0, 0.0
    self._drawn = 0.0
    self._bar: Any = None
    if sys.stderr.isatty() and _log.isEnabledFor(logging.INFO):
      from rich import console, progress

      self._bar = progress.Progress(
        progress.MofNCompleteColumn(),
        progress.BarColumn(),
        progress.TextColumn('{task.description}'),
        console=console.Console(stderr=True),
        redirect_stdout=False,
        auto_refresh=False,
      )
      self._task = self._bar.add_task('compiling', total=last_step, completed=step)
      self._bar.start()

  def Count(self, seconds: float, tokens: int, flops: float) -> None:
    self._steps += 1
    self._tokens += tokens
    self._flops += flops
    self._seconds += seconds

  def Show(self, step: int, loss: float, is_logged: bool) -> None:
    if self._bar and (is_logged or time.monotonic() - self._drawn > 0.25):
      self._drawn = time.monotonic()
      text = self._Status(step, loss)
      self._bar.update(self._task, completed=step, description=text, refresh=True)
    elif is_logged:
      _log.info(f'step {step}/{self._last_step}  {self._Status(step, loss)}')

  def close(self) -> None:
    if self._bar:
      self._bar.stop()

  def _Status(self, step: int, loss: float) -> str:
    parts = [f'loss {loss:.4f}']
    if self._seconds:
      count, unit = (self._tokens, 'tokens') if self._tokens else (self._steps, 'steps')
      left = round((self._last_step - step) * self._seconds / self._steps)
      parts.append(f'{count / self._seconds:,.{0 if self._tokens else 1}f} {unit}/s')
      parts.append(f'{self._flops / self._seconds / 1e9:.3g} GFLOP/s')
      parts.append(f'{datetime.timedelta(seconds=left)} left')
    return '  '.join(parts)
