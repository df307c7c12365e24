import threading

import pytest
import tensorflow as tf

from lingo.runtime.parallel.workers import watchdog

_SECONDS = 0.02


def Blocking(event, seconds, x):
  """Returns `x` once the event is set, or after that long."""

  def Wait(value):
    event.wait(seconds)
    return value

  return tf.numpy_function(Wait, [x], x.dtype, stateful=False)


@pytest.mark.parametrize('replica', [0, 1])
@pytest.mark.parametrize('wrap', [lambda fn: fn, tf.function], ids=['eager', 'graph'])
def test_an_exchange_that_hangs_is_reported(wrap, replica):
  dog, stalled = watchdog.Watchdog(2), threading.Event()
  step = wrap(lambda x: dog.Timed(lambda: Blocking(stalled, 30, x), x, replica))
  with dog.Watching(_SECONDS, stalled.set):
    assert step(tf.constant(3.0)) == 3
  assert stalled.is_set()


def test_slow_work_around_an_exchange_is_not_a_stall():
  dog, stalled = watchdog.Watchdog(1), threading.Event()
  reached, resume = threading.Event(), threading.Event()

  def Pause(x):
    reached.set()
    resume.wait()
    return x

  def AssertNoStallInPause(step):
    reached.clear(), resume.clear()
    thread = threading.Thread(target=tf.function(step), args=[tf.constant(1.0)])
    thread.start()
    reached.wait()
    with dog.Watching(_SECONDS, stalled.set):
      stalled.wait(20 * _SECONDS)
    resume.set()
    thread.join()
    assert not stalled.is_set()

  def Work(x):
    return tf.numpy_function(Pause, [x], x.dtype, stateful=False)

  def Exchange(x):
    return dog.Timed(lambda: x + 1, x)

  AssertNoStallInPause(lambda x: Exchange(Work(x)))
  AssertNoStallInPause(lambda x: Work(Exchange(x)))
