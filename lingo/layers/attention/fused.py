"""Attention with one product for queries, keys and values."""

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops
from lingo.layers.attention.multi_headed import MultiHeadedAttention

_PARTS = ('query', 'key', 'value')


class FusedAttention(MultiHeadedAttention):
  """Holds `qkv_w [D, 3, N, H]`, and with `use_bias` also `qkv_b [3, N, H]`.

  Parts that read the same tensor share a product: all three in self-attention, keys and
  values in cross-attention.
  """

  MIXES_DTYPES = True

  def _CreateInputProjections(self, projection: config.InstantiableParams) -> None:
    """It has weights in their place."""
    p = self.params
    if self._key_heads < p.num_heads:
      raise errors.ConfigError(
        'FusedAttention needs a key for each head, not multi_query or num_kv_heads.'
      )
    if p.use_bias and set(p.unbiased) & set(_PARTS):
      raise errors.ConfigError(
        'FusedAttention has one bias for queries, keys and values, so `unbiased` can '
        "list only 'post'."
      )

  def _CreateLayerVariables(self) -> None:
    super()._CreateLayerVariables()
    p = self.params
    shape = [p.input_dim, len(_PARTS), p.num_heads, self.dim_per_head]
    axes = (None, None, 'heads', None)
    self.CreateVariable(
      'qkv_w', core.WeightParams(shape, p.params_init, p.dtype, axes=axes)
    )
    if p.use_bias:
      zero = core.WeightInit.Constant(0.0)
      self.CreateVariable(
        'qkv_b', core.WeightParams(shape[1:], zero, p.dtype, axes=axes[1:])
      )

  def WeightsFrom(self, old: NestedMap) -> dict[str, tf.Tensor]:
    """For `Replace`: joins the projections of a `MultiHeadedAttention`."""
    if 'query' not in old:
      return {}
    joined = {'qkv_w': tf.stack([old[part].w for part in _PARTS], 1)}
    if self.params.use_bias and 'b' in old.query:
      joined['qkv_b'] = tf.stack([old[part].b for part in _PARTS])
    return joined

  def _Project(self, theta: NestedMap, **inputs: tf.Tensor) -> NestedMap:
    p, out = self.params, NestedMap()
    for start, name in enumerate(_PARTS):
      if name in out or name not in inputs:
        continue
      x, stop = inputs[name], start + 1
      while stop < len(_PARTS) and inputs.get(_PARTS[stop]) is x:
        stop += 1
      y = ops.MatMul(x, tf.reshape(theta.qkv_w[:, start:stop], [p.input_dim, -1]))
      heads = [stop - start, p.num_heads, self.dim_per_head]
      y = tf.reshape(y, [*core.GetShape(x, 2), *heads])
      if p.use_bias:
        y = ops.Add(y, theta.qkv_b[start:stop])
      out.update(zip(_PARTS[start:stop], tf.unstack(y, axis=2), strict=True))
    return out
