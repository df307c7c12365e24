"""Adafactor (Shazeer and Stern, 2018): second moments by row and by column."""

import math

import tensorflow as tf

from lingo import core
from lingo.config import InstantiableParams
from lingo.optim import base
from lingo.optim.base import Slots, Step
from lingo.optim.elementwise import Average


def _Rms(x: tf.Tensor) -> tf.Tensor:
  return tf.sqrt(tf.reduce_mean(tf.square(x)))


class Adafactor(base.DecayingOptimizer):
  """Keeps R + C numbers for a matrix [R, C], where Adam keeps 2RC."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params().Set(weight_decay=0.0)
    p.Define('beta1', 0.0, 'If set, the decay of an average of directions.')
    p.Define('decay_exponent', 0.8, 'Squares decay by `1 - t ** -decay_exponent`.')
    p.Define('clipping_threshold', 1.0, "If set, caps a direction's root mean square.")
    p.Define(
      'multiply_by_parameter_scale',
      False,
      "Whether steps are relative to a weight's root mean square, as in the paper. "
      'Without it, a learning rate that suits Adam suits this too.',
    )
    p.Define('epsilon1', 1e-30, 'Added to squared gradients.')
    p.Define('epsilon2', 1e-3, 'The least parameter scale.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, 1, 'beta1')
    self._RequireRange(0, math.inf, 'decay_exponent', 'epsilon1', 'epsilon2')

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    slots = {'m': tf.zeros_like(value)} if self.params.beta1 else {}
    if shape := base.MatrixShape(weight):
      return slots | {'v_row': tf.zeros(shape[:1]), 'v_column': tf.zeros(shape[1:])}
    return slots | {'v': tf.zeros_like(value)}

  def _Accumulate(self, step: Step) -> Slots:
    p, slots = self.params, step.slots
    decay = 1 - tf.cast(slots['count'], tf.float32) ** -p.decay_exponent
    squares = tf.square(step.grad) + p.epsilon1
    if shape := base.MatrixShape(step.weight):
      squares = tf.reshape(squares, shape)
      means = {
        'v_row': tf.reduce_mean(squares, 1),
        'v_column': tf.reduce_mean(squares, 0),
      }
    else:
      means = {'v': squares}
    new = {name: Average(slots[name], x, decay) for name, x in means.items()}
    if p.beta1:
      direction = self._Direction(step._replace(slots=new))
      new['m'] = Average(slots['m'], direction, p.beta1)
    return new

  def _Move(self, step: Step) -> tf.Tensor:
    direction = step.slots['m'] if self.params.beta1 else self._Direction(step)
    return self._Descend(step.weight, step.value, direction, step.lr)

  def _Direction(self, step: Step) -> tf.Tensor:
    p, slots = self.params, step.slots
    if shape := base.MatrixShape(step.weight):
      # Roots come first: products and ratios of these can leave float32's range.
      by_row = tf.math.rsqrt(slots['v_row']) * tf.sqrt(tf.reduce_mean(slots['v_row']))
      scaled = tf.reshape(step.grad, shape) * by_row[:, None]
      direction = tf.reshape(
        scaled * tf.math.rsqrt(slots['v_column']), step.weight.shape
      )
    else:
      direction = step.grad * tf.math.rsqrt(slots['v'])
    if p.clipping_threshold:
      direction /= tf.maximum(1.0, _Rms(direction) / p.clipping_threshold)
    if p.multiply_by_parameter_scale:
      direction *= tf.maximum(_Rms(step.value), p.epsilon2)
    return direction
