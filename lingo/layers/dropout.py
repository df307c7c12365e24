"""Dropout."""

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import ops


class DropoutLayer(core.BaseLayer):
  """Zeroes random elements in training, and divides the rest by `keep_prob`."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('keep_prob', 1.0, 'The share of elements that is kept.')
    p.Define('noise_shape', None, "The mask's shape, if not that of the input.")
    p.Define('noise_shape_broadcast_dims', None, 'Axes along which the mask repeats.')
    p.Define('dropout_at_eval', False, 'Whether to drop in evaluation too.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if not 0 < params.keep_prob <= 1:
      raise errors.ConfigError(
        f'A dropout rate must be at least 0 and below 1; got {1 - params.keep_prob:g}.'
      )

  def FProp(self, theta: core.NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    p = self.params
    if p.keep_prob == 1 or (self.do_eval and not p.dropout_at_eval):
      return inputs
    (inputs,) = ops.Operands('dropout', inputs)
    shape = list(p.noise_shape or core.GetShape(inputs))
    repeated = {axis % len(shape) for axis in p.noise_shape_broadcast_dims or ()}
    shape = [1 if axis in repeated else n for axis, n in enumerate(shape)]
    per_example = not p.noise_shape and 0 not in repeated
    keep = core.KeepMask(shape, p.keep_prob, per_example)
    return tf.where(keep, inputs * (1 / p.keep_prob), tf.zeros([], inputs.dtype))
