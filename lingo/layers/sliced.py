"""Replacements that work on slices of their rows in turn, to cut peak memory.

Each has the weights of the layer that it replaces, under the same keys.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, replay
from lingo.layers.embedding import SimpleEmbeddingLayer
from lingo.layers.projection import ProjectionLayer
from lingo.layers.softmax import SimpleFullSoftmax

_UNWEIGHTED = -1


class _Sliced(core.BaseLayer):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('serialization_factor', 4, 'Into how many slices the rows are split.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    factor = params.serialization_factor
    if not isinstance(factor, int) or factor < 1:
      raise errors.ConfigError(
        f'serialization_factor must be a whole number, at least 1; got {factor!r}.'
      )

  def _InSlices(self, fn: Callable[..., Any], weights: Any, *rows: tf.Tensor) -> Any:
    return replay.InSlices(fn, weights, rows, self.params.serialization_factor)

  def _MapVectors(self, fn: Callable[..., Any], weights: Any, x: Any) -> tf.Tensor:
    *leading, width = core.GetShape(x)
    out = self._InSlices(fn, weights, tf.reshape(x, [-1, width]))
    return tf.reshape(out, [*leading, out.shape[-1]])


class SlicedProjectionLayer(_Sliced, ProjectionLayer):
  """A dense layer that never holds all its pre-activations, unless it has batch norm."""

  MIXES_DTYPES = True

  def FProp(
    self, theta: NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None = None
  ) -> tf.Tensor:
    if self.params.batch_norm:
      return ProjectionLayer.FProp(self, theta, inputs, paddings)
    x = self._MapVectors(
      lambda *args: ProjectionLayer.FProp(self, *args), theta, inputs
    )
    return x if paddings is None else core.ApplyPadding(paddings, x)

  def _Product(self, theta: NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    if self.params.batch_norm:  # Its statistics need every row, so only this is sliced.
      return self._MapVectors(super()._Product, theta.GetSlice(['w']), inputs)
    return super()._Product(theta, inputs)


class SlicedEmbeddingLayer(_Sliced, SimpleEmbeddingLayer):
  """An embedding that looks up, and sums its gradient, a slice of the ids at a time."""

  MIXES_DTYPES = True

  def _Rows(self, theta: NestedMap, ids: tf.Tensor) -> tf.Tensor:
    rows = self._InSlices(super()._Rows, theta, tf.reshape(ids, [-1]))
    return tf.reshape(rows, [*core.GetShape(ids), self.params.embedding_dim])


class SlicedSoftmax(_Sliced, SimpleFullSoftmax):
  """An output head, tied or not, whose loss never holds all logits.

  So `FProp` returns no `logits` and no `log_probs`. `Logits` still gives them.
  """

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'skip_unweighted',
      False,
      'Whether rows whose id has no weight are left out, which saves their work. Their '
      '`per_example_xent` and `per_example_argmax` are then 0.',
    )
    return p

  def FProp(
    self,
    theta: NestedMap,
    inputs: tf.Tensor,
    class_weights: tf.Tensor,
    class_ids: tf.Tensor | None = None,
    class_probabilities: tf.Tensor | None = None,
  ) -> NestedMap:
    if self.params.skip_unweighted and class_ids is not None:
      has_weight = tf.not_equal(tf.reshape(class_weights, core.GetShape(class_ids)), 0)
      class_ids = tf.where(has_weight, tf.cast(class_ids, tf.int32), _UNWEIGHTED)
    return super().FProp(theta, inputs, class_weights, class_ids, class_probabilities)

  def _Score(self, theta: NestedMap, inputs: tf.Tensor, labels: tf.Tensor) -> NestedMap:
    def Score(*args: Any) -> NestedMap:
      out = SimpleFullSoftmax._Score(self, *args)
      return out.GetSlice(['per_example_argmax', 'per_example_xent'])

    if not (self.params.skip_unweighted and labels.shape.rank == 1):
      return self._InSlices(Score, theta, inputs, labels)
    is_used = tf.not_equal(labels, _UNWEIGHTED)
    flags = tf.cast(is_used, tf.int32)
    used = tf.reduce_sum(flags)
    places = tf.where(is_used, tf.cumsum(flags), used + tf.cumsum(1 - flags)) - 1
    rows = [_Moved(x, places) for x in (inputs, tf.maximum(labels, 0))]
    out = replay.InSlices(Score, theta, rows, self.params.serialization_factor, used)
    return out.Transform(
      lambda x: tf.where(is_used, tf.gather(x, places), tf.zeros([], x.dtype))
    )


def _Moved(x: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
  return tf.ensure_shape(tf.scatter_nd(places[:, None], x, tf.shape(x)), x.shape)
