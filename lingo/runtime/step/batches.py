"""Batches on their way into a traced function."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import cache, errors, startup
from lingo.core import NestedMap, tf_internals
from lingo.data import base_input


@contextlib.contextmanager
def BlamingTheCache() -> Iterator[None]:
  """Deletes the compiled steps if XLA cannot read one back."""
  try:
    yield
  except tf.errors.OpError as e:
    if tf_internals.IsDamagedCompileCache(e) and cache.ForgetCompiledSteps():
      raise errors.RunError(
        f'A compiled step in {cache.Root()} was damaged, and is now deleted. Run the '
        'command again.'
      ) from e
    raise


@contextlib.contextmanager
def Eagerly(is_on: bool) -> Iterator[None]:
  """A block in which nothing is traced, so that layers see real values."""
  was_on = tf.config.functions_run_eagerly()
  tf.config.run_functions_eagerly(is_on or was_on)
  try:
    yield
  finally:
    tf.config.run_functions_eagerly(was_on)


def Numeric(batch: NestedMap) -> NestedMap:
  """Leaves out the strings, which XLA cannot take."""
  return batch.Filter(lambda x: not IsText(x))


def Fixed(batch: NestedMap, first_free: float = math.inf) -> NestedMap:
  """Makes a trace know the sizes of all axes before `first_free`."""
  return batch.Transform(
    lambda x: base_input.Varying.Of(
      x, (axis for axis in base_input.VaryingAxes(x) if axis >= first_free)
    )
  )


def HasVaryingSizes(batch: NestedMap) -> bool:
  return any(map(base_input.VaryingAxes, batch.Flatten()))


def IsText(x: Any) -> bool:
  return x.dtype == tf.string if tf.is_tensor(x) else np.asarray(x).dtype.kind in 'OSU'


class PerShape:
  """`fn(inputs)`, traced once for each set of shapes in the NestedMap `inputs`.

  It is called without `tf.function`'s dispatch, which would cost a small model several
  percent of its step.

  Attributes:
    traced: The concrete function for each set of shapes.
    last: The one that ran last.
    source: Gives each, from its shapes and a function that would trace it.
  """

  def __init__(
    self,
    fn: Callable[[NestedMap], Any],
    xla: bool,
    any_shape: bool = False,
    calls_xla: bool = False,
  ) -> None:
    """With `any_shape`, one trace serves all inputs of the same ranks."""
    self._scope = (
      tf_internals.BranchesLeftAlone if calls_xla else contextlib.nullcontext
    )
    self._any_shape = any_shape
    self._fn, self._xla = fn, xla
    self.traced: dict[Hashable, Any] = {}
    self.last: Any = None
    self.source: Callable[[Any, Callable[[], Any]], Any] = lambda key, trace: trace()

  def __call__(self, inputs: NestedMap) -> Any:
    tensors = [tf.convert_to_tensor(x) for x in inputs.Flatten()]
    if tf.config.functions_run_eagerly():
      return self._fn(inputs.Pack(tensors))
    function = self.Trace(inputs, tensors)
    with BlamingTheCache(), self._scope():
      return function(*tensors)

  def Trace(self, inputs: NestedMap, tensors: list[tf.Tensor]) -> Any:
    specs = list(map(self._Spec, inputs.Flatten(), tensors))
    key = (*inputs.Keys(), *specs)
    if key not in self.traced:
      function = tf.function(
        lambda *leaves: self._fn(inputs.Pack(leaves)),
        jit_compile=self._xla,
        autograph=False,
      )
      with startup.NoCollection(), self._scope():
        trace = functools.partial(function.get_concrete_function, *specs)
        self.traced[key] = self.source((key, self._xla), trace)
    self.last = self.traced[key]
    return self.last

  def _Spec(self, given: Any, x: tf.Tensor) -> tf.TensorSpec:
    free = range(x.shape.rank) if self._any_shape else base_input.VaryingAxes(given)
    return tf.TensorSpec(
      [None if i in free else n for i, n in enumerate(x.shape)], x.dtype
    )
