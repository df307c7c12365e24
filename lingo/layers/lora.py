"""Projections with a low-rank adapter: `w + alpha / rank · lora_a · lora_b`."""

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops
from lingo.layers.attention.heads import MultiHeadedProjectionLayer
from lingo.layers.projection import ProjectionLayer


class Adapted(core.BaseLayer):
  """`lora_b` starts at zero, so a new adapter changes no output."""

  MIXES_DTYPES = True
  FRESH_WEIGHTS = ('lora_a', 'lora_b')

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('rank', 8, 'The inner width of the adapter.')
    p.Define('alpha', 16.0, 'The adapter is scaled by alpha / rank.')
    return p

  def _CreateAdapter(self, inputs: int, outputs: int) -> None:
    p = self.params
    if not isinstance(p.rank, int) or p.rank < 1:
      raise errors.ConfigError(f'A LoRA rank must be at least 1; got {p.rank!r}.')
    for name, shape, init in (
      ('lora_a', [inputs, p.rank], core.WeightInit.UniformSqrtDim()),
      ('lora_b', [p.rank, outputs], core.WeightInit.Constant(0.0)),
    ):
      self.CreateVariable(name, core.WeightParams(shape, init, p.dtype))

  def _Adapter(self, theta: NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    p = self.params
    return ops.MatMul(
      ops.MatMul(inputs, theta.lora_a) * (p.alpha / p.rank), theta.lora_b
    )

  def MergedWeight(self, values: NestedMap) -> tf.Tensor:
    """Given this layer's theta, returns the `w` of an equal layer with no adapter."""
    p = self.params
    w, a, b = (tf.cast(values[key], tf.float32) for key in ('w', *self.FRESH_WEIGHTS))
    change = tf.matmul(a, b) * (p.alpha / p.rank)
    if 'is_output_projection' in p and p.is_output_projection:
      change = tf.transpose(change)
    return w + tf.reshape(change, w.shape)


def Adapters(layer: core.BaseLayer) -> list[core.Weight]:
  """A layer's own `lora_a` and `lora_b`, if it has them."""
  keys = Adapted.FRESH_WEIGHTS if isinstance(layer, Adapted) else ()
  return [layer.OwnWeights()[key] for key in keys]


class LoraProjectionLayer(Adapted, ProjectionLayer):
  """A `ProjectionLayer` with an adapter."""

  MIXES_DTYPES = True

  def _CreateLayerVariables(self) -> None:
    super()._CreateLayerVariables()
    self._CreateAdapter(self.params.input_dim, self.params.output_dim)

  def _Product(self, theta: NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    return ops.Add(super()._Product(theta, inputs), self._Adapter(theta, inputs))


class LoraMultiHeadedProjectionLayer(Adapted, MultiHeadedProjectionLayer):
  """A `MultiHeadedProjectionLayer` with one adapter for all heads."""

  MIXES_DTYPES = True

  def _CreateLayerVariables(self) -> None:
    super()._CreateLayerVariables()
    p = self.params
    widths = [p.input_dim, p.num_heads * p.dim_per_head]
    self._CreateAdapter(*(reversed(widths) if p.is_output_projection else widths))

  def _Product(self, theta: NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    return ops.Add(super()._Product(theta, inputs), self._Adapter(theta, inputs))
