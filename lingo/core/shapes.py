"""Shapes that are static where they can be, and padding."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def GetShape(tensor: Any, ndims: int | None = None) -> Any:
  """The first `ndims` sizes, as ints where known. For an unknown rank, a tensor."""
  tensor = tf.convert_to_tensor(tensor)
  if tensor.shape.rank is None:
    dynamic = tf.shape(tensor)
    return dynamic if ndims is None else [dynamic[i] for i in range(ndims)]
  sizes = tensor.shape.as_list()[:ndims]
  found = tf.unstack(tf.shape(tensor)) if None in sizes else sizes
  return [found[i] if n is None else n for i, n in enumerate(sizes)]


def HasRank(tensor: Any, expected_rank: int) -> tf.Tensor:
  """Returns `tensor`, checked to have this rank."""
  return HasShape(tensor, [-1] * expected_rank)


def HasShape(tensor: Any, expected_shape: Any, ndims: int | None = None) -> tf.Tensor:
  """Returns `tensor`, checked to have these (first `ndims`) sizes. -1 allows any."""
  tensor = tf.convert_to_tensor(tensor)
  wanted = (
    tf.unstack(expected_shape) if tf.is_tensor(expected_shape) else expected_shape
  )
  wanted = list(wanted)[:ndims]
  static = [tf.get_static_value(n) if tf.is_tensor(n) else n for n in wanted]
  pattern = [None if n is None or n == -1 else int(n) for n in static]
  if not tensor.shape[:ndims].is_compatible_with(pattern):
    raise ValueError(f'Expected the shape {pattern}, but got {tensor.shape}.')
  if ndims is None and tensor.shape.rank is None:
    tensor = tf.ensure_shape(tensor, pattern)
  checks = [
    tf.debugging.assert_equal(tf.equal(want, -1) | tf.equal(have, want), True)
    for have, want, known in zip(
      GetShape(tensor, len(wanted)), wanted, static, strict=True
    )
    if want is not None and known != -1 and (known is None or tf.is_tensor(have))
  ]
  with tf.control_dependencies(checks):
    return tf.identity(tensor) if checks else tensor


def ApplyPadding(padding: Any, x: Any, padded: Any = None) -> tf.Tensor:
  """Returns `x`, with `padded` (default 0) where `padding` is 1. Shapes broadcast."""
  x = tf.convert_to_tensor(x)
  padding = tf.convert_to_tensor(padding)
  hidden = padding if padding.dtype == tf.bool else padding > 0
  return tf.where(hidden, tf.zeros([], x.dtype) if padded is None else padded, x)


def PadOrTrimTo(x: Any, shape: Sequence[Any], pad_val: Any = 0) -> tf.Tensor:
  """Cuts or pads the end of each axis to reach `shape`."""
  x = tf.convert_to_tensor(x)
  sizes = tf.unstack(shape) if tf.is_tensor(shape) else list(shape)
  x = x[tuple(slice(0, n) for n in sizes)]
  missing = [[0, n - m] for n, m in zip(sizes, GetShape(x, len(sizes)), strict=True)]
  return tf.reshape(tf.pad(x, missing, constant_values=pad_val), sizes)
