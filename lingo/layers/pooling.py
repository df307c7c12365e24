"""Pooling over `[B, T, F, C]`: batch, time or height, width, channels."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops
from lingo.layers import windows


def _CheckChoice(params: config.Params, field: str, *choices: str) -> None:
  if params.Get(field) not in choices:
    raise errors.ConfigError(
      f'{field} is {" or ".join(choices)}, not {params.Get(field)!r}.'
    )


class PoolingLayer(core.BaseLayer):
  """The maximum or mean of each window."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('window_shape', (0, 0), 'Along time and width.')
    p.Define('window_stride', (0, 0), 'Along time and width.')
    p.Define('pooling_type', 'MAX', 'How values are pooled: MAX or AVG.')
    p.Define('padding_algorithm', 'SAME', 'SAME, or VALID for whole windows only.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    windows.CheckSizes(params, window_shape=2, window_stride=2)
    _CheckChoice(params, 'pooling_type', 'MAX', 'AVG')
    _CheckChoice(params, 'padding_algorithm', 'SAME', 'VALID')

  def OutShape(self, in_shape: Sequence[Any]) -> list[Any]:
    """The output's shape for an input `[B, T, F, C]`."""
    p = self.params
    axes = zip(in_shape[1:3], p.window_shape, p.window_stride, strict=True)
    sizes = (windows.OutSize(*axis, p.padding_algorithm) for axis in axes)
    return [in_shape[0], *sizes, in_shape[3]]

  def FProp(
    self, theta: NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None = None
  ) -> Any:
    """Returns the output and its paddings; without `paddings`, the output alone."""
    p = self.params
    x = core.HasRank(inputs, 4)
    if paddings is None:
      return self._Pool(x, p.window_shape, p.window_stride)
    if p.pooling_type == 'MAX':
      hidden = windows.MaskTime(paddings, x, x.dtype.min)
      x = self._Pool(hidden, p.window_shape, p.window_stride)
    else:
      x = self._Pool(windows.MaskTime(paddings, x), p.window_shape, p.window_stride)
      real = 1 - tf.cast(paddings, x.dtype)[:, :, None, None]
      share = self._Pool(real, (p.window_shape[0], 1), (p.window_stride[0], 1))
      x *= tf.math.reciprocal_no_nan(share)
    paddings = windows.OutPaddings(
      paddings, p.window_shape[0], p.window_stride[0], p.padding_algorithm
    )
    return windows.MaskTime(paddings, x), paddings

  def _Pool(
    self, x: tf.Tensor, window: Sequence[int], stride: Sequence[int]
  ) -> tf.Tensor:
    p = self.params
    pool = tf.nn.max_pool2d if p.pooling_type == 'MAX' else tf.nn.avg_pool2d
    return pool(x, list(window), list(stride), p.padding_algorithm)


class GlobalPoolingLayer(core.BaseLayer):
  """The maximum or mean over unpadded time and all of the width."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('pooling_type', 'MAX', 'How values are pooled: MAX or AVG.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    _CheckChoice(params, 'pooling_type', 'MAX', 'AVG')

  def OutShape(self, in_shape: Sequence[Any]) -> list[Any]:
    """The output's shape for an input `[B, T, F, C]`."""
    return [in_shape[0], 1, 1, in_shape[3]]

  def FProp(
    self, theta: NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None = None
  ) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Returns `[B, 1, 1, C]` and its paddings `[B, 1]`. A row of padding gives 0."""
    x = core.HasRank(inputs, 4)
    is_max = self.params.pooling_type == 'MAX'
    if paddings is None:
      reduce = tf.reduce_max if is_max else tf.reduce_mean
      return reduce(x, [1, 2], keepdims=True), None
    paddings = core.HasRank(paddings, 2)
    if is_max:
      out = tf.reduce_max(
        windows.MaskTime(paddings, x, x.dtype.min), [1, 2], keepdims=True
      )
    else:
      (wide,) = ops.Operands('norm', windows.MaskTime(paddings, x))
      steps = tf.reduce_sum(1 - tf.cast(paddings, wide.dtype), 1)[:, None, None, None]
      total = tf.reduce_sum(tf.reduce_mean(wide, 2, keepdims=True), 1, keepdims=True)
      out = tf.cast(total / tf.maximum(steps, 1), x.dtype)
    paddings = tf.reduce_min(paddings, 1, keepdims=True)
    return windows.MaskTime(paddings, out), paddings
