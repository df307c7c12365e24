"""`lingvo.core.attention`. Sources are `[S, B, D]`, and queries `[K·B, D]`.

Row `k·B + b` of the queries attends to source `b`, where k counts steps or hypotheses.
The maths runs batch-major, on `[B, K, ·]`.
"""

from typing import Any

import tensorflow as tf

from lingo import config, core, errors, layers
from lingo.compat import _adapting, _refusals, py_utils, quant_utils
from lingo.core import NestedMap, WeightInit, ops
from lingo.layers.attention import masks

__all__ = [
  'AdditiveAttention',
  'BaseAttentionLayer',
  'DotProductAttention',
  'MultiHeadedAttention',
]
__getattr__ = _refusals.ForModule(__name__, __all__)

# The context `[K·B, C]`, the probabilities `[K·B, S]`, and the new state.
Attended = tuple[tf.Tensor, tf.Tensor, Any]


class BaseAttentionLayer(quant_utils.QuantizableLayer):
  """Subclasses define `PackSource` and `ComputeContextVectorWithSource`."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('atten_dropout_prob', 0.0, 'The dropout rate of the probabilities.')
    p.Define('atten_dropout_deterministic', False, 'It always is.')
    p.Define('packed_input', False, 'Whether a query sees only its own segment.')
    return p

  def InitForSourcePacked(self, theta: NestedMap, *args: Any, **kwargs: Any) -> Any:
    """`PackSource`, whose result `ComputeContextVector` then uses."""
    self._packed_src = self.PackSource(theta, *args, **kwargs)
    return self._packed_src

  def ComputeContextVector(
    self, theta: NestedMap, *args: Any, **kwargs: Any
  ) -> Attended:
    return self.ComputeContextVectorWithSource(theta, self._packed_src, *args, **kwargs)

  def GetInitializationSourceState(self) -> NestedMap:
    return self._packed_src

  def SetInitializationSourceState(self, new_init_state: NestedMap) -> None:
    self._packed_src = new_init_state.DeepCopy()


class _Sized(BaseAttentionLayer):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('source_dim', 0, 'The width of the sources.')
    p.Define('query_dim', 0, 'The width of the queries.')
    p.Define('hidden_dim', 0, 'The width at which they meet.')
    return p

  def ZeroAttentionState(self, source_length: Any, decoder_batch_size: Any) -> Any:
    return tf.zeros([decoder_batch_size, 1], py_utils.FPropDtype(self.params))


class _OneHead(_Sized):
  """Subclasses score batch-major queries against keys."""

  MIXES_DTYPES = True

  def _Keys(self, theta: NestedMap, sources: tf.Tensor) -> tf.Tensor:
    return sources

  def _Logits(self, theta: NestedMap, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    raise NotImplementedError

  def PackSource(
    self,
    theta: NestedMap,
    source_vecs: tf.Tensor,
    source_contexts: tf.Tensor,
    source_padding: tf.Tensor,
    source_segment_id: tf.Tensor | None = None,
  ) -> NestedMap:
    if self.params.packed_input and source_segment_id is None:
      raise ValueError('packed_input is set, but no source_segment_id was given.')
    segments = source_padding if source_segment_id is None else source_segment_id
    return NestedMap(
      source_vecs=self._Keys(theta, _Swapped(source_vecs)),
      source_contexts=_Swapped(source_contexts),
      source_padding=tf.transpose(source_padding),
      source_segment_id=tf.transpose(segments),
    )

  def ComputeContextVectorWithSource(
    self,
    theta: NestedMap,
    packed_src: NestedMap,
    query_vec: tf.Tensor,
    attention_state: Any = None,
    per_step_source_padding: tf.Tensor | None = None,
    query_segment_id: tf.Tensor | None = None,
  ) -> Attended:
    p = self.params
    batch, length = core.GetShape(packed_src.source_padding, 2)

    def BySource(x: tf.Tensor, width: Any) -> tf.Tensor:
      return _Swapped(tf.reshape(x, [-1, batch, width]))

    def ByQuery(x: tf.Tensor) -> tf.Tensor:
      return tf.reshape(_Swapped(x), [-1, core.GetShape(x, 3)[2]])

    logits = self._Logits(
      theta, BySource(query_vec, p.query_dim), packed_src.source_vecs
    )
    (logits,) = ops.Operands('softmax', logits)
    hidden = packed_src.source_padding[:, None] > 0
    if per_step_source_padding is not None:
      hidden |= BySource(per_step_source_padding, length) > 0
    if p.packed_input:
      segments = packed_src.source_segment_id[:, None]
      own = tf.cast(BySource(query_segment_id, 1), segments.dtype)
      hidden |= tf.not_equal(own, segments)
    probs = tf.nn.softmax(tf.where(hidden, masks.HiddenLogit(logits.dtype), logits))
    if p.atten_dropout_prob and not self.do_eval:
      keep = 1 - p.atten_dropout_prob
      probs = tf.where(core.KeepMask(core.GetShape(probs), keep), probs / keep, 0)
    values = packed_src.source_contexts
    mixed = ops.MatMul(tf.cast(probs, values.dtype), values)
    return ByQuery(mixed), ByQuery(probs), attention_state


class AdditiveAttention(_OneHead):
  """Scores by `v·tanh(source·W + query·U)` (Bahdanau et al., 2015)."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Set(params_init=WeightInit.GaussianSqrtDim())
    _adapting.DefineUnneeded(p, {'same_batch_size': False})
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    shapes = {'source': [p.source_dim], 'query': [p.query_dim], 'hidden': []}
    for name, rows in shapes.items():
      weight = core.WeightParams([*rows, p.hidden_dim], p.params_init, p.dtype)
      self.CreateVariable(f'{name}_var', weight)

  def _Keys(self, theta: NestedMap, sources: tf.Tensor) -> tf.Tensor:
    return ops.MatMul(sources, theta.source_var)

  def _Logits(self, theta: NestedMap, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    summed = ops.Add(ops.MatMul(queries, theta.query_var)[:, :, None], keys[:, None])
    return tf.squeeze(ops.MatMul(tf.tanh(summed), theta.hidden_var[:, None]), 3)


class DotProductAttention(_OneHead):
  """Scores by scaled dot products."""

  MIXES_DTYPES = True
  UNNAMED_CHILDREN = ('scale',)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('use_dim_scale', True, "Whether each feature's scale is learned.")
    p.Define('atten_logit_cap', None, 'If set, tanh bounds the logits to this size.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if not p.source_dim == p.query_dim == p.hidden_dim:
      raise errors.ConfigError('source_dim, query_dim and hidden_dim must be equal.')
    if p.use_dim_scale:
      self.CreateChild('scale', layers.PerDimScaleLayer.Params().Set(dim=p.hidden_dim))

  def _Logits(self, theta: NestedMap, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    p = self.params
    if p.use_dim_scale:
      queries = self.scale.FProp(theta.scale, queries)
    else:
      queries *= p.hidden_dim**-0.5
    logits = ops.MatMul(queries, keys, transpose_b=True)
    return py_utils.MaybeSoftCapLogits(logits, p.atten_logit_cap or 0)


class MultiHeadedAttention(_Sized):
  """Projects, then runs an inner attention with the heads folded into the batch."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Set(params_init=WeightInit.Xavier(1.0))
    p.Define('context_dim', 0, 'The width of the values.')
    p.Define('num_attention_heads', 2, 'How many heads there are.')
    p.Define(
      'inner_atten_params', DotProductAttention.Params(), "Each head's attention."
    )
    p.Define('use_source_vec_as_attention_value', True, 'Whether keys are values too.')
    p.Define('enable_source_proj', True, 'Whether sources are projected.')
    p.Define('enable_query_proj', True, 'Whether queries are projected.')
    p.Define('enable_ctx_pre_proj', False, 'Whether values are projected.')
    p.Define('enable_ctx_post_proj', False, 'Whether the result is projected.')
    p.Define('ctx_post_proj_dim', 0, 'The width of that projection.')
    p.Define('use_bias', True, 'Whether the projections have biases.')
    p.Define('enable_per_dim_scale', True, 'False turns off the inner use_dim_scale.')
    _adapting.DefineRefused(
      p, num_post_proj=1, proj_init='default', attention_head_prob_index=-1
    )
    return p

  @classmethod
  def SetOutputContextDim(cls, p: config.Params, out_dim: int) -> None:
    p.ctx_post_proj_dim = out_dim

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    width, left = divmod(p.hidden_dim, p.num_attention_heads)
    if left or (p.enable_ctx_pre_proj and p.use_source_vec_as_attention_value):
      raise errors.ConfigError(
        'num_attention_heads must divide hidden_dim, and enable_ctx_pre_proj needs '
        'use_source_vec_as_attention_value off.'
      )
    inner = p.inner_atten_params.Copy().Set(
      source_dim=width,
      query_dim=width,
      hidden_dim=width,
      atten_dropout_prob=p.atten_dropout_prob,
      packed_input=p.packed_input,
    )
    if 'use_dim_scale' in inner:
      inner.use_dim_scale &= p.enable_per_dim_scale
    self.CreateChild('atten', inner.Set(name=inner.name or 'inner_att'))

  def _CreateLayerVariables(self) -> None:
    p = self.params
    for name, is_on, shape, axes in (
      ('source', p.enable_source_proj, [p.source_dim, p.hidden_dim], (None, 'heads')),
      ('query', p.enable_query_proj, [p.query_dim, p.hidden_dim], (None, 'heads')),
      ('ctx', p.enable_ctx_pre_proj, [p.context_dim, p.hidden_dim], (None, 'heads')),
      ('ctx_post', p.enable_ctx_post_proj, [p.hidden_dim, p.ctx_post_proj_dim], None),
    ):
      if is_on:
        weight = core.WeightParams(shape, p.params_init, p.dtype, axes=axes)
        self.CreateVariable(f'{name}_proj', weight)
      if is_on and p.use_bias:
        bias = core.WeightParams(shape[1:], WeightInit.Constant(0.0), p.dtype)
        self.CreateVariable(f'{name}_proj_b', bias)

  def _Project(self, theta: NestedMap, name: str, x: tf.Tensor) -> tf.Tensor:
    if f'{name}_proj' not in theta:
      return x
    x = ops.MatMul(x, theta[f'{name}_proj'])
    return ops.Add(x, theta[f'{name}_proj_b']) if self.params.use_bias else x

  def _PerHead(self, x: tf.Tensor | None, axis: int) -> tf.Tensor | None:
    return None if x is None else tf.repeat(x, self.params.num_attention_heads, axis)

  def ProjectSource(
    self, theta: NestedMap, source_vecs: tf.Tensor, source_contexts: tf.Tensor
  ) -> NestedMap:
    key = self._Project(theta, 'source', source_vecs)
    is_same = self.params.use_source_vec_as_attention_value
    value = key if is_same else self._Project(theta, 'ctx', source_contexts)
    return NestedMap(key=key, value=value)

  def PackProjected(
    self,
    theta: NestedMap,
    source: NestedMap,
    padding: tf.Tensor,
    segment_id: tf.Tensor | None = None,
  ) -> NestedMap:
    heads = self.params.num_attention_heads
    length, batch = core.GetShape(padding, 2)
    key, value = (
      tf.reshape(x, [length, batch * heads, core.GetShape(x, 3)[2] // heads])
      for x in (source.key, source.value)
    )
    per_head = (self._PerHead(x, 1) for x in (padding, segment_id))
    return self.atten.InitForSourcePacked(theta.atten, key, value, *per_head)

  def PackSource(
    self,
    theta: NestedMap,
    source_vecs: tf.Tensor,
    source_contexts: tf.Tensor,
    source_padding: tf.Tensor,
    source_segment_id: tf.Tensor | None = None,
  ) -> NestedMap:
    source = self.ProjectSource(theta, source_vecs, source_contexts)
    return self.PackProjected(theta, source, source_padding, source_segment_id)

  def ZeroAttentionState(self, source_length: Any, decoder_batch_size: Any) -> Any:
    rows = decoder_batch_size * self.params.num_attention_heads
    state = self.atten.ZeroAttentionState(source_length, rows)
    return NestedMap(inner=_Reshaped(state, decoder_batch_size))

  def ComputeContextVectorWithSource(
    self,
    theta: NestedMap,
    packed_src: NestedMap,
    query_vec: tf.Tensor,
    attention_state: Any = None,
    per_step_source_padding: tf.Tensor | None = None,
    query_segment_id: tf.Tensor | None = None,
    atten_idx: None = None,
  ) -> Attended:
    p = self.params
    _adapting.Require('attention', 'atten_idx', atten_idx, None)
    heads, rows = p.num_attention_heads, core.GetShape(query_vec, 1)[0]
    queries = self._Project(theta, 'query', query_vec)
    segments = tf.reshape(query_segment_id, [-1]) if p.packed_input else None
    mixed, probs, state = self.atten.ComputeContextVectorWithSource(
      theta.atten,
      packed_src,
      tf.reshape(queries, [-1, p.hidden_dim // heads]),
      attention_state and _Reshaped(attention_state.inner, rows * heads),
      self._PerHead(per_step_source_padding, 0),
      self._PerHead(segments, 0),
    )
    mixed = tf.reshape(mixed, [rows, heads * core.GetShape(mixed, 2)[1]])
    probs = tf.reshape(probs, [rows, heads, core.GetShape(probs, 2)[1]])
    return (
      self._Project(theta, 'ctx_post', ops.Named('attention_context', mixed)),
      tf.reduce_mean(probs, 1),
      attention_state and NestedMap(inner=_Reshaped(state, rows)),
    )


def _Swapped(x: tf.Tensor) -> tf.Tensor:
  return tf.transpose(x, [1, 0, 2])


def _Reshaped(state: Any, rows: Any) -> Any:
  return tf.nest.map_structure(lambda x: tf.reshape(x, [rows, -1]), state)
