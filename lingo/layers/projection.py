"""Dense layers."""

from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import ops
from lingo.layers import activations
from lingo.layers.dropout import DropoutLayer
from lingo.layers.normalization import BatchNormLayer


class ProjectionLayer(core.BaseLayer):
  """`activation(bn(x·w + b))` over the last axis, and zero at padded positions."""

  MIXES_DTYPES = True
  UNNAMED_CHILDREN = ('bn',)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of the input.')
    p.Define('output_dim', 0, 'The width of the output.')
    p.Define('activation', 'RELU', 'The name of the activation function.')
    p.Define('batch_norm', False, 'Whether batch norm comes before the activation.')
    p.Define('has_bias', False, 'Whether to add a bias.')
    p.Define('bias_init', 0.0, 'The initial value of the bias.')
    p.Define('bn_params', BatchNormLayer.Params(), 'The batch norm layer.')
    p.Define('weight_axes', (None, None), 'Logical names of the axes of `w`.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self._activation = activations.GetActivation(p.activation)
    if p.batch_norm:
      self.CreateChild('bn', p.bn_params.Copy().Set(dim=p.output_dim))

  def _CreateLayerVariables(self) -> None:
    p = self.params
    shape, axes = [p.input_dim, p.output_dim], p.weight_axes
    self.CreateVariable(
      'w', core.WeightParams(shape, p.params_init, p.dtype, axes=axes)
    )
    if p.has_bias:
      init = core.WeightInit.Constant(p.bias_init)
      self.CreateVariable(
        'b', core.WeightParams(shape[1:], init, p.dtype, axes=axes[1:])
      )

  def FProp(
    self, theta: core.NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None = None
  ) -> tf.Tensor:
    """`inputs` is `[..., input_dim]` and `paddings` is `[..., 1]`."""
    p = self.params
    x = self._Product(theta, inputs)
    if p.has_bias:
      x = ops.Add(x, theta.b)
    if p.batch_norm:
      x = self.bn.FProp(theta.bn, x, paddings)
    x = self._activation(ops.Named('preactivation', x))
    return x if paddings is None else core.ApplyPadding(paddings, x)

  def _Product(self, theta: core.NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    return ops.MatMul(inputs, theta.w)


class FCLayer(ProjectionLayer):
  """A `ProjectionLayer` with a bias."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    return super().Params().Set(has_bias=True)


class FeedForwardNet(core.BaseLayer):
  """Projections in a row, each followed by dropout. The last is activated too."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    each = ' One value, or a list with one for each layer.'
    p.Define('input_dim', 0, 'The width of the input.')
    p.Define('hidden_layer_dims', [], 'The output width of each layer.')
    p.Define('activation', 'RELU', 'The activation function.' + each)
    p.Define('batch_norm', False, 'Whether to use batch norm.' + each)
    p.Define('has_bias', None, 'Default: wherever there is no batch norm.' + each)
    p.Define('dropout', DropoutLayer.Params(), 'The dropout layer.' + each)
    p.Define('projection', ProjectionLayer.Params(), 'The dense layer.' + each)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    widths = [p.input_dim, *p.hidden_layer_dims]
    projections = []
    for i in range(len(p.hidden_layer_dims)):
      batch_norm, has_bias = self._At('batch_norm', i), self._At('has_bias', i)
      projection = self._At('projection', i).Copy()
      projection.Set(
        name=f'{p.name}_{i}',
        input_dim=widths[i],
        output_dim=widths[i + 1],
        activation=self._At('activation', i),
        batch_norm=batch_norm,
        has_bias=not batch_norm if has_bias is None else has_bias,
      )
      projections.append(projection)
    self.CreateChildren('fc', projections)
    self.CreateChildren(
      'dropout', [self._At('dropout', i) for i in range(len(self.fc))]
    )

  def _At(self, field: str, index: int) -> Any:
    value, count = self.params.Get(field), len(self.params.hidden_layer_dims)
    if not isinstance(value, list | tuple):
      return value
    if len(value) != count:
      raise errors.ConfigError(f'{field} has {len(value)} items for {count} layers.')
    return value[index]

  def FProp(
    self,
    theta: core.NestedMap,
    inputs: tf.Tensor,
    paddings: tf.Tensor | None = None,
    gate: tf.Tensor | None = None,
  ) -> tf.Tensor:
    """`gate`, if given, multiplies the input of the last projection."""
    x = inputs
    for i, (fc, dropout) in enumerate(zip(self.fc, self.dropout, strict=True)):
      if gate is not None and fc is self.fc[-1]:
        x = tf.multiply(*ops.Operands('multiply', x, gate))
      x = dropout.FProp(theta.dropout[i], fc.FProp(theta.fc[i], x, paddings))
    return x
