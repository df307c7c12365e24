"""Builders: objects, made from `Params`, whose methods return the `Params` of layers."""

from collections.abc import Callable, Sequence
from typing import Any

from lingo import config, errors
from lingo.config import InstantiableParams as LayerParams
from lingo.layers import combinators, experts, projection
from lingo.layers.attention import blocks, convolved, relative_bias, transformer
from lingo.layers.normalization import LayerNorm


class Builder(config.Configurable):
  """Composes layers. A subclass adds its hyperparameters, and methods for its blocks.

  >>> b = Builder.Params().Instantiate()
  >>> add_one = b.Shared('one', b.Bias(2, 1.0))
  >>> layer = b.Seq(add_one, add_one).Instantiate()
  >>> len(layer.Weights()), layer.FPropDefaultTheta([1.0, 1.0]).numpy().tolist()
  (1, [3.0, 3.0])
  """

  def Seq(self, *sub: LayerParams) -> LayerParams:
    return combinators.SequentialLayer.Params().Set(sub=list(sub))

  def Par(self, *sub: LayerParams) -> LayerParams:
    return combinators.ParallelLayer.Params().Set(sub=list(sub))

  def Residual(self, *sub: LayerParams) -> LayerParams:
    return combinators.ResidualLayer.Params().Set(sub=list(sub))

  def Shared(self, name: str, *sub: LayerParams) -> LayerParams:
    return combinators.SharedLayer.Params().Set(sub=list(sub), shared_name=name)

  def Fn(self, fn: Callable[..., Any]) -> LayerParams:
    return combinators.FnLayer.Params().Set(fn=fn)

  def Graph(self, signature: str, *nodes: tuple[str, LayerParams]) -> LayerParams:
    """Each node is a signature, such as `'a, b -> c'`, and a layer."""
    return combinators.GraphLayer.Params().Set(
      signature=signature,
      wiring=[w for w, _ in nodes],
      sub=[layer for _, layer in nodes],
    )

  def Bias(self, dim: int, initial_value: float = 0.0) -> LayerParams:
    return combinators.BiasLayer.Params().Set(dim=dim, bias_init=initial_value)

  def Dense(
    self, input_dim: int, output_dim: int, activation: str = 'NONE'
  ) -> LayerParams:
    return projection.FCLayer.Params().Set(
      input_dim=input_dim, output_dim=output_dim, activation=activation
    )


class TransformerBuilder(Builder):
  """Builds the stack of a decoder-only model, with RMS norms and no biases."""

  @classmethod
  def Params(cls) -> LayerParams:
    p = super().Params()
    p.Define('num_heads', 8, 'The number of attention heads.')
    p.Define('hidden_dim', 0, 'The width inside a dense block, and inside each expert.')
    p.Define('activation', 'GELU', 'The activation there.')
    p.Define('gated', True, 'Whether a second projection multiplies that activation.')
    p.Define('dropout_prob', 0.0, 'Every dropout rate.')
    p.Define(
      'parallel', False, 'Whether attention and feed-forward read the same input.'
    )
    p.Define('multi_query', False, 'Whether all heads share one key and one value.')
    p.Define(
      'conv_kernel_size', 0, 'If set, a causal depthwise filter precedes attention.'
    )
    p.Define('rel_bias', relative_bias.RelativeBiasLayer.Params(), 'The bias, or None.')
    p.Define('moe', experts.MoeFeedForwardLayer.Params(), 'The block of a `moe` layer.')
    return p

  def Norm(self) -> LayerParams:
    return LayerNorm.Params().Set(center=False, bias=False)

  def Attention(self) -> LayerParams:
    p, block = (
      self.params,
      blocks.TransformerAttentionLayer.Params().Set(ln_tpl=self.Norm()),
    )
    if p.conv_kernel_size:
      block.atten_tpl = convolved.ConvolvedAttention.Params().Set(
        kernel_size=p.conv_kernel_size
      )
    block.atten_tpl.Set(
      use_bias=False,
      enable_per_dim_scale=False,
      multi_query=p.multi_query,
      rel_bias_tpl=p.rel_bias,
    )
    return block

  def FeedForward(self, kind: str) -> LayerParams:
    """`kind` is 'dense' or 'moe'."""
    p, dense = self.params, blocks.TransformerFeedForwardLayer.Params()
    dense.fflayer_tpl.has_bias = False
    kinds = {'dense': dense, 'moe': p.moe.Copy()}
    if kind not in kinds:
      raise errors.ConfigError(
        f'Unknown kind of layer {kind!r}.{errors.Suggest(kind, kinds)}'
      )
    return kinds[kind].Set(ln_tpl=self.Norm(), activation=p.activation, gated=p.gated)

  def Layer(self, kind: str) -> LayerParams:
    return transformer.TransformerLayer.Params().Set(
      tr_atten_tpl=self.Attention(),
      tr_fflayer_tpl=self.FeedForward(kind),
      parallel=self.params.parallel,
    )

  def Stack(
    self, model_dim: int, num_layers: int, kinds: Sequence[str] = ('dense',)
  ) -> LayerParams:
    """The layers take the `kinds` in turn."""
    p = self.params
    if not kinds:
      raise errors.ConfigError("A stack needs a kind of layer: 'dense' or 'moe'.")
    return transformer.StackedTransformerLayers.Params().Set(
      mdl_dim=model_dim,
      num_layers=num_layers,
      hidden_dim=p.hidden_dim,
      num_atten_heads=p.num_heads,
      dropout_prob=p.dropout_prob,
      mask_self_atten=True,
      final_layer_norm=True,
      layernorm_tpl=self.Norm(),
      transformer_layer_params_tpl=[self.Layer(kind) for kind in kinds],
    )
