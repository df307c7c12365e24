"""Multi-headed dot-product attention, with a key-value cache for decoding."""

from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops
from lingo.layers.attention import blockwise, heads, masks
from lingo.layers.dropout import DropoutLayer

_PROJECTIONS = ('query', 'key', 'value', 'post')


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
    p.Define(
      'num_kv_heads', 0, 'K: groups of N / K heads share a key and a value. Default: N.'
    )
    p.Define('unbiased', [], "Which of 'query', 'key', 'value', 'post' have no bias.")
    p.Define('qk_norm_tpl', None, "A norm of each head's query and key, before `rope`.")
    p.Define(
      'window', 0, 'If set, a query sees only keys fewer than so many steps away.'
    )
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
    self._key_heads = p.num_kv_heads or (1 if p.multi_query else p.num_heads)
    self._CheckFields()
    projection = heads.MultiHeadedProjectionLayer.Params().Set(
      input_dim=p.input_dim,
      num_heads=p.num_heads,
      dim_per_head=self.dim_per_head,
      use_bias=p.use_bias,
    )
    self._CreateInputProjections(projection)
    for name in ('query_norm', 'key_norm') if p.qk_norm_tpl else ():
      self.CreateChild(name, p.qk_norm_tpl.Copy().Set(input_dim=self.dim_per_head))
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
    self._CreateProjection('post', projection)

  def _CheckFields(self) -> None:
    p = self.params
    if self._key_heads < 1 or p.num_heads % self._key_heads:
      raise errors.ConfigError(
        f'num_kv_heads, {p.num_kv_heads}, must divide the {p.num_heads} heads.'
      )
    if p.multi_query and self._key_heads > 1:
      raise errors.ConfigError('multi_query means num_kv_heads=1. Set one of the two.')
    if p.window < 0:
      raise errors.ConfigError(f'window cannot be negative; got {p.window}.')
    for name in set(p.unbiased) - set(_PROJECTIONS):
      raise errors.ConfigError(
        f'unbiased: there is no projection {name!r}.{errors.Suggest(name, _PROJECTIONS)}'
      )

  def _CreateProjection(self, name: str, projection: config.InstantiableParams) -> None:
    is_unbiased = name in self.params.unbiased
    self.CreateChild(
      name, projection.Copy().Set(use_bias=False) if is_unbiased else projection
    )

  def _CreateInputProjections(self, projection: config.InstantiableParams) -> None:
    self._CreateProjection('query', projection)
    for name in ('key', 'value'):
      self._CreateProjection(name, projection.Copy().Set(num_heads=self._key_heads))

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
    key, value = _HeadsFirst(self._Placed(theta, x, 'key')), _HeadsFirst(x.value)
    query = self._Placed(theta, x, 'query')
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
    """Causal self-attention for the next steps `[B, T, D]`; returns them and the cache.

    `time_step` is the place of the first: one for all rows, or `[B]`. Only those T places
    of the cache are written. Whatever lies beyond a query's own place is hidden from it,
    so prompts of unequal length can be read at once, padded at their ends.
    """
    x = self._Project(theta, query=query_vec, key=query_vec, value=query_vec)
    positions = masks.Positions(time_step, core.GetShape(query_vec)[1])
    cache = cached_states.copy()
    cache.key = _Written(cache.key, self._Placed(theta, x, 'key', positions), positions)
    cache.value = _Written(cache.value, x.value, positions)
    hidden = tf.range(core.GetShape(cache.key)[2]) > positions[..., None]
    if per_step_padding is not None:
      hidden |= tf.cast(per_step_padding, tf.bool)
    out, _ = self._Attend(
      theta,
      self._Placed(theta, x, 'query', positions),
      cache.key,
      cache.value,
      paddings,
      segment_mask,
      hidden,
      positions=positions,
    )
    return out, cache

  def ProjectSource(self, theta: NestedMap, source_vecs: tf.Tensor) -> NestedMap:
    """Computes once the keys and values that `AttendToSource` reads at every step."""
    x = self._Project(theta, key=source_vecs, value=source_vecs)
    return NestedMap(key=self._Placed(theta, x, 'key'), value=x.value).Transform(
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
    """Cross-attention for steps `[B·R, T, D]`, with R hypotheses for each source."""
    rows, length, width = core.GetShape(query_vec)
    sources = core.GetShape(source.key)[0]
    x = self._Project(theta, query=tf.reshape(query_vec, [sources, -1, width]))
    positions = tf.broadcast_to(masks.Positions(time_step, length), [rows, length])
    positions = tf.reshape(positions, [sources, -1])
    query = self._Placed(theta, x, 'query', positions)
    out, _ = self._Attend(
      theta, query, source.key, source.value, paddings, None, None, positions=positions
    )
    return tf.reshape(out, [rows, length, out.shape[-1]])

  def _Placed(
    self, theta: NestedMap, projected: NestedMap, name: str, positions: Any = None
  ) -> tf.Tensor:
    """Returns the `query` or the `key`, normalised and rotated."""
    x, norm = projected[name], f'{name}_norm'
    if self.params.qk_norm_tpl:
      x = self.children[norm].FProp(theta[norm], x)
    return self.rope.FProp(theta.rope, x, positions) if self.params.rope_tpl else x

  def _Attend(
    self,
    theta: NestedMap,
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    *mask_inputs: tf.Tensor | None,
    positions: tf.Tensor | None = None,
  ) -> tuple[tf.Tensor, tf.Tensor]:
    """`query` is `[B, T, N, H]`, at `positions` `[B or 1, T]` or else from 0.

    `key` and `value` are `[B, K, S, H]`.
    """
    p = self.params
    if 'per_dim_scale' in self.children:
      query = self.per_dim_scale.FProp(theta.per_dim_scale, query)
    elif p.enable_query_scale:
      query *= self.dim_per_head**-0.5
    queries = (
      tf.range(core.GetShape(query)[1])[None] if positions is None else positions
    )
    probs = self._Probs(theta, query, queries, key, *mask_inputs)
    if blockwise.IsLong(query, key):  # `probs` then costs only a caller that reads it.

      def Mix(
        theta: NestedMap, query: Any, queries: Any, key: Any, value: Any, *rest: Any
      ) -> Any:
        return self._Mixed(theta, self._Probs(theta, query, queries, key, *rest), value)

      read = NestedMap(
        {k: theta[k] for k in ('rel_bias', 'atten_dropout') if k in theta}
      )
      mixed = blockwise.InBlocks(Mix, read, query, queries, key, value, mask_inputs)
    else:
      mixed = self._Mixed(theta, probs, value)
    return self.post.FProp(theta.post, _HeadsFirst(mixed)), probs

  def _Probs(
    self,
    theta: NestedMap,
    query: tf.Tensor,
    queries: tf.Tensor,
    key: tf.Tensor,
    *mask_inputs: tf.Tensor | None,
  ) -> tf.Tensor:
    p = self.params
    (logits,) = ops.Operands('softmax', _ByGroup(_HeadsFirst(query), key, True))
    keys = tf.range(core.GetShape(logits)[3])
    if p.rel_bias_tpl:
      logits += tf.cast(
        self.rel_bias.FProp(theta.rel_bias, queries, keys), logits.dtype
      )
    if p.atten_logit_cap:
      logits = p.atten_logit_cap * tf.tanh(logits / p.atten_logit_cap)
    if p.window:
      is_far = tf.abs(queries[..., None] - keys) >= p.window
      logits = masks.Hide(logits, None, None, is_far)
    return tf.nn.softmax(masks.Hide(logits, *mask_inputs))

  def _Mixed(self, theta: NestedMap, probs: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    kept = tf.cast(self.atten_dropout.FProp(theta.atten_dropout, probs), value.dtype)
    return ops.Named('attention_context', _ByGroup(kept, value, False))


def _HeadsFirst(x: tf.Tensor) -> tf.Tensor:
  """Swaps the time and head axes."""
  return tf.transpose(x, [0, 2, 1, 3])


def _ByGroup(x: tf.Tensor, shared: tf.Tensor, transpose: bool) -> tf.Tensor:
  """Multiplies `[B, N, T, ·]` by `[B, K, ·, ·]`, with no copy of that for each head."""
  (batch, num_heads, length, width), groups = core.GetShape(x), shared.shape[1]
  if groups == num_heads:
    return ops.MatMul(x, shared, transpose)
  x = tf.reshape(x, [batch, groups, num_heads // groups * length, width])
  y = ops.MatMul(x, shared, transpose)
  return tf.reshape(y, [batch, num_heads, length, core.GetShape(y)[3]])


def _Written(cache: tf.Tensor, new: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
  """Puts `[B, T, K, H]` into `[B, K, S, H]`. XLA does that in place."""
  batch, length, groups = core.GetShape(new, 3)
  axes = tf.range(batch)[:, None, None], tf.range(groups), positions[..., None]
  places = tf.stack([tf.broadcast_to(x, [batch, length, groups]) for x in axes], -1)
  return tf.tensor_scatter_nd_update(cache, places, tf.cast(new, cache.dtype))
