"""Functions that a graph calls many times, and that are traced and lowered only once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from lingo.core import kernels, tf_internals


def Call(function: Any, inputs: Sequence[tf.Tensor]) -> Any:
  """Calls a concrete function of tensors. No gradient passes through the call."""
  is_sized = all(x.shape.is_fully_defined() for x in [*inputs, *function.outputs])
  if not (kernels.CanUse() and is_sized) or function.captured_inputs:
    return function(*inputs)
  outputs = tf_internals.CallAsBranch(function, inputs)
  return tf.nest.pack_sequence_as(function.structured_outputs, outputs)


class Shared:
  """`fn`, of nests of tensors and None, with one trace for each form of its arguments."""

  def __init__(self, fn: Callable[..., Any]) -> None:
    self._fn = fn
    self._traces: dict[Hashable, Any] = {}

  def __call__(self, *args: Any) -> Any:
    if tf.executing_eagerly():
      return self._fn(*args)
    leaves = [x if x is None else tf.convert_to_tensor(x) for x in tf.nest.flatten(args)]
    specs = [x if x is None else tf.TensorSpec(x.shape, x.dtype) for x in leaves]
    key = repr(tf.nest.pack_sequence_as(args, specs))
    if key not in self._traces:

      def Flat(*tensors: tf.Tensor) -> Any:
        given = iter(tensors)
        filled = [spec and next(given) for spec in specs]
        return self._fn(*tf.nest.pack_sequence_as(args, filled))

      function = tf.function(Flat, autograph=False)
      self._traces[key] = function.get_concrete_function(*filter(None, specs))
    return Call(self._traces[key], [x for x in leaves if x is not None])
