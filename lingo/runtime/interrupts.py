"""Turns Ctrl-C, and the signals that end a job, into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# SIGHUP comes when a terminal closes, and SIGUSR1 is Slurm's warning.
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)


@contextlib.contextmanager
def Deferred() -> Iterator[list[int]]:
  """Yields a list that gains the first signal, which is acted on after the block.

  A second Ctrl-C interrupts at once.
  """
  received: list[int] = []

  def Note(number: int, frame: object) -> None:
    if received and number == signal.SIGINT:
      raise KeyboardInterrupt
    received.append(number)

  is_main = threading.current_thread() is threading.main_thread()
  numbers = list(SIGNALS) if is_main else []
  if is_main and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # Under nohup.
    numbers.remove(signal.SIGHUP)
  handlers = {number: signal.signal(number, Note) for number in numbers}
  try:
    yield received
  finally:
    for number, handler in handlers.items():
      signal.signal(number, handler)
  if received:
    raise (
      KeyboardInterrupt
      if received[0] == signal.SIGINT
      else SystemExit(128 + received[0])
    )
