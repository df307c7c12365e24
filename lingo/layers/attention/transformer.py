"""The Transformer layer, and a stack of them."""

from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops
from lingo.layers.attention import blocks
from lingo.layers.normalization import LayerNorm


class TransformerLayer(core.BaseLayer):
  """Self-attention, optional cross-attention, then a feed-forward block."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    atten = blocks.TransformerAttentionLayer.Params()
    fflayer = blocks.TransformerFeedForwardLayer.Params().Set(hidden_dim=2048)
    p.Define('input_dim', 0, 'The width of its inputs.')
    p.Define('output_dim', 0, 'The width of the output. Default: D.')
    p.Define('num_heads', None, "If set, takes the place of the templates' num_heads.")
    p.Define('has_aux_atten', False, 'Whether there is cross-attention.')
    p.Define('mask_self_atten', False, 'Whether self-attention is causal.')
    p.Define('tr_atten_tpl', atten, 'The attention blocks.')
    p.Define('tr_self_atten_tpl', None, 'If set, the self-attention block.')
    p.Define('tr_fflayer_tpl', fflayer, 'The feed-forward block.')
    p.Define(
      'parallel',
      False,
      'Whether the feed-forward block reads the input, as attention does.',
    )
    p.Define('packed_input', False, 'Whether FProp must be given segment masks.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params

    def Attention(template: config.Params, name: str, is_masked: bool) -> Any:
      block = template.Copy().Set(name=name, input_dim=p.input_dim, is_masked=is_masked)
      if p.num_heads:
        block.num_heads = p.num_heads
      if p.packed_input:
        block.atten_tpl.packed_input = p.packed_input
      return block

    own = p.tr_self_atten_tpl or p.tr_atten_tpl
    self.CreateChild(
      'self_atten', Attention(own, 'multihead_self_atten', p.mask_self_atten)
    )
    if p.has_aux_atten:
      cross = Attention(p.tr_atten_tpl, 'multihead_cross_atten', False)
      self.CreateChild('cross_atten', cross)
    fflayer = p.tr_fflayer_tpl.Copy().Set(
      name='tr_fflayer', input_dim=p.input_dim, output_dim=p.output_dim
    )
    self.CreateChild('fflayer', fflayer)

  def FProp(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    paddings: tf.Tensor | None,
    aux_vec: tf.Tensor | None = None,
    aux_paddings: tf.Tensor | None = None,
    per_step_padding_override: tf.Tensor | None = None,
    segment_mask: tf.Tensor | None = None,
    aux_segment_mask: tf.Tensor | None = None,
  ) -> tuple[tf.Tensor, NestedMap]:
    """Returns the output, and the probabilities `self_atten` and `aux_atten`."""
    probs = NestedMap()
    x, probs.self_atten = self.self_atten.FProp(
      theta.self_atten,
      query_vec,
      None,
      paddings,
      per_step_padding_override,
      segment_mask,
    )
    if self.params.has_aux_atten:
      if aux_vec is None:
        raise ValueError('has_aux_atten is set, but no aux_vec was given.')
      x, probs.aux_atten = self.cross_atten.FProp(
        theta.cross_atten, x, aux_vec, aux_paddings, None, aux_segment_mask
      )
    return self._FeedForward(theta, query_vec, x, paddings), probs

  def InitStates(
    self, theta: NestedMap, target_batch_size: Any, target_max_length: Any
  ) -> NestedMap:
    return self.self_atten.InitStates(
      theta.self_atten, target_batch_size, target_max_length
    )

  def ProjectSource(self, theta: NestedMap, aux_vec: tf.Tensor) -> NestedMap:
    """Returns what `ExtendStep` takes as `aux_vec` to save projecting it each step."""
    return self.cross_atten.ProjectSource(theta.cross_atten, aux_vec)

  def ExtendStep(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    aux_vec: Any,
    aux_paddings: tf.Tensor | None,
    cached_states: NestedMap,
    time_step: Any,
  ) -> tuple[tf.Tensor, NestedMap]:
    """Computes the steps `[B, T, D]` from `time_step`; returns them and the cache."""
    x, cache = self.self_atten.ExtendStep(
      theta.self_atten, query_vec, cached_states, time_step
    )
    if self.params.has_aux_atten:
      source = (
        aux_vec if isinstance(aux_vec, dict) else self.ProjectSource(theta, aux_vec)
      )
      x = self.cross_atten.AttendToSource(
        theta.cross_atten, x, source, aux_paddings, time_step
      )
    return self._FeedForward(theta, query_vec, x, None), cache

  def _FeedForward(
    self, theta: NestedMap, inputs: tf.Tensor, attended: tf.Tensor, paddings: Any
  ) -> tf.Tensor:
    if not self.params.parallel:
      return self.fflayer.FProp(theta.fflayer, attended, paddings)
    fed = self.fflayer.FProp(theta.fflayer, inputs, paddings)
    return ops.AddResidual(
      attended, ops.AddResidual(fed, -inputs)
    )  # Both hold the input.


class TransformerDecoderLayer(TransformerLayer):
  """A `TransformerLayer` with causal self-attention and cross-attention."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    return super().Params().Set(has_aux_atten=True, mask_self_atten=True)


