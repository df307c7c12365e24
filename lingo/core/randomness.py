"""Random numbers inside `FProp`. Each draw is a pure function of the call context."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo.core import context, keys


def NextKey() -> keys.Key:
  current = context.Current()
  if current.key is None:
    current = current.Opened(None)
  assert current.key is not None
  current.counts[None] += 1
  return current.key.Fold(f'draw {current.counts[None]}')


def StatelessSeed() -> tf.Tensor:
  """A new seed for one of the `tf.random.stateless_*` ops."""
  return tf.cast(tf.stack(NextKey().Words()), tf.int64)


def RandomBits(shape: Sequence[Any], per_example: bool = True) -> tf.Tensor:
  """Uniform uint32 values: a keyed hash of each element's index.

  This fuses into the op that uses it, and so costs far less than a stateless op.

  Args:
    shape: The shape of the result.
    per_example: Whether the first axis runs over the batch. Elements are then indexed
      by their place in the global batch, so splitting a batch changes nothing.
  """
  first, second = NextKey().Words()
  *outer, width = list(shape) or [1]
  height = math.prod(outer)
  rows, block = context.Current().rows, context.Current().block
  lines = tf.range(height)
  if block is not None:
    lines = lines // outer[-1] * block.size + block.first + lines % outer[-1]
    height = height // outer[-1] * block.size
  if rows is not None and per_example:
    per_row = tf.cast(height * width, tf.int64) // tf.cast(rows.size, tf.int64)
    first += tf.cast(tf.cast(rows.first, tf.int64) * per_row, tf.uint32) * _U32(
      0x9E3779B1
    )
  # Two short ranges, since TensorFlow would fold one long range into a large constant.
  starts = tf.cast(lines * width, tf.uint32) * _U32(0x9E3779B1) + first
  x = starts[:, None] + tf.cast(tf.range(width), tf.uint32) * _U32(0x9E3779B1)
  x = tf.bitwise.bitwise_xor(keys.XorShift(x, 16) * _U32(0x7FEB352D), second)
  x = keys.XorShift(keys.XorShift(x, 15) * _U32(0x846CA68B), 16)
  return tf.reshape(x, list(shape))


def RandomUniform(shape: Sequence[Any], per_example: bool = True) -> tf.Tensor:
  """float32 values in [0, 1); see `RandomBits`."""
  top = tf.bitwise.right_shift(RandomBits(shape, per_example), _U32(8))
  return tf.cast(top, tf.float32) * 2.0**-24


def KeepMask(shape: Sequence[Any], keep_prob: float, per_example: bool = True) -> Any:
  """Bools, each True with probability `keep_prob`; see `RandomBits`."""
  return RandomBits(shape, per_example) <= _U32(int(keep_prob * (2**32 - 1)))


def _U32(value: int) -> tf.Tensor:
  return tf.constant(value, tf.uint32)
