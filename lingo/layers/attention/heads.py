"""The projections into and out of attention heads."""

import tensorflow as tf

from lingo import config, core
from lingo.core import ops


class MultiHeadedProjectionLayer(core.BaseLayer):
  """Maps `[B, T, D]` to `[B, T, N, H]`, or back. Either way `w` is `[D, N, H]`."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of its inputs.')
    p.Define('num_heads', 0, 'How many attention heads there are.')
    p.Define('dim_per_head', 0, 'The width of each head.')
    p.Define('is_output_projection', False, 'Whether it maps from the heads.')
    p.Define('use_bias', True, 'Whether to add a bias.')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    shape, axes = [p.input_dim, p.num_heads, p.dim_per_head], (None, 'heads', None)
    self.CreateVariable(
      'w', core.WeightParams(shape, p.params_init, p.dtype, axes=axes)
    )
    if p.use_bias:
      part = slice(0, 1) if p.is_output_projection else slice(1, 3)
      zero = core.WeightInit.Constant(0.0)
      bias = core.WeightParams(shape[part], zero, p.dtype, axes=axes[part])
      self.CreateVariable('b', bias)

  def FProp(self, theta: core.NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    p = self.params
    batch, time = core.GetShape(inputs, 2)
    if p.is_output_projection:
      merged = tf.reshape(inputs, [batch, time, p.num_heads * p.dim_per_head])
      x = self._Product(theta, merged)
    else:
      x = self._Product(theta, inputs)
      x = tf.reshape(x, [batch, time, p.num_heads, p.dim_per_head])
    return ops.Add(x, theta.b) if p.use_bias else x

  def _Product(self, theta: core.NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    """Maps `[B, T, D]` to `[B, T, N·H]`, or back."""
    p = self.params
    w = tf.reshape(theta.w, [p.input_dim, p.num_heads * p.dim_per_head])
    return ops.MatMul(inputs, w, transpose_b=p.is_output_projection)


class PerDimScaleLayer(core.BaseLayer):
  """Scales each feature of a query by a learned factor that starts at `dim^-0.5`."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('dim', 0, 'The size of the last axis.')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    zero = core.WeightInit.Constant(0.0)
    self.CreateVariable('per_dim_scale', core.WeightParams([p.dim], zero, p.dtype))

  def FProp(self, theta: core.NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    scale = tf.nn.softplus(theta.per_dim_scale) * (1.442695041 / self.params.dim**0.5)
    return inputs * tf.cast(scale, inputs.dtype)
