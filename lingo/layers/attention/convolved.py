"""Self-attention behind a causal depthwise convolution."""

from typing import Any

import tensorflow as tf

from lingo import config, core
from lingo.core import NestedMap, ops
from lingo.layers.attention.multi_headed import MultiHeadedAttention


class ConvolvedAttention(MultiHeadedAttention):
  """Mixes each feature with its last few values, within its segment, then attends.

  The filter `conv_w [kernel_size, D]` has the newest step first, and starts as the identity.
  """

  MIXES_DTYPES = True
  FRESH_WEIGHTS = ('conv_w',)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('kernel_size', 3, 'How many steps the filter sees.')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    identity = core.WeightInit.Constant([[float(i == 0)] for i in range(p.kernel_size)])
    shape = [p.kernel_size, p.input_dim]
    self.CreateVariable(
      'conv_w', core.WeightParams(shape, identity, p.dtype, [core.TABLE])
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
    steps = tf.range(core.GetShape(query_vec)[1])

    def Convolved(x: tf.Tensor) -> tf.Tensor:
      x, w = ops.Operands('conv', x, theta.conv_w)
      total = x * w[0]
      for age in range(1, self.params.kernel_size):
        earlier = tf.pad(x, [[0, 0], [age, 0], [0, 0]])[:, :-age]
        if segment_mask is not None:
          apart = (segment_mask[:, 0] < 0) & tf.equal(steps[:, None] - age, steps)
          earlier = core.ApplyPadding(tf.reduce_any(apart, -1, keepdims=True), earlier)
        total += earlier * w[age]
      return total

    inputs = query_vec, key_vec, value_vec
    done = {key: Convolved(x) for key, x in {id(x): x for x in inputs}.items()}
    query, key, value = (done[id(x)] for x in inputs)
    return super().FProp(
      theta, query, key, value, paddings, segment_mask, per_step_padding
    )

  def InitStates(
    self, theta: NestedMap, target_batch_size: Any, target_max_length: Any
  ) -> NestedMap:
    p, cache = (
      self.params,
      super().InitStates(theta, target_batch_size, target_max_length),
    )
    cache.recent = tf.zeros(
      [target_batch_size, p.kernel_size, p.input_dim], cache.key.dtype
    )
    return cache

  def ExtendStep(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    cached_states: NestedMap,
    *args: Any,
    **kwargs: Any,
  ) -> tuple[tf.Tensor, NestedMap]:
    cache = cached_states.copy()
    size, length = self.params.kernel_size, core.GetShape(query_vec)[1]
    new = tf.cast(query_vec, cache.recent.dtype)
    steps = tf.concat([cache.recent[:, ::-1], new], 1)
    cache.recent = tf.reshape(steps[:, ::-1][:, :size], core.GetShape(cache.recent))
    steps, w = ops.Operands('conv', steps, theta.conv_w)
    x = tf.add_n([steps[:, size - age :][:, :length] * w[age] for age in range(size)])
    x = tf.reshape(x, core.GetShape(query_vec))
    return super().ExtendStep(theta, x, cache, *args, **kwargs)
