"""A learned bias on attention logits, by the distance from query to key."""

import re

import numpy as np
import tensorflow as tf

from lingo import config, core, errors


def Buckets(num_buckets: int, max_distance: int, bidirectional: bool) -> np.ndarray:
  """The bucket of each query less key, from `-max_distance` to `max_distance`."""
  count = num_buckets // (1 + bidirectional)
  exact = count // 2
  if not 0 < exact < max_distance:
    raise errors.ConfigError(
      f'{num_buckets} buckets are too few, or too many for max_distance {max_distance}.'
    )
  offsets = np.arange(-max_distance, max_distance + 1)
  distance = np.abs(offsets) if bidirectional else np.maximum(offsets, 0)
  growth = np.log(np.maximum(distance, exact) / exact) / np.log(max_distance / exact)
  far = np.minimum(exact + (growth * (count - exact) + 1e-9).astype(int), count - 1)
  later = count * (offsets < 0) * bidirectional
  return (np.where(distance < exact, distance, far) + later).astype(np.int32)


class RelativeBiasLayer(core.BaseLayer):
  """T5's buckets: half are single distances, and the rest widen geometrically."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('num_heads', 0, 'How many attention heads there are.')
    p.Define('num_buckets', 32, 'How many biases a head has.')
    p.Define('max_distance', 128, 'Greater distances share the last bucket.')
    p.Define('bidirectional', False, 'Whether later keys have half of the buckets.')
    p.Define('shared', False, "Whether every layer of a stack uses the first one's.")
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self._buckets = Buckets(p.num_buckets, p.max_distance, p.bidirectional)

  def _CreateLayerVariables(self) -> None:
    p = self.params
    first = re.sub(r'\[\d+\](?!.*\[)', '[0]', self.path)
    if p.shared and first != self.path:
      self.AliasVariable('w', f'{first}.w')
      return
    shape, axes = [p.num_heads, p.num_buckets], ('heads', None)
    self.CreateVariable(
      'w', core.WeightParams(shape, p.params_init, p.dtype, [core.TABLE], axes=axes)
    )

  def FProp(
    self, theta: core.NestedMap, queries: tf.Tensor, keys: tf.Tensor
  ) -> tf.Tensor:
    """Returns `[..., N, T, S]` for the positions `[..., T]` and `[S]`."""
    p = self.params
    offsets = tf.clip_by_value(
      queries[..., None] - keys, -p.max_distance, p.max_distance
    )
    buckets = tf.gather(self._buckets, offsets + p.max_distance)
    chosen = tf.one_hot(buckets, p.num_buckets, dtype=theta.w.dtype)
    rows = 'b' * (chosen.shape.rank - 3)
    return tf.einsum(f'nk,{rows}tsk->{rows}nts', theta.w, chosen)
