"""Functions that a graph calls many times, and that are traced and lowered only once."""

from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from lingo.core import kernels, tf_internals


def Caller(function: Any) -> Callable[..., Any]:
  """Returns what calls a concrete function of tensors. No gradient passes through that."""
  if (
    function.captured_inputs or not function.outputs or _NeedsConstants(function.graph)
  ):
    return function

  def Call(*inputs: tf.Tensor) -> Any:
    if not kernels.CanUse():
      return function(*inputs)
    outputs = tf_internals.CallAsBranch(function, inputs)
    return tf.nest.pack_sequence_as(function.structured_outputs, outputs)

  return Call


def _NeedsConstants(graph: tf.Graph) -> bool:
  """Whether some shape in a function may depend on the value of an input."""
  if not all(x.shape.is_fully_defined() for x in [*graph.inputs, *graph.outputs]):
    return True
  waiting, seen = list(graph.inputs), set[tf.Operation]()
  while waiting:
    x = waiting.pop()
    if not x.shape.is_fully_defined():
      return True
    if x.dtype in (tf.int32, tf.int64):
      readers = set(x.consumers()) - seen
      seen |= readers
      waiting += [y for op in readers for y in op.outputs]
  return False


class Shared:
  """`fn`, of nests of tensors and None, with one trace for each form of its arguments."""

  def __init__(self, fn: Callable[..., Any]) -> None:
    self._fn = fn
    self._traces: dict[Hashable, Any] = {}

  def __call__(self, *args: Any) -> Any:
    if tf.executing_eagerly():
      return self._fn(*args)
    leaves = [
      x if x is None else tf.convert_to_tensor(x) for x in tf.nest.flatten(args)
    ]
    specs = [x if x is None else tf.TensorSpec(x.shape, x.dtype) for x in leaves]
    key = repr(tf.nest.pack_sequence_as(args, specs))
    if key not in self._traces:

      def Flat(*tensors: tf.Tensor) -> Any:
        given = iter(tensors)
        filled = [spec and next(given) for spec in specs]
        return self._fn(*tf.nest.pack_sequence_as(args, filled))

      function = tf.function(Flat, autograph=False)
      self._traces[key] = Caller(function.get_concrete_function(*filter(None, specs)))
    return self._traces[key](*(x for x in leaves if x is not None))
