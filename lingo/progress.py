"""Shows long work on standard error: a bar on a terminal, a line now and then elsewhere."""

import contextlib
import logging
import sys
import threading
import time
from typing import Any

_QUIET_SECONDS = 1.0
_SECONDS_TO_DRAW, _SECONDS_TO_LOG = 0.25, 10.0

_log = logging.getLogger(__name__)


class Bar(contextlib.ExitStack):
  """Work that is soon over shows nothing."""

  def __init__(self, title: str, total: int, unit: str) -> None:
    super().__init__()
    self._title, self._total, self._unit = title, total, unit
    self._due = time.monotonic() + _QUIET_SECONDS
    self._bar: Any = None

  @property
  def is_due(self) -> bool:
    return time.monotonic() >= self._due

  def Show(self, done: float) -> None:
    if not (self.is_due and _log.isEnabledFor(logging.INFO)):
      return
    # On another thread, it would draw over the main one's bar.
    draws = (
      sys.stderr.isatty() and threading.current_thread() is threading.main_thread()
    )
    self._due = time.monotonic() + (_SECONDS_TO_DRAW if draws else _SECONDS_TO_LOG)
    count = f'{int(done):,} of {self._total:,} {self._unit}'
    if not draws:
      _log.info(f'{self._title}: {done / self._total:.0%} ({count}).')
      return
    with contextlib.suppress(OSError):  # The terminal has closed.
      self._bar = self._bar or self._Start()
      self._bar.update(0, completed=done, count=count, refresh=True)

  def _Start(self) -> Any:
    from rich import console, progress

    bar = progress.Progress(
      progress.TextColumn('{task.description}', markup=False),
      progress.BarColumn(),
      progress.TextColumn('{task.fields[count]}'),
      progress.TimeRemainingColumn(),
      console=console.Console(stderr=True),
      redirect_stdout=False,
      auto_refresh=False,
      transient=True,
    )
    bar.add_task(self._title, total=self._total, count='')
    return self.enter_context(bar)
