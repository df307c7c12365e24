"""Optimizers that treat each element of a weight alone."""

import math

import tensorflow as tf

from lingo import core
from lingo.config import InstantiableParams
from lingo.optim.base import DecayingOptimizer, Optimizer, Slots, Step


def Average(old: tf.Tensor, new: tf.Tensor, decay: float | tf.Tensor) -> tf.Tensor:
  """Returns an exponential moving average after one more value."""
  return old + (1 - decay) * (new - old)


def AverageMass(decay: float, count: tf.Tensor) -> tf.Tensor:
  """Returns `1 - decay ** count`, which unbiases an average that started at 0."""
  # Powers, here and on the result: `expm1` and `sqrt` each add 7 ms to every start.
  return tf.cast(1 - decay ** tf.cast(count, tf.float64), tf.float32)


def Moments(grad: tf.Tensor, slots: Slots, beta1: float, beta2: float) -> Slots:
  """Returns Adam's slots `m` and `v` after one more gradient."""
  return {
    'm': Average(slots['m'], grad, beta1),
    'v': Average(slots['v'], tf.square(grad), beta2),
  }


def AdamDirection(
  slots: Slots, beta1: float, beta2: float, epsilon: float
) -> tf.Tensor:
  """Returns `m / (sqrt(v) + epsilon)` for the unbiased moments."""
  # The corrections stay scalars, which leaves one division for each element.
  root = AverageMass(beta2, slots['count']) ** 0.5
  scale = root / AverageMass(beta1, slots['count'])
  return scale * slots['m'] / (tf.sqrt(slots['v']) + epsilon * root)


class SGD(Optimizer):
  """Plain gradient descent."""

  def _Move(self, step: Step) -> tf.Tensor:
    return step.value - step.lr * step.grad


class Momentum(Optimizer):
  """Gradient descent along a decaying sum of gradients."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('alpha', 0.9, 'The decay of the sum.')
    p.Define('use_nesterov', False, 'Whether to look one step ahead.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, 1, 'alpha')

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    return {'momentum': tf.zeros_like(value)}

  def _Accumulate(self, step: Step) -> Slots:
    return {'momentum': self.params.alpha * step.slots['momentum'] + step.grad}

  def _Move(self, step: Step) -> tf.Tensor:
    p, momentum = self.params, step.slots['momentum']
    direction = step.grad + p.alpha * momentum if p.use_nesterov else momentum
    return step.value - step.lr * direction


class Adagrad(Optimizer):
  """Divides by the root of the sum of squared gradients."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('initial_accumulator_value', 1.0, 'Where the sum starts.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, math.inf, 'initial_accumulator_value')

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    return {'accumulator': tf.zeros_like(value) + self.params.initial_accumulator_value}

  def _Accumulate(self, step: Step) -> Slots:
    return {'accumulator': step.slots['accumulator'] + tf.square(step.grad)}

  def _Move(self, step: Step) -> tf.Tensor:
    direction = tf.math.divide_no_nan(step.grad, tf.sqrt(step.slots['accumulator']))
    return step.value - step.lr * direction


class RMSProp(Optimizer):
  """Divides by the root of an average of squared gradients, which starts at 1."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('decay', 0.9, 'The decay of the average of squared gradients.')
    p.Define('momentum', 0.9, 'The decay of the sum of steps.')
    p.Define('epsilon', 1.0, 'Added under the root.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, 1, 'decay', 'momentum')
    self._RequireRange(0, math.inf, 'epsilon')

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    return {'v': tf.ones_like(value), 'momentum': tf.zeros_like(value)}

  def _Accumulate(self, step: Step) -> Slots:
    p = self.params
    v = Average(step.slots['v'], tf.square(step.grad), p.decay)
    move = step.lr * step.grad * tf.math.rsqrt(v + p.epsilon)
    return {'v': v, 'momentum': p.momentum * step.slots['momentum'] + move}

  def _Move(self, step: Step) -> tf.Tensor:
    return step.value - step.slots['momentum']


class _AdamMoments(Optimizer):
  """The fields and slots that Adam and AdamW share."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('beta1', 0.9, 'The decay of the average of gradients.')
    p.Define('beta2', 0.999, 'The decay of the average of squared gradients.')
    p.Define('epsilon', 1e-6, 'Added to the root of that average.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, 1, 'beta1', 'beta2')
    self._RequireRange(0, math.inf, 'epsilon')

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    return {'m': tf.zeros_like(value), 'v': tf.zeros_like(value)}

  def _Accumulate(self, step: Step) -> Slots:
    return Moments(step.grad, step.slots, self.params.beta1, self.params.beta2)


class Adam(_AdamMoments):
  """Adam as in Lingvo, where `epsilon` is added before the bias correction."""

  @classmethod
  def ParamsA(cls) -> InstantiableParams:
    """Returns settings for Transformers, with a long memory of squared gradients."""
    return cls.Params().Set(beta2=0.997, epsilon=1e-9)

  @classmethod
  def ParamsB(cls) -> InstantiableParams:
    """Returns the settings of "Attention Is All You Need"."""
    return cls.Params().Set(beta2=0.98, epsilon=1e-9)

  def _Move(self, step: Step) -> tf.Tensor:
    p, slots, count = self.params, step.slots, step.slots['count']
    rate = step.lr * AverageMass(p.beta2, count) ** 0.5 / AverageMass(p.beta1, count)
    return step.value - rate * slots['m'] / (tf.sqrt(slots['v']) + p.epsilon)


class AdamW(_AdamMoments, DecayingOptimizer):
  """Adam with decoupled weight decay, with PyTorch's formula and defaults."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    return super().Params().Set(epsilon=1e-8)

  def _Move(self, step: Step) -> tf.Tensor:
    p = self.params
    direction = AdamDirection(step.slots, p.beta1, p.beta2, p.epsilon)
    return self._Descend(step.weight, step.value, direction, step.lr)
