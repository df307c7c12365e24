"""Multi-headed dot-product attention, with a key-value cache for decoding."""

from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops
from lingo.layers.attention import heads, masks
from lingo.layers.dropout import DropoutLayer


class MultiHeadedAttention(core.BaseLayer):
  """Attends from queries `[B, T, D]` to keys and values `[B, S, D]`."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of its inputs.')
    p.Define('hidden_dim', 0, 'The width of all heads together.')
    p.Define('num_heads', 1, 'How many attention heads there are.')
    p.Define('output_dim', None, 'The width of the output. Default: D.')
    p.Define('dim_per_head', None, 'H. Default: hidden_dim / num_heads.')
    p.Define('use_bias', True, 'Whether the projections have biases.')
    p.Define('enable_query_scale', True, 'Whether queries are scaled by H^-0.5.')
    p.Define('enable_per_dim_scale', True, 'Whether that scale is learned per feature.')
    p.Define('atten_dropout_prob', 0.0, 'The dropout rate of attention probabilities.')
    p.Define('atten_logit_cap', 0.0, 'If set, tanh bounds the logits to this size.')
    p.Define('rope_tpl', None, 'Rotary positions. An embedding_dim of 0 means H.')
    p.Define(
      'rel_bias_tpl', None, 'A RelativeBiasLayer, whose bias is added to the logits.'
    )
    p.Define('multi_query', False, 'Whether all heads share one key and one value.')
    p.Define('packed_input', False, 'Whether FProp must be given a segment mask.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if p.num_heads < 1 or (not p.dim_per_head and p.hidden_dim % p.num_heads):
      raise errors.ConfigError(
        f'The number of heads, {p.num_heads}, must divide the width, {p.hidden_dim}.'
      )
    self.dim_per_head = p.dim_per_head or p.hidden_dim // p.num_heads
    self._key_heads = 1 if p.multi_query else p.num_heads
    projection = heads.MultiHeadedProjectionLayer.Params().Set(
      input_dim=p.input_dim,
      num_heads=p.num_heads,
      dim_per_head=self.dim_per_head,
      use_bias=p.use_bias,
    )
    self._CreateInputProjections(projection)
    if p.enable_query_scale and p.enable_per_dim_scale:
      scale = heads.PerDimScaleLayer.Params().Set(dim=self.dim_per_head)
      self.CreateChild('per_dim_scale', scale)
    if p.rope_tpl:
      width = p.rope_tpl.embedding_dim or self.dim_per_head
      self.CreateChild('rope', p.rope_tpl.Copy().Set(embedding_dim=width))
    if p.rel_bias_tpl:
      self.CreateChild('rel_bias', p.rel_bias_tpl.Copy().Set(num_heads=p.num_heads))
    dropout = DropoutLayer.Params().Set(keep_prob=1 - p.atten_dropout_prob)
    self.CreateChild('atten_dropout', dropout)
    projection.Set(input_dim=p.output_dim or p.input_dim, is_output_projection=True)
    self.CreateChild('post', projection)

  def _CreateInputProjections(self, projection: config.InstantiableParams) -> None:
    self.CreateChild('query', projection)
    for name in ('key', 'value'):
      self.CreateChild(name, projection.Copy().Set(num_heads=self._key_heads))

  def _Project(self, theta: NestedMap, **inputs: tf.Tensor) -> NestedMap:
    """Projects those of `query`, `key` and `value` that are given to `[B, ·, N, H]`."""
    return NestedMap(
      {k: self.children[k].FProp(theta[k], x) for k, x in inputs.items()}
    )

  def FProp(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    key_vec: tf.Tensor,
    value_vec: tf.Tensor,
    paddings: tf.Tensor | None,
    segment_mask: tf.Tensor | None = None,
    per_step_padding: tf.Tensor | None = None,
  ) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the output `[B, T, D]` and the probabilities `[B, N, T, S]`.

    `paddings` is `[B, S]`, `segment_mask` `[B, 1, T, S]` and `per_step_padding`
    `[B or 1, T, S]`.
    """
    if self.params.packed_input and segment_mask is None:
      raise ValueError('packed_input is set, but no segment mask was given.')
    x = self._Project(theta, query=query_vec, key=key_vec, value=value_vec)
    key, value = _HeadsFirst(self._Rotate(theta, x.key)), _HeadsFirst(x.value)
    query = self._Rotate(theta, x.query)
    return self._Attend(
      theta, query, key, value, paddings, segment_mask, per_step_padding
    )

  def InitStates(
    self, theta: NestedMap, target_batch_size: Any, target_max_length: Any
  ) -> NestedMap:
    """Returns an empty cache. Every tensor of a cache has the batch axis first."""
    p = self.params
    shape = [target_batch_size, self._key_heads, target_max_length, self.dim_per_head]
    (zeros,) = ops.Operands('matmul', tf.zeros(shape, p.fprop_dtype or p.dtype))
    return NestedMap(key=zeros, value=zeros)

  def ExtendStep(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    cached_states: NestedMap,
    paddings: tf.Tensor | None,
    segment_mask: tf.Tensor | None,
    per_step_padding: tf.Tensor | None,
    time_step: Any,
  ) -> tuple[tf.Tensor, NestedMap]:
    """Causal self-attention for one step `[B, 1, D]`; returns it and the new cache."""
    x = self._Project(theta, query=query_vec, key=query_vec, value=query_vec)
    position = tf.reshape(time_step, [1, 1])
    steps = tf.range(core.GetShape(cached_states.key)[2])
    now = tf.equal(steps, time_step)[:, None]
    cache = cached_states.copy()
    for name, new in ('key', self._Rotate(theta, x.key, position)), ('value', x.value):
      cache[name] = tf.where(
        now, tf.cast(_HeadsFirst(new), cache[name].dtype), cache[name]
      )
    hidden = (steps > time_step)[None, None]
    if per_step_padding is not None:
      hidden |= tf.cast(per_step_padding, tf.bool)
    query = self._Rotate(theta, x.query, position)
    out, _ = self._Attend(
      theta,
      query,
      cache.key,
      cache.value,
      paddings,
      segment_mask,
      hidden,
      time_step=time_step,
    )
    return out, cache

  def ProjectSource(self, theta: NestedMap, source_vecs: tf.Tensor) -> NestedMap:
    """Computes once the keys and values that `AttendToSource` reads at every step."""
    x = self._Project(theta, key=source_vecs, value=source_vecs)
    return NestedMap(key=self._Rotate(theta, x.key), value=x.value).Transform(
      _HeadsFirst
    )

  def AttendToSource(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    source: NestedMap,
    paddings: tf.Tensor | None,
    time_step: Any,
  ) -> tf.Tensor:
    """Cross-attention for one step `[B·K, 1, D]`, with K hypotheses for each source."""
    rows, _, width = core.GetShape(query_vec)
    grouped = tf.reshape(query_vec, [core.GetShape(source.key)[0], -1, width])
    query = self._Project(theta, query=grouped).query
    query = self._Rotate(theta, query, tf.reshape(time_step, [1, 1]))
    out, _ = self._Attend(
      theta, query, source.key, source.value, paddings, None, None, time_step=time_step
    )
    return tf.reshape(out, [rows, 1, out.shape[-1]])

  def _Rotate(self, theta: NestedMap, x: tf.Tensor, position: Any = None) -> tf.Tensor:
    return self.rope.FProp(theta.rope, x, position) if self.params.rope_tpl else x

  def _Attend(
    self,
    theta: NestedMap,
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    *mask_inputs: tf.Tensor | None,
    time_step: Any = None,
  ) -> tuple[tf.Tensor, tf.Tensor]:
    """`query` is `[B, T, N, H]`; `key` and `value` are `[B, N or 1, S, H]`."""
    p = self.params
    if 'per_dim_scale' in self.children:
      query = self.per_dim_scale.FProp(theta.per_dim_scale, query)
    elif p.enable_query_scale:
      query *= self.dim_per_head**-0.5
    (logits,) = ops.Operands('softmax', ops.MatMul(_HeadsFirst(query), key, True))
    if p.rel_bias_tpl:
      queries, keys = (tf.range(n) for n in core.GetShape(logits)[2:])
      queries = queries if time_step is None else tf.reshape(time_step, [1])
      logits += tf.cast(
        self.rel_bias.FProp(theta.rel_bias, queries, keys), logits.dtype
      )
    if p.atten_logit_cap:
      logits = p.atten_logit_cap * tf.tanh(logits / p.atten_logit_cap)
    probs = tf.nn.softmax(masks.Hide(logits, *mask_inputs))
    kept = tf.cast(self.atten_dropout.FProp(theta.atten_dropout, probs), value.dtype)
    mixed = ops.Named('attention_context', ops.MatMul(kept, value))
    return self.post.FProp(theta.post, _HeadsFirst(mixed)), probs


def _HeadsFirst(x: tf.Tensor) -> tf.Tensor:
  """Swaps the time and head axes."""
  return tf.transpose(x, [0, 2, 1, 3])
