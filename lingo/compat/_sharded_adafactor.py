"""The Adafactor of GShard's models."""

import numpy as np
import tensorflow as tf

from lingo import config, core, optim
from lingo.compat import _adapting
from lingo.optim.base import Slots, Step
from lingo.optim.elementwise import Average


class XLAShardingAdafactor(optim.Optimizer):
  """Unlike `lingo.optim.Adafactor`, it factors a weight along its two longest axes."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('beta1', 0.0, 'If set, the decay of an average of steps.')
    p.Define('beta2', 0.999, 'The decay of the squares, as in Adam.')
    p.Define('decay_exponent_pow', None, 'If set, that decay is `1 - t ** -this`.')
    p.Define(
      'multiply_by_parameter_scale', True, "Whether steps follow a weight's size."
    )
    p.Define('clipping_threshold', None, "If set, caps a direction's root mean square.")
    p.Define('factored', True, 'Whether squares are kept by row and by column.')
    p.Define('min_dim_size_to_factor', 128, 'That needs two axes of this size.')
    _adapting.DefineRefused(p, decay_exponent_offset=0)
    _adapting.DefineUnneeded(p, {'cond_is_finite': False})
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, 1, 'beta1', 'beta2')
    _adapting.RequireDefaults(self.params)
    _adapting.NoteUnneeded(self.params)

  def _Axes(self, weight: core.Weight) -> dict[str, list[int]]:
    """By slot, the axes over which it averages the squares."""
    p, shape = self.params, weight.shape
    longest = np.argsort([-n for n in shape], kind='stable').tolist()[:2]
    if p.factored and len(shape) > 1 and shape[longest[1]] >= p.min_dim_size_to_factor:
      return {'v_row': longest[:1], 'v_column': longest[1:]}
    return {'v': []}

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    slots = {
      name: tf.zeros([1 if i in axes else n for i, n in enumerate(weight.shape)])
      for name, axes in self._Axes(weight).items()
    }
    return slots | ({'m': tf.zeros_like(value)} if self.params.beta1 else {})

  def _Accumulate(self, step: Step) -> Slots:
    p, t = self.params, tf.cast(step.slots['count'], tf.float32)
    decay = p.beta2 * (1 - p.beta2 ** (t - 1)) / (1 - p.beta2**t)
    decay = 1 - t**-p.decay_exponent_pow if p.decay_exponent_pow else decay
    squares = tf.square(step.grad) + 1e-30
    new = {
      name: Average(step.slots[name], tf.reduce_mean(squares, axes, True), decay)
      for name, axes in self._Axes(step.weight).items()
    }
    if p.beta1:
      new['m'] = Average(step.slots['m'], self._Step(step._replace(slots=new)), p.beta1)
    return new

  def _Move(self, step: Step) -> tf.Tensor:
    return step.value - (step.slots['m'] if self.params.beta1 else self._Step(step))

  def _Step(self, step: Step) -> tf.Tensor:
    p, axes, x = self.params, self._Axes(step.weight), step.grad
    for name in axes:
      x *= tf.math.rsqrt(step.slots[name])
      if name == 'v_row':
        last = max(set(range(x.shape.rank)) - set(axes[name]))
        x *= tf.sqrt(tf.reduce_mean(step.slots[name], last, True))
    if p.clipping_threshold:
      x /= tf.maximum(1.0, _Rms(x) / p.clipping_threshold)
    if p.multiply_by_parameter_scale:
      x *= tf.maximum(_Rms(step.value), 1e-3)
    return step.lr * x


def _Rms(x: tf.Tensor) -> tf.Tensor:
  return tf.sqrt(tf.reduce_mean(tf.square(x)))
