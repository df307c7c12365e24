"""Prepares batches on a thread while the step runs, and reports when none comes."""

import contextvars
import logging
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from lingo import errors

_Item = TypeVar('_Item')
_DEPTH = 4
_POLL_SECONDS = 0.1

_log = logging.getLogger(__name__)


class Prefetcher(Generic[_Item]):
  """Makes items ahead of their use.

  Attributes:
    waited: The seconds that `Next` has spent waiting.
  """

  def __init__(self, items: Iterator[_Item], stall_seconds: float) -> None:
    self.waited = 0.0
    self._stall_seconds = stall_seconds
    self._queue: queue.Queue[_Item | BaseException] = queue.Queue(_DEPTH)
    self._closed = threading.Event()
    self._thread = threading.Thread(
      target=contextvars.copy_context().run,
      args=(self._Fill, items),
      name='lingo-input',
      daemon=True,
    )
    self._thread.start()

  def Next(self, give_up: Callable[[], object]) -> _Item | None:
    """Returns the next item, or None if `give_up()` becomes true first."""
    start = reported = time.monotonic()
    while not give_up():
      try:
        item = self._queue.get(timeout=_POLL_SECONDS)
      except queue.Empty:
        if self._stall_seconds and time.monotonic() - reported > self._stall_seconds:
          reported = time.monotonic()
          _log.warning(
            f'The input has stalled: no batch for {reported - start:.0f} s. '
            f'Its thread is at {self._Where()}.'
          )
        continue
      if isinstance(item, BaseException):
        raise item
      self.waited += time.monotonic() - start
      return item
    return None

  def close(self) -> None:
    self._closed.set()
    while not self._queue.empty():  # Frees the thread, if it is waiting for room.
      self._queue.get()
    self._thread.join(timeout=2)

  def _Fill(self, items: Iterator[_Item]) -> None:
    try:
      for item in items:
        self._queue.put(item)
        if self._closed.is_set():
          return
      raise errors.DataError('The training input has ended. Make it repeat.')
    except BaseException as e:
      self._queue.put(e)

  def _Where(self) -> str:
    frame = sys._current_frames().get(self._thread.ident or 0)
    return ' in '.join(
      f'{f.filename}:{f.lineno} ({f.name})'
      for f in traceback.extract_stack(frame)[:-3:-1]
    )
