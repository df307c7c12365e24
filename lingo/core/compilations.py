"""Tells whether a process has compiled or traced anything between two moments."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from lingo.core import tf_internals


class Totals(NamedTuple):
  """Work so far, in all threads. Only differences between two of these mean anything.

  Attributes:
    xla_modules: The programs handed to XLA. A compilation adds one or more, even if the
      cache on disk has its result; running what is compiled adds none.
    trace_microseconds: The time spent tracing `tf.function`s.
  """

  xla_modules: int
  trace_microseconds: int


class _Probe:
  """XLA numbers its modules in a row, so a new one's id says how many came before.

  TensorFlow's own count of compilations cannot be read from Python.
  """

  def __init__(self) -> None:
    function = tf.function(lambda x: x, jit_compile=True, autograph=False)
    with tf.init_scope(), tf.device('CPU:0'):
      self._ir: Any = function.experimental_get_compiler_ir(tf.constant(0))
    self._own, self._cost = 0, 0
    first = self.Others()
    self._cost = self.Others() - first

  def Others(self) -> int:
    """The modules that are not this probe's."""
    self._own += self._cost
    return tf_internals.NewModuleId(self._ir) - self._own


_TheProbe = functools.cache(_Probe)


def Count() -> Totals:
  """Returns the totals. Call it from one thread, between steps."""
  modules = _TheProbe().Others()
  traced = tf_internals.TracingMicroseconds()
  return Totals(modules, traced)
