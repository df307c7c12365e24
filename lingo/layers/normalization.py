"""Layer norm and batch norm. Statistics are taken in at least float32."""

import tensorflow as tf

from lingo import config, core
from lingo.core import kernels, ops


def _Vector(size: int, value: float, dtype: tf.DType) -> config.Params:
  init = core.WeightInit.Constant(value)
  return core.WeightParams([size], init, dtype, [core.SKIP_LP_REGULARIZATION])


class LayerNorm(core.BaseLayer):
  """Normalises the last axis. Without `center` and `bias`, this is RMS norm."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The size of the last axis.')
    p.Define('epsilon', 1e-6, 'Added to the variance.')
    p.Define('direct_scale', False, 'Whether the factor is `scale`, not `1 + scale`.')
    p.Define('bias', True, 'Whether to add a learned bias.')
    p.Define('center', True, 'Whether to subtract the mean.')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    self.CreateVariable('scale', _Vector(p.input_dim, float(p.direct_scale), p.dtype))
    if p.bias:
      self.CreateVariable('bias', _Vector(p.input_dim, 0.0, p.dtype))

  def FProp(self, theta: core.NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    p = self.params
    inputs = tf.convert_to_tensor(inputs)
    x, scale = ops.Operands('norm', inputs, theta.scale)
    x = kernels.Normalize(x, p.epsilon, p.center)
    x *= scale if p.direct_scale else 1 + scale
    if p.bias:
      x += tf.cast(theta.bias, x.dtype)
    return tf.cast(x, inputs.dtype)


class BatchNormLayer(core.BaseLayer):
  """Normalises each channel over the unpadded positions of the global batch."""

  MIXES_DTYPES = True
  _EPSILON = 1e-3

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('dim', 0, 'The size of the last axis.')
    p.Define('decay', 0.999, 'The decay of the moving statistics.')
    p.Define('set_padded_output_to_zero', True, 'Whether to mask the output.')
    p.Define('freeze_bn_stats', False, 'Whether training uses the moving statistics.')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    self.CreateVariable('beta', _Vector(p.dim, 0.0, p.dtype))
    self.CreateVariable('gamma', _Vector(p.dim, 0.0, p.dtype))
    self.CreateVariable('moving_mean', _Vector(p.dim, 0.0, p.dtype), trainable=False)
    self.CreateVariable(
      'moving_variance', _Vector(p.dim, 1.0, p.dtype), trainable=False
    )

  def FProp(
    self, theta: core.NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None = None
  ) -> tf.Tensor:
    """`paddings` has the leading axes of `inputs`, with or without a last axis of 1."""
    p = self.params
    inputs = tf.convert_to_tensor(inputs)
    x, gamma, beta, mean, variance = ops.Operands(
      'norm', inputs, theta.gamma, theta.beta, theta.moving_mean, theta.moving_variance
    )
    while paddings is not None and len(paddings.shape) < x.shape.rank:
      paddings = paddings[..., None]
    moving = {'moving_mean': mean, 'moving_variance': variance}
    is_training = not (self.do_eval or p.freeze_bn_stats)
    if is_training and paddings is None and kernels.CanFuseBatchNorm(x):
      x, mean, variance = kernels.FusedBatchNorm(x, 1 + gamma, beta, self._EPSILON)
    else:
      if is_training:
        mean, variance = _Moments(x, paddings)
      x = (x - mean) * (tf.math.rsqrt(variance + self._EPSILON) * (1 + gamma)) + beta
    if is_training:
      for (name, old), new in zip(moving.items(), (mean, variance), strict=True):
        self.UpdateVariable(name, old - (1 - p.decay) * (old - new))
    if paddings is not None and p.set_padded_output_to_zero:
      x = core.ApplyPadding(paddings, x)
    return tf.cast(x, inputs.dtype)


def _Moments(x: tf.Tensor, paddings: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
  def Sum(values: tf.Tensor) -> tf.Tensor:
    if paddings is not None:
      values = core.ApplyPadding(paddings, values)
    return core.SumOverReplicas(tf.reduce_sum(values, range(x.shape.rank - 1)))

  count = tf.maximum(Sum(tf.ones_like(x[..., :1])), 1)
  mean = Sum(x) / count
  return mean, Sum(tf.square(x - mean)) / count
