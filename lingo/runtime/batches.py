"""Batches on their way into a traced function."""

import contextlib
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import cache, errors, startup
from lingo.core import NestedMap

_UNREADABLE = 'Read less bytes|xla_compile_cache'


@contextlib.contextmanager
def BlamingTheCache() -> Iterator[None]:
  """Deletes the compiled steps if XLA cannot read one back."""
  try:
    yield
  except (tf.errors.DataLossError, tf.errors.OutOfRangeError) as e:
    if re.search(_UNREADABLE, e.message) and cache.ForgetCompiledSteps():
      raise errors.RunError(
        f'A compiled step in {cache.Root()} was damaged, and is now deleted. Run the '
        'command again.'
      ) from e
    raise


def Numeric(batch: NestedMap) -> NestedMap:
  """Leaves out the strings, which XLA cannot take."""
  return batch.Filter(lambda x: np.asarray(x).dtype.kind not in 'OSU')


class PerShape:
  """`fn(inputs)`, traced once for each set of shapes in the NestedMap `inputs`.

  It is called without `tf.function`'s dispatch, which would cost a small model several
  percent of its step.

  Attributes:
    traced: The concrete function for each set of shapes.
    last: The one that ran last.
  """

  def __init__(
    self, fn: Callable[[NestedMap], Any], xla: bool, any_shape: bool = False
  ) -> None:
    """With `any_shape`, one trace serves all inputs of the same ranks."""
    self._any_shape = any_shape
    self._fn, self._xla = fn, xla
    self.traced: dict[Hashable, Any] = {}
    self.last: Any = None

  def __call__(self, inputs: NestedMap) -> Any:
    tensors = [tf.convert_to_tensor(x) for x in inputs.Flatten()]
    function = self.Trace(inputs, tensors)
    with BlamingTheCache():
      return function(*tensors)

  def Trace(self, inputs: NestedMap, tensors: list[tf.Tensor]) -> Any:
    specs = [
      tf.TensorSpec([None] * t.shape.rank if self._any_shape else t.shape, t.dtype)
      for t in tensors
    ]
    key = (*inputs.Keys(), *specs)
    if key not in self.traced:
      function = tf.function(
        lambda *leaves: self._fn(inputs.Pack(leaves)),
        jit_compile=self._xla,
        autograph=False,
      )
      with startup.NoCollection():
        self.traced[key] = function.get_concrete_function(*specs)
    self.last = self.traced[key]
    return self.last
