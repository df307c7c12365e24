"""Calls a function that was traced in another process, without building its graph again."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from lingo.core import tf_internals


class StoredFunction:
  """Takes tensors in order, as a concrete function does. It has no gradient.

  Attributes:
    structured_outputs: The nest of its results' `TensorSpec`s.
  """

  def __init__(
    self,
    name: str,
    library: Iterable[Any],
    structured_outputs: Any,
    captured: Sequence[tf.Tensor],
    suffix: str,
  ) -> None:
    """`suffix` keeps the names of the `FunctionDef`s in `library` apart from all others."""
    self.structured_outputs, self._captured = structured_outputs, list(captured)
    self._specs = tf.nest.flatten(structured_outputs)
    self._name = name + suffix
    definitions, waiting = {x.signature.name: x for x in library}, [name]
    while waiting:
      if (original := definitions.pop(waiting.pop(), None)) is None:
        continue
      (definition := type(original)()).CopyFrom(original)
      definition.signature.name += suffix
      for callee in _Callees(definition):
        waiting.append(callee.name)
        callee.name += suffix
      weakref.finalize(self, tf_internals.AddFunction(definition)).atexit = False

  def __call__(self, *tensors: tf.Tensor) -> Any:
    inputs = [*tensors, *self._captured]
    if tf.executing_eagerly():
      outputs = tf_internals.CallFunction(self._name, inputs, len(self._specs))
    else:
      dtypes = [spec.dtype for spec in self._specs]
      outputs = tf.raw_ops.StatefulPartitionedCall(
        args=inputs, Tout=dtypes, f=self._name
      )
      for x, spec in zip(outputs, self._specs, strict=True):
        x.set_shape(spec.shape)
    return tf.nest.pack_sequence_as(self.structured_outputs, outputs)


def _Callees(definition: Any) -> Iterator[Any]:
  for node in definition.node_def:
    for name in tf_internals.FunctionAttributes(node.op):
      if name in node.attr:
        value = node.attr[name]
        yield from [value.func] if value.func.name else value.list.func
