"""`lingvo.core.layers_with_attention`: Transformer layers on `[T, B, D]`."""

from typing import Any

import tensorflow as tf

from lingo import config, core, layers
from lingo.compat import _adapting, _refusals, attention, base_layer
from lingo.core import NestedMap
from lingo.layers import TransformerFeedForwardLayer
from lingo.layers.attention import blocks

__all__ = [
  'TransformerAttentionLayer',
  'TransformerFeedForwardLayer',
  'TransformerLayer',
  'TransformerWithContextLayer',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


class TransformerAttentionLayer(base_layer.BaseLayer, blocks._ResidualBlock):
  """lingo's residual block around time-major attention."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    heads = attention.MultiHeadedAttention.Params().Set(
      use_source_vec_as_attention_value=False, enable_ctx_post_proj=True
    )
    p.Define('source_dim', 0, 'The width of the input. It sets input_dim.')
    p.Define('context_dim', 0, 'The width of the values. Default: source_dim.')
    p.Define('atten_hidden_dim', 0, 'The width of all heads. Default: source_dim.')
    p.Define('num_attention_heads', 8, 'How many heads there are.')
    p.Define('is_masked', False, 'Whether `mask_type` hides steps.')
    p.Define('mask_type', 'future', "Hides later steps, or for 'eye' a step itself.")
    p.Define('atten_tpl', heads, 'The attention.')
    p.Define('atten_dropout_prob', 0.0, 'The dropout rate of attention probabilities.')
    p.Define('packed_input', False, 'Whether a step sees only its own segment.')
    p.Define('add_unnormalized_input', False, 'Whether the skip adds x, not norm(x).')
    _adapting.DefineUnneeded(p, {'residual_dropout_tpl': layers.DropoutLayer.Params()})
    _adapting.DefineRefused(p, residual_function=None, memory_augmentation=False)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params.Set(input_dim=params.source_dim)
    _adapting.Require('attention', 'mask_type', p.mask_type, 'future', 'eye')
    atten = p.atten_tpl.Copy().Set(
      name='multihead_atten',
      source_dim=p.source_dim,
      query_dim=p.source_dim,
      hidden_dim=p.atten_hidden_dim or p.source_dim,
      context_dim=p.context_dim or p.source_dim,
      ctx_post_proj_dim=p.source_dim,
      num_attention_heads=p.num_attention_heads,
      atten_dropout_prob=p.atten_dropout_prob,
      packed_input=p.packed_input,
    )
    self.CreateChild('atten', atten)
    self._CreateNormAndDropout('atten_ln', p.source_dim)

  def FProp(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    source_paddings: tf.Tensor,
    source_vecs: tf.Tensor | None = None,
    query_segment_id: tf.Tensor | None = None,
    source_segment_id: tf.Tensor | None = None,
    context_vecs: tf.Tensor | None = None,
    **kwargs: Any,
  ) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the output, and the probabilities `[T, B, S]`."""
    p, x = self.params, self._Before(theta, query_vec)
    if source_vecs is None:
      source_vecs, source_segment_id = x, query_segment_id
    values = source_vecs if context_vecs is None else context_vecs
    packed = self.atten.PackSource(
      theta.atten, source_vecs, values, source_paddings, source_segment_id
    )
    time, batch = core.GetShape(x, 2)
    hidden = None
    if p.is_masked:
      hides = tf.greater if p.mask_type == 'future' else tf.equal
      mine = tf.range(time * batch)[:, None] // batch
      hidden = tf.cast(hides(tf.range(time), mine), source_paddings.dtype)
    out, probs, _ = self.atten.ComputeContextVectorWithSource(
      theta.atten,
      packed,
      tf.reshape(x, [-1, p.source_dim]),
      per_step_source_padding=hidden,
      query_segment_id=query_segment_id,
      **kwargs,
    )
    out = tf.reshape(out, [time, batch, core.GetShape(out, 2)[1]])
    probs = tf.reshape(probs, [time, batch, core.GetShape(probs, 2)[1]])
    return self._After(theta, query_vec if p.add_unnormalized_input else x, out), probs

  def ExtendStep(
    self, theta: NestedMap, query_vec: tf.Tensor, prefix_state: NestedMap, t: Any = None
  ) -> tuple[tf.Tensor, tf.Tensor, NestedMap]:
    """Takes `[B, D]`. The state's `key` and `value` grow by a step, or are set at `t`."""
    p, x = self.params, self._Before(theta, query_vec)
    if not (p.is_masked and p.mask_type == 'future'):
      raise ValueError('Decoding step by step needs causal attention (is_masked).')
    state = self.atten.ProjectSource(theta.atten, x[None], x[None])
    for name, new in state.items():
      old = prefix_state[name]
      new = tf.cast(new, old.dtype)
      state[name] = (
        tf.concat([old, new], 0)
        if t is None
        else tf.tensor_scatter_nd_update(old, [[t]], new)
      )
    length, batch = core.GetShape(state.key, 2)
    is_later = tf.range(length)[:, None] > (length if t is None else t)
    padding = tf.broadcast_to(tf.cast(is_later, x.dtype), [length, batch])
    segments = tf.zeros_like(padding)
    out, probs, _ = self.atten.ComputeContextVectorWithSource(
      theta.atten,
      self.atten.PackProjected(theta.atten, state, padding, segments),
      x,
      query_segment_id=segments[0],
    )
    out = self._After(theta, query_vec if p.add_unnormalized_input else x, out)
    return out, probs, state


class TransformerLayer(base_layer.BaseLayer):
  """Self-attention, then attention to `aux_vecs` if it has that, then a dense block."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    dense = TransformerFeedForwardLayer.Params().Set(hidden_dim=2048)
    p.Define('source_dim', 0, 'The width of the input.')
    p.Define('output_dim', 0, 'The width of the output. Default: source_dim.')
    p.Define('tr_atten_tpl', TransformerAttentionLayer.Params(), 'The self-attention.')
    p.Define('tr_aux_atten_tpl', None, 'The second attention. Default: like the first.')
    p.Define('tr_fflayer_tpl', dense, 'The dense block.')
    p.Define('tr_post_ln_tpl', None, 'If set, a norm at the end.')
    p.Define('has_aux_atten', False, 'Whether it attends to `aux_vecs`.')
    p.Define('mask_self_atten', False, 'Whether self-attention is causal.')
    p.Define('is_decoder', False, 'Turns on both of those.')
    p.Define('packed_input', False, 'Whether a step sees only its own segment.')
    _adapting.DefineRefused(p, num_aux_atten_post_proj=1)
    return p

  @classmethod
  def NumOutputNodes(cls, p: config.Params) -> int:
    return p.output_dim or p.source_dim

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self.output_dim = self.NumOutputNodes(p)
    is_masked = p.mask_self_atten or p.is_decoder
    self._Attention('self_atten', 'multihead_self_atten', None, is_masked=is_masked)
    if p.has_aux_atten or p.is_decoder:
      self._Attention('atten', 'multihead_atten', p.tr_aux_atten_tpl)
    dense = p.tr_fflayer_tpl.Copy().Set(name='tr_fflayer', input_dim=p.source_dim)
    self.CreateChild('fflayer', dense.Set(output_dim=p.output_dim))
    if p.tr_post_ln_tpl:
      norm = p.tr_post_ln_tpl.Copy().Set(input_dim=p.source_dim)
      self.CreateChild('layer_norm', norm.Set(name='tr_post_layer_norm'))

  def _Attention(self, key: str, name: str, template: Any, **fields: Any) -> None:
    p = self.params
    block = (template or p.tr_atten_tpl).Copy().Set(name=name, **fields)
    self.CreateChild(
      key, block.Set(source_dim=p.source_dim, packed_input=p.packed_input)
    )

  def FProp(
    self,
    theta: NestedMap,
    source_vecs: tf.Tensor,
    source_paddings: tf.Tensor,
    aux_vecs: tf.Tensor | None = None,
    aux_paddings: tf.Tensor | None = None,
    source_segment_id: tf.Tensor | None = None,
    aux_segment_id: tf.Tensor | None = None,
    **kwargs: Any,
  ) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the output, and the probabilities of its last attention."""
    x, probs = self.self_atten.FProp(
      theta.self_atten, source_vecs, source_paddings, None, source_segment_id
    )
    aux = aux_paddings, aux_vecs, source_segment_id, aux_segment_id
    return self._Rest(theta, x, probs, source_paddings, aux, **kwargs)

  def ExtendStep(
    self,
    theta: NestedMap,
    source_vecs: tf.Tensor,
    prefix_states: NestedMap,
    aux_vecs: tf.Tensor | None = None,
    aux_paddings: tf.Tensor | None = None,
    t: Any = None,
    **kwargs: Any,
  ) -> tuple[tf.Tensor, tf.Tensor, NestedMap]:
    """Takes `[K·B, D]`; returns that shape, the probabilities and the new state."""
    x, probs, state = self.self_atten.ExtendStep(
      theta.self_atten, source_vecs, prefix_states, t
    )
    aux = aux_paddings, aux_vecs, None, None
    if self.params.packed_input and aux_paddings is not None:
      aux = aux_paddings, aux_vecs, tf.zeros_like(x[:, 0]), tf.zeros_like(aux_paddings)
    x, probs = self._Rest(theta, x[None], probs, None, aux, **kwargs)
    return x[0], probs, state

  def _Rest(
    self,
    theta: NestedMap,
    x: tf.Tensor,
    probs: tf.Tensor,
    paddings: tf.Tensor | None,
    aux: tuple[Any, ...],
    **kwargs: Any,
  ) -> tuple[tf.Tensor, tf.Tensor]:
    if 'atten' in self.children:
      if aux[0] is None or aux[1] is None:
        raise ValueError('A layer with has_aux_atten needs aux_vecs and aux_paddings.')
      x, probs = self.atten.FProp(theta.atten, x, *aux, **kwargs)
    x = self.fflayer.FProp(theta.fflayer, x, paddings)
    if 'layer_norm' in self.children:
      x = self.layer_norm.FProp(theta.layer_norm, x)
    return x, probs


class TransformerWithContextLayer(TransformerLayer):
  """Attends to `tertiary_vecs`, which are given by keyword, before `aux_vecs`."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Set(has_aux_atten=True, mask_self_atten=True)
    p.Define('tr_tertiary_atten_tpl', None, 'That attention. Default: like the first.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    name = 'tertiary_multihead_atten'
    self._Attention('tertiary_atten', name, self.params.tr_tertiary_atten_tpl)

  def _Rest(  # type: ignore[override]
    self,
    theta: NestedMap,
    x: tf.Tensor,
    probs: tf.Tensor,
    paddings: tf.Tensor | None,
    aux: tuple[Any, ...],
    *,
    tertiary_vecs: tf.Tensor,
    tertiary_paddings: tf.Tensor,
    tertiary_segment_id: tf.Tensor | None = None,
    **kwargs: Any,
  ) -> tuple[tf.Tensor, tf.Tensor]:
    third = tertiary_paddings, tertiary_vecs, aux[2], tertiary_segment_id
    x, _ = self.tertiary_atten.FProp(theta.tertiary_atten, x, *third, **kwargs)
    return super()._Rest(theta, x, probs, paddings, aux, **kwargs)