class StackedTransformerLayers(core.BaseLayer):
  """`num_layers` Transformer layers, and optionally a last norm."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('num_layers', 0, 'The number of layers.')
    p.Define('mdl_dim', 0, 'The width of its inputs and outputs.')
    p.Define('hidden_dim', 0, 'The width inside the feed-forward blocks.')
    p.Define('num_atten_heads', 0, 'How many attention heads each layer has.')
    p.Define('dropout_prob', None, 'If set, all four dropout rates of each layer.')
    p.Define('has_aux_atten', False, 'Whether the layers have cross-attention.')
    p.Define('mask_self_atten', False, 'Whether self-attention is causal.')
    p.Define('final_layer_norm', False, 'Whether a norm follows the last layer.')
    p.Define('layernorm_tpl', LayerNorm.Params(), 'The norm after the last layer.')
    p.Define(
      'transformer_layer_params_tpl',
      TransformerLayer.Params(),
      'Each layer; or a list of templates, which the layers take in turn.',
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    for name in ('num_layers', 'num_atten_heads'):
      if p.Get(name) < 1:
        raise errors.ConfigError(f'{name} must be at least 1; got {p.Get(name)}.')
    self.CreateChildren('x_layers', [self._LayerParams(i) for i in range(p.num_layers)])
    if p.final_layer_norm:
      self.CreateChild('final_ln', p.layernorm_tpl.Copy().Set(input_dim=p.mdl_dim))

  def _LayerParams(self, index: int) -> config.InstantiableParams:
    p = self.params
    template = p.transformer_layer_params_tpl
    if isinstance(template, list):
      template = template[index % len(template)]
    layer = template.Copy().Set(
      name=f'layer_{index}',
      input_dim=p.mdl_dim,
      num_heads=p.num_atten_heads,
      has_aux_atten=p.has_aux_atten,
      mask_self_atten=p.mask_self_atten,
    )
    layer.tr_fflayer_tpl.hidden_dim = p.hidden_dim
    if p.dropout_prob is not None:
      for atten in filter(None, (layer.tr_atten_tpl, layer.tr_self_atten_tpl)):
        atten.Set(
          atten_dropout_prob=p.dropout_prob, residual_dropout_prob=p.dropout_prob
        )
      layer.tr_fflayer_tpl.Set(
        relu_dropout_prob=p.dropout_prob, residual_dropout_prob=p.dropout_prob
      )
    return layer

  def FProp(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    paddings: tf.Tensor | None = None,
    aux_vec: tf.Tensor | None = None,
    aux_paddings: tf.Tensor | None = None,
    per_step_padding_override: tf.Tensor | None = None,
    segment_mask: tf.Tensor | None = None,
    aux_segment_mask: tf.Tensor | None = None,
  ) -> Any:
    """Returns `(output, paddings)`, or just the output if there are no paddings."""
    x = self.CallInSequence(
      theta,
      'x_layers',
      lambda layer, layer_theta, *inputs: layer.FProp(layer_theta, *inputs)[0],
      query_vec,
      paddings,
      aux_vec,
      aux_paddings,
      per_step_padding_override,
      segment_mask,
      aux_segment_mask,
    )
    x = self._FinalNorm(theta, x)
    return x if paddings is None else (x, paddings)

  def InitStates(
    self, theta: NestedMap, target_batch_size: Any, target_max_length: Any
  ) -> NestedMap:
    return NestedMap(
      x_layers=[
        layer.InitStates(layer_theta, target_batch_size, target_max_length)
        for layer, layer_theta in zip(self.x_layers, theta.x_layers, strict=True)
      ]
    )

  def ProjectSource(self, theta: NestedMap, aux_vec: tf.Tensor) -> list[NestedMap]:
    """Returns what `ExtendStep` takes as `aux_vec` to save projecting it each step."""
    return [
      layer.ProjectSource(layer_theta, aux_vec)
      for layer, layer_theta in zip(self.x_layers, theta.x_layers, strict=True)
    ]

  def ExtendStep(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    aux_vec: Any,
    aux_paddings: tf.Tensor | None,
    cached_states: NestedMap,
    time_step: Any,
  ) -> tuple[tf.Tensor, NestedMap]:
    """Computes the steps `[B, T, D]` from `time_step`; returns them and the cache."""
    x, caches = query_vec, []
    for i, layer in enumerate(self.x_layers):
      source = aux_vec[i] if isinstance(aux_vec, list) else aux_vec
      x, cache = layer.ExtendStep(
        theta.x_layers[i], x, source, aux_paddings, cached_states.x_layers[i], time_step
      )
      caches.append(cache)
    return self._FinalNorm(theta, x), NestedMap(x_layers=caches)

  def _FinalNorm(self, theta: NestedMap, x: tf.Tensor) -> tf.Tensor:
    return self.final_ln.FProp(theta.final_ln, x) if self.params.final_layer_norm else x
