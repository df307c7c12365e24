"""Records what each layer receives and returns, for diagnosis and for goldens."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class RecordedCall:
  """The float tensors of one call. The inputs are copies that only this call reads."""

  layer: Any
  method: str
  inputs: list[tf.Tensor]
  outputs: list[tf.Tensor]


def _IsFloat(x: Any) -> bool:
  return isinstance(x, tf.Tensor) and x.dtype.is_floating


@contextlib.contextmanager
def RecordCalls(root: Any) -> Iterator[list[RecordedCall]]:
  """Yields a list that gains each call below `root` as it returns: children first."""
  calls: list[RecordedCall] = []

  def Record(
    layer: Any,
    proceed: Callable[..., Any],
    method: Any,
    theta: Any,
    /,
    *args: Any,
    **kwargs: Any,
  ) -> Any:
    copies: dict[int, tf.Tensor] = {}
    args, kwargs = tf.nest.map_structure(
      lambda x: copies.setdefault(id(x), tf.identity(x)) if _IsFloat(x) else x,
      (args, kwargs),
    )
    outputs = proceed(theta, *args, **kwargs)
    floats = [x for x in tf.nest.flatten(outputs) if _IsFloat(x)]
    calls.append(RecordedCall(layer, method.__name__, list(copies.values()), floats))
    return outputs

  layers = list(root.Layers())
  for layer in layers:
    layer.call_wrappers.append(functools.partial(Record, layer))
  try:
    yield calls
  finally:
    for layer in layers:
      layer.call_wrappers.pop()
