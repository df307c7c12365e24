"""A deadline for exchanges among workers, kept from outside TensorFlow.

TensorFlow's own `timeout_seconds` will not do: when it expires, it now and then crashes
the worker that waited, which then looks like the one at fault.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

_MOST_POLL_SECONDS = 0.5


class Watchdog:
  """Times exchanges alone, so the rest of a step may compile or compute for any time."""

  def __init__(self, replicas: int) -> None:
    # Each counts the starts and ends of a replica's exchanges, and so is odd during one.
    # A shared one would make each replica's exchange wait for another's to end.
    with tf.device('CPU:0'):
      self._counts = [
        tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(replicas)
      ]

  def Timed(self, exchange: Callable[[], Any], ready: Any, replica: int = 0) -> Any:
    """Returns `exchange()`, which is timed from when the tensors of `ready` exist."""
    count = self._counts[replica]
    with tf.control_dependencies(tf.nest.flatten(ready)):
      started = count.assign_add(1, read_value=False)
    with tf.control_dependencies([started]):
      result = exchange()
    with tf.control_dependencies(tf.nest.flatten(result)):
      ended = count.assign_add(1, read_value=False)
    # Or a worker with one thread may first run all that follows, as part of the exchange.
    with tf.control_dependencies([ended]):
      return tf.nest.map_structure(tf.identity, result)

  @contextlib.contextmanager
  def Watching(self, seconds: float, on_stall: Callable[[], object]) -> Iterator[None]:
    """A block in which an exchange that lasts `seconds` has a thread call `on_stall`."""
    done = threading.Event()
    # Polls are counted, not the clock, so that this worker's own pauses do not count.
    limit = math.ceil(seconds / _MOST_POLL_SECONDS)

    def Watch() -> None:
      before, idle = None, 0
      while not done.wait(seconds / limit):
        now = [int(count) for count in self._counts]
        idle = idle + 1 if now == before and any(n % 2 for n in now) else 0
        before = now
        if idle == limit:
          on_stall()

    thread = threading.Thread(target=Watch, name='lingo-watchdog', daemon=True)
    thread.start()
    try:
      yield
    finally:
      done.set()
      thread.join()
