"""The Conformer block and its convolution module, over `[B, T, D]`."""

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops
from lingo.layers import activations
from lingo.layers.attention import blocks
from lingo.layers.convolution import DepthwiseConv1DLayer
from lingo.layers.dropout import DropoutLayer
from lingo.layers.normalization import BatchNormLayer, LayerNorm
from lingo.layers.positions import RotaryPositionalEmbeddingLayer
from lingo.layers.projection import FCLayer

_ORDERS = {
  'mhsa_before_conv': ('trans_atten', 'lconv'),
  'conv_before_mhsa': ('lconv', 'trans_atten'),
  'mhsa': ('trans_atten',),
  'conv': ('lconv',),
}


class LConvLayer(core.BaseLayer):
  """`x + dropout(linear(activation(norm(depthwise(glu(linear(ln(x))))))))`."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of its inputs.')
    p.Define('kernel_size', 0, 'The length of the depthwise filters.')
    p.Define('is_causal', False, 'Whether the convolution sees no later step.')
    p.Define('conv_activation', 'SWISH', 'The activation after the norm.')
    p.Define('dropout_prob', 0.0, "The dropout rate of the branch's output.")
    p.Define('ln_tpl', LayerNorm.Params(), 'The norm of the input.')
    p.Define(
      'conv_norm_layer_tpl',
      BatchNormLayer.Params(),
      'The norm after the convolution: a BatchNormLayer or a LayerNorm.',
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self._activation = activations.GetActivation(p.conv_activation)
    linear = FCLayer.Params().Set(input_dim=p.input_dim, activation='NONE')
    conv = DepthwiseConv1DLayer.Params().Set(
      name='depthwise_conv',
      input_dim=p.input_dim,
      kernel_size=p.kernel_size,
      is_causal=p.is_causal,
    )
    self._norm_takes_paddings = 'dim' in p.conv_norm_layer_tpl
    width = {'dim' if self._norm_takes_paddings else 'input_dim': p.input_dim}
    self.CreateChild('ln', p.ln_tpl.Copy().Set(input_dim=p.input_dim))
    self.CreateChild('linear_start', linear.Copy().Set(output_dim=2 * p.input_dim))
    self.CreateChild('depthwise_conv1d', conv)
    self.CreateChild(
      'norm', p.conv_norm_layer_tpl.Copy().Set(name='norm_layer', **width)
    )
    self.CreateChild('linear_end', linear.Copy().Set(output_dim=p.input_dim))
    self.CreateChild('dropout', DropoutLayer.Params().Set(keep_prob=1 - p.dropout_prob))

  def FProp(
    self, theta: NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None
  ) -> tuple[tf.Tensor, tf.Tensor | None]:
    x = self.linear_start.FProp(theta.linear_start, self.ln.FProp(theta.ln, inputs))
    # Not tf.split, whose halves oneDNN's swish fusion has mistaken for one tensor.
    gate, value = x[..., : self.params.input_dim], x[..., self.params.input_dim :]
    x, _ = self.depthwise_conv1d.FProp(
      theta.depthwise_conv1d, tf.sigmoid(gate) * value, paddings
    )
    x = self.norm.FProp(theta.norm, x, *[paddings] * self._norm_takes_paddings)
    x = self.linear_end.FProp(theta.linear_end, self._activation(x))
    x = self.dropout.FProp(theta.dropout, x)
    return ops.Named('residual', ops.AddResidual(inputs, x)), paddings


class ConformerLayer(core.BaseLayer):
  """Feed-forward, self-attention, convolution, feed-forward, and a layer norm."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    feed_forward = blocks.TransformerFeedForwardLayer.Params
    p.Define('input_dim', 0, 'The width of its inputs.')
    p.Define('dropout_prob', None, "If set, both of the attention's dropout rates.")
    p.Define('is_causal', False, 'Whether attention and convolution see no later step.')
    p.Define('layer_order', 'mhsa_before_conv', f'One of {", ".join(_ORDERS)}.')
    p.Define('fflayer_start_tpl', feed_forward(), 'The first feed-forward, or None.')
    p.Define(
      'trans_atten_tpl',
      blocks.TransformerAttentionLayer.Params(),
      'The self-attention block.',
    )
    p.Define('lconv_tpl', LConvLayer.Params(), 'The convolution module.')
    p.Define('fflayer_end_tpl', feed_forward(), 'The last feed-forward, or None.')
    p.Define('final_ln_tpl', LayerNorm.Params(), 'The norm of the output.')
    return p

  @classmethod
  def CommonParams(
    cls,
    *,
    input_dim: int,
    atten_num_heads: int,
    kernel_size: int,
    fflayer_hidden_dim: int,
    is_causal: bool = False,
    dropout_prob: float = 0.0,
    use_relative_atten: bool = True,
  ) -> config.InstantiableParams:
    """The block of the Conformer paper. Relative attention uses rotary positions."""
    p = cls.Params().Set(
      input_dim=input_dim, is_causal=is_causal, dropout_prob=dropout_prob
    )
    for feed_forward in (p.fflayer_start_tpl, p.fflayer_end_tpl):
      feed_forward.Set(
        hidden_dim=fflayer_hidden_dim,
        activation='SWISH',
        residual_weight=0.5,
        residual_dropout_prob=dropout_prob,
        relu_dropout_prob=dropout_prob,
      )
    p.trans_atten_tpl.num_heads = atten_num_heads
    if use_relative_atten:
      p.trans_atten_tpl.atten_tpl.rope_tpl = RotaryPositionalEmbeddingLayer.Params()
    p.lconv_tpl.Set(kernel_size=kernel_size, dropout_prob=dropout_prob)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if p.layer_order not in _ORDERS:
      raise errors.ConfigError(
        f'Unknown layer_order {p.layer_order!r}.'
        + errors.Suggest(str(p.layer_order), _ORDERS)
      )
    for name in ('fflayer_start', *_ORDERS[p.layer_order], 'fflayer_end', 'final_ln'):
      if template := p.Get(f'{name}_tpl'):
        self.CreateChild(name, self._ChildParams(name, template))

  def _ChildParams(
    self, name: str, template: config.InstantiableParams
  ) -> config.InstantiableParams:
    p = self.params
    child = template.Copy().Set(input_dim=p.input_dim)
    if name == 'lconv':
      child.is_causal = p.is_causal
    if name == 'trans_atten':
      child.is_masked = p.is_causal
      if p.dropout_prob is not None:
        child.atten_dropout_prob = child.residual_dropout_prob = p.dropout_prob
    return child

  def FProp(self, theta: NestedMap, in_nmap: NestedMap) -> NestedMap:
    """Returns `in_nmap`, which has `features` and `paddings`, with new features."""
    x, paddings = in_nmap.features, in_nmap.paddings
    for name, child in self.children.items():
      if name == 'trans_atten':
        x, _ = child.FProp(theta[name], x, None, paddings)
      elif name == 'lconv':
        x, _ = child.FProp(theta[name], x, paddings)
      elif name == 'final_ln':
        x = child.FProp(theta[name], x)
      else:
        x = child.FProp(theta[name], x, paddings)
    return NestedMap(in_nmap | {'features': x})
