"""Convolutions. B is the batch, T time or height, F width, C and D channels."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, kernels, ops
from lingo.layers import activations, windows
from lingo.layers.normalization import BatchNormLayer


class Conv2DLayer(core.BaseLayer):
  """`activation(bn(conv(x) + b))` with SAME edges, and zero at padded steps."""

  MIXES_DTYPES = True
  UNNAMED_CHILDREN = ('bn',)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('filter_shape', (0, 0, 0, 0), 'Time, width, channels in, channels out.')
    p.Define('filter_stride', (1, 1), 'Along time and width.')
    p.Define('dilation_rate', (1, 1), 'Along time and width.')
    p.Define('activation', 'RELU', 'The name of the activation function.')
    p.Define('bias', False, 'Whether to add a bias.')
    p.Define('batch_norm', True, 'Whether batch norm comes before the activation.')
    p.Define('bn_decay', 0.999, "The decay of batch norm's moving statistics.")
    p.Define('causal_convolution', False, 'Whether a step sees no later one.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    windows.CheckSizes(p, filter_shape=4, filter_stride=2, dilation_rate=2)
    if max(p.filter_stride) > 1 and max(p.dilation_rate) > 1:
      raise errors.ConfigError('Set filter_stride or dilation_rate above 1, not both.')
    self._activation = activations.GetActivation(p.activation)
    if p.batch_norm:
      norm = BatchNormLayer.Params().Set(dim=p.filter_shape[3], decay=p.bn_decay)
      self.CreateChild('bn', norm)

  def _CreateLayerVariables(self) -> None:
    p = self.params
    self.CreateVariable('w', core.WeightParams(p.filter_shape, p.params_init, p.dtype))
    if p.bias:
      zero = core.WeightInit.Constant(0.0)
      self.CreateVariable('b', core.WeightParams(p.filter_shape[3:], zero, p.dtype))

  def OutShape(self, in_shape: Sequence[Any]) -> list[Any]:
    """The output's shape for an input `[B, T, F, C]`."""
    p = self.params
    sizes = map(windows.OutSize, in_shape[1:3], p.filter_shape, p.filter_stride)
    return [in_shape[0], *sizes, p.filter_shape[3]]

  def FProp(
    self, theta: NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None = None
  ) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Takes `[B, T, F, C]` and `[B, T]`; returns the output and its paddings."""
    p = self.params
    # TensorFlow would take a multiple of the channels for a grouped convolution.
    x = core.HasShape(inputs, [-1, -1, -1, p.filter_shape[2]])
    if paddings is not None:
      x = windows.MaskTime(paddings, x)
      paddings = windows.OutPaddings(paddings, p.filter_stride[0], p.filter_stride[0])
    x = self._Convolve(*ops.Operands('conv', x, theta.w))
    if p.bias:
      x = ops.Add(x, theta.b)
    if p.batch_norm:
      x = self.bn.FProp(theta.bn, x, paddings)
    x = self._activation(ops.Named('preactivation', x))
    return x if paddings is None else windows.MaskTime(paddings, x), paddings

  def _Convolve(self, x: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
    p = self.params
    strides, dilations = list(p.filter_stride), list(p.dilation_rate)
    if not p.causal_convolution:
      return tf.nn.convolution(x, w, strides, 'SAME', dilations=dilations)
    past, span = ((p.filter_shape[i] - 1) * dilations[i] for i in range(2))
    edges = (
      span - (core.GetShape(x)[2] - 1) % strides[1]
    )  # What SAME adds to the width.
    edges = tf.maximum(edges, 0) if tf.is_tensor(edges) else max(edges, 0)
    x = tf.pad(x, [[0, 0], [past, 0], [edges // 2, edges - edges // 2], [0, 0]])
    return tf.nn.convolution(x, w, strides, 'VALID', dilations=dilations)


class DepthwiseConv1DLayer(core.BaseLayer):
  """Convolves each channel of `[B, T, D]` over time with a filter of its own."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of its inputs.')
    p.Define('kernel_size', 0, 'The length of a filter.')
    p.Define('is_causal', False, 'Whether a step sees no later one.')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    shape = [p.kernel_size, 1, p.input_dim, 1]
    self.CreateVariable('w', core.WeightParams(shape, p.params_init, p.dtype))

  def FProp(
    self, theta: NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None = None
  ) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Returns the output, which is zero at padded steps, and the same paddings."""
    p = self.params

    def Mask(x: tf.Tensor) -> tf.Tensor:
      return x if paddings is None else core.ApplyPadding(paddings[..., None], x)

    x, w = ops.Operands('conv', Mask(inputs), theta.w)
    before = p.kernel_size - 1 if p.is_causal else (p.kernel_size - 1) // 2
    x = tf.pad(x, [[0, 0], [before, p.kernel_size - 1 - before], [0, 0]])
    if kernels.UnderXlaOnCpu():
      return Mask(_ShiftedSum(x, w[:, 0, :, 0])), paddings
    x = tf.nn.depthwise_conv2d(x[:, :, None], w, [1] * 4, 'VALID')
    return Mask(tf.squeeze(x, 2)), paddings


def _ShiftedSum(x: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
  """`y[t] = Σ_i w[i]·x[t + i]`. On a CPU, XLA's own op for this is far slower."""
  time = core.GetShape(x)[1] - w.shape[0] + 1
  return tf.add_n([x[:, i : i + time] * tap for i, tap in enumerate(tf.unstack(w))])
