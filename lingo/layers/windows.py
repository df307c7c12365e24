"""The geometry of a window that slides over `[B, T, F, C]`, and its paddings."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, errors


def CheckSizes(params: config.Params, **lengths: int) -> None:
  """Checks that each named field holds so many positive whole numbers."""
  for field, length in lengths.items():
    sizes = params.Get(field)
    fits = isinstance(sizes, Sequence) and len(sizes) == length
    if not (fits and all(hasattr(n, '__index__') and n > 0 for n in sizes)):
      raise errors.ConfigError(
        f'{field} needs {length} positive whole numbers; got {sizes!r}.'
      )


def OutSize(size: Any, window: int, stride: int, algorithm: str = 'SAME') -> Any:
  """The number of windows along an axis. An unknown size stays None."""
  if size is None:
    return None
  return (size - (1 if algorithm == 'SAME' else window)) // stride + 1


def MaskTime(paddings: tf.Tensor, x: tf.Tensor, value: Any = None) -> tf.Tensor:
  """Returns `x`, with `value` (default 0) at the steps that `paddings [B, T]` marks."""
  return core.ApplyPadding(tf.convert_to_tensor(paddings)[:, :, None, None], x, value)


def OutPaddings(
  paddings: tf.Tensor, window: int, stride: int, algorithm: str = 'SAME'
) -> tf.Tensor:
  """With a stride, an output step is padding if any step in its window is."""
  paddings = tf.convert_to_tensor(paddings)
  if algorithm == 'SAME':
    if stride == 1:
      return paddings
    missing = -core.GetShape(paddings, 2)[1] % stride
    paddings = tf.pad(paddings, [[0, 0], [0, missing]], constant_values=1)
  columns = tf.stop_gradient(tf.cast(paddings, tf.float32))[:, :, None, None]
  pooled = tf.nn.max_pool2d(columns, [window, 1], [stride, 1], algorithm)
  return tf.stop_gradient(tf.cast(pooled[:, :, 0, 0], paddings.dtype))
