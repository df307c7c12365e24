"""A decoder's cache, kept between the calls of a subgraph that extends it.

Every tensor has rows on its first axis, and starts as zeros. One of four axes has steps
on its third.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

PREFIX = 'cache_'  # Of the feeds, and the fetches, that hold it.


def Resized(x: tf.Tensor, steps: Any) -> tf.Tensor:
  if x.shape.rank != 4:
    return x
  x = x[:, :, :steps]
  return tf.pad(x, [[0, 0], [0, 0], [0, steps - tf.shape(x)[2]], [0, 0]])


def FreeShape(x: Any) -> tf.TensorShape:
  """That of `x`, with any number of rows and steps."""
  free = (0, 2) if x.shape.rank == 4 else (0,)
  return tf.TensorShape([None if i in free else n for i, n in enumerate(x.shape)])


class Stepper:
  """Calls a subgraph on a cache that lies in variables, which XLA updates in place.

  Without XLA a scatter copies, so a batch keeps its cache hardly longer than its rows.
  """

  def __init__(self, function: Any, feeds: Mapping[str, tf.TensorSpec]) -> None:
    self._function = function
    self.specs = {k: x for k, x in feeds.items() if k.startswith(PREFIX)}
    self._others = {k: x for k, x in feeds.items() if k not in self.specs}

  @functools.cached_property
  def plain(self) -> Any:
    return self._Traced(xla=False)

  @functools.cached_property
  def compiled(self) -> Any:
    return self._Traced(xla=True)

  def _Traced(self, xla: bool) -> Any:
    def Step(handles: Sequence[tf.Tensor], feeds: Mapping[str, tf.Tensor]) -> tf.Tensor:
      old = {}
      for handle, (name, spec) in zip(handles, self.specs.items(), strict=True):
        old[name] = tf.raw_ops.ReadVariableOp(resource=handle, dtype=spec.dtype)
      new = self._function(**feeds, **old)
      for handle, name in zip(handles, self.specs, strict=True):
        tf.raw_ops.AssignVariableOp(resource=handle, value=new[name])
      return new['logits']

    traced = tf.function(Step, autograph=False, jit_compile=xla)
    handles = [tf.TensorSpec([], tf.resource)] * len(self.specs)
    return traced.get_concrete_function(handles, self._others)


class Cache:
  """The variables of some rows, with room for `steps`."""

  def __init__(self, stepper: Stepper, rows: int, steps: int) -> None:
    self._stepper, self.steps = stepper, steps
    self._variables = []
    for spec in stepper.specs.values():
      shape = [rows, *(steps if n is None else n for n in spec.shape[1:])]
      zeros = tf.zeros(shape, spec.dtype)
      self._variables.append(tf.Variable(zeros, False, shape=tf.TensorShape(None)))

  def Step(self, xla: bool = False, **feeds: Any) -> np.ndarray:
    """Returns the logits."""
    function = self._stepper.compiled if xla else self._stepper.plain
    given = {name: tf.constant(x, tf.int32) for name, x in feeds.items()}
    return function([v.handle for v in self._variables], given).numpy()

  def Keep(self, rows: Sequence[int]) -> None:
    places = tf.constant(rows)
    for v in self._variables:
      v.assign(tf.gather(v.value(), places), read_value=False)

  def Resize(self, steps: int) -> None:
    if steps != self.steps:
      self.steps = steps
      for v in self._variables:
        v.assign(Resized(v.value(), steps), read_value=False)

  def Join(self, other: 'Cache') -> None:
    """Adds the rows of `other` after its own."""
    steps = max(self.steps, other.steps)
    self.Resize(steps)
    other.Resize(steps)
    for v, more in zip(self._variables, other._variables, strict=True):
      v.assign(tf.concat([v.value(), more.value()], 0), read_value=False)
