"""Token embeddings."""

import tensorflow as tf

from lingo import config, core
from lingo.core import ops


def LookUp(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
  """Returns `table[ids]`.

  An id out of range is an error. XLA cannot raise and would use the nearest row, so
  there the result is NaN, which stops a run and has the step replayed without XLA.
  """
  ids = tf.cast(ids, tf.int32)
  table = tf.convert_to_tensor(table)
  (rows,) = ops.Operands('lookup', tf.gather(table, ids))
  valid = (ids >= 0) & (ids < table.shape[0])
  return tf.where(valid[..., None], rows, tf.constant(float('nan'), rows.dtype))


class SimpleEmbeddingLayer(core.BaseLayer):
  """A table with a row for each id."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('vocab_size', 0, 'The number of ids.')
    p.Define('embedding_dim', 0, 'The width of a row.')
    p.Define('scale_sqrt_depth', False, 'Whether to multiply by sqrt(embedding_dim).')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    shape, axes = [p.vocab_size, p.embedding_dim], ('vocab', None)
    self.CreateVariable(
      'wm', core.WeightParams(shape, p.params_init, p.dtype, [core.TABLE], axes=axes)
    )

  def EmbLookup(self, theta: core.NestedMap, ids: tf.Tensor) -> tf.Tensor:
    """Returns `[..., embedding_dim]` for ids of any shape."""
    p = self.params
    rows = self._Rows(theta, ids)
    return rows * p.embedding_dim**0.5 if p.scale_sqrt_depth else rows

  def EmbLookupDefaultTheta(self, ids: tf.Tensor) -> tf.Tensor:
    return self.EmbLookup(self.theta, ids)

  def FProp(self, theta: core.NestedMap, ids: tf.Tensor) -> tf.Tensor:
    return self.EmbLookup(theta, ids)

  def _Rows(self, theta: core.NestedMap, ids: tf.Tensor) -> tf.Tensor:
    return LookUp(theta.wm, ids)
