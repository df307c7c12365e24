"""`lingvo.core.schedule`. A number of splits that is not given is 1."""

from typing import Any

import tensorflow as tf

from lingo import errors, optim
from lingo.compat import _adapting, _refusals
from lingo.config import InstantiableParams
from lingo.optim import (
  CombinedMinimumSchedule,
  Constant,
  ContinuousSchedule,
  CosineSchedule,
  CycleSchedule,
  ExponentialSchedule,
  LinearRampupExponentialDecay,
  LinearSchedule,
  PiecewiseConstantSchedule,
  PiecewiseSchedule,
  PolynomialSchedule,
  SqrtDecay,
  StepwiseExponentialSchedule,
  TransformerSchedule,
)

__all__ = [
  'AnnealingSchedule',
  'BaseSchedule',
  'CombinedMinimumSchedule',
  'Constant',
  'ConstantOne',
  'ContinuousSchedule',
  'CosineSchedule',
  'CycleSchedule',
  'EmaDecaySchedule',
  'ExponentialSchedule',
  'InverseSigmoid',
  'LinearRampupCosineSchedule',
  'LinearRampupDecaySchedule',
  'LinearRampupExponentialDecay',
  'LinearRampupExponentialDecayScaledByNumSplitSchedule',
  'LinearRampupPiecewiseConstantSchedule',
  'LinearRampupSqrtDecay',
  'LinearRampupSqrtDecayByBatchSizeAndReplicas',
  'LinearSchedule',
  'PiecewiseConstantSchedule',
  'PiecewiseSchedule',
  'PolynomialSchedule',
  'SqrtDecay',
  'SqrtDecayToZero',
  'StepwiseExponentialSchedule',
  'TransformerMLPerfSchedule',
  'TransformerSchedule',
  'TransformerScheduleNoWarmUp',
]
__getattr__ = _refusals.ForModule(__name__, __all__)

_SPLITS = 'Multiplies the peak, and divides the steps of the decay.'


def _At(step: tf.Tensor, cls: Any, **fields: Any) -> tf.Tensor:
  return cls.Params().Set(**fields).Instantiate()._Value(step)


class BaseSchedule(
  _adapting.LikeALayer, optim.BaseSchedule, _adapting.Adapter, adapts=optim.BaseSchedule
):
  """`lingo.optim.BaseSchedule`, which can have children."""


class ConstantOne(Constant):
  """Always 1."""


class LinearRampupCosineSchedule(
  optim.LinearRampupCosineSchedule,
  _adapting.Adapter,
  adapts=optim.LinearRampupCosineSchedule,
):
  """lingo's, for a batch that is `num_splits` times as large."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('num_splits', 1, 'Multiplies the values, and divides the steps.')
    return p

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p, splits = self.params, max(self.params.num_splits, 1)
    return _At(
      step,
      optim.LinearRampupCosineSchedule,
      **{k: p.Get(k) for k in ('warmup_init', 'cyclical', 'half_cycle')},
      **{k: p.Get(k) * splits for k in ('initial_value', 'final_value')},
      **{k: p.Get(k) // splits for k in ('warmup_steps', 'total_steps')},
    )


class LinearRampupExponentialDecayScaledByNumSplitSchedule(
  LinearRampupExponentialDecay
):
  """A line up to `num_splits`, a plateau, and an exponential decay."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params().Set(warmup_init=1.0)
    p.Define('num_splits', 0, f'{_SPLITS} The warm-up is as many times as long.')
    return p

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p, splits = self.params, self.params.num_splits or 1
    top = p.warmup * splits
    start = max(top + 1, p.decay_start / splits)
    end = max(start + 1, p.decay_end / splits)
    warmup = _At(step, LinearSchedule, start=(0, p.warmup_init), limit=(top, splits))
    decay = _At(step, ExponentialSchedule, start=(start, splits), limit=(end, p.min))
    return tf.minimum(tf.minimum(warmup, decay), p.max)


class LinearRampupPiecewiseConstantSchedule(BaseSchedule):
  """A line from 0 to the first of `lrs`, and then each from its boundary on."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('boundaries', [], 'The step from which each value holds.')
    p.Define('lrs', [], 'The values.')
    p.Define('num_splits', 0, _SPLITS)
    return p

  def _Validate(self) -> None:
    fits = 0 < len(self.params.lrs) == len(self.params.boundaries)
    self._Require(fits, 'a value for each boundary', 'boundaries', 'lrs')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p, splits = self.params, self.params.num_splits or 1
    steps = [boundary / splits for boundary in p.boundaries]
    held = _At(step, PiecewiseConstantSchedule, boundaries=steps[1:], values=p.lrs)
    warmup = _At(step, LinearSchedule, start=(0, 0.0), limit=(steps[0], p.lrs[0]))
    return splits * tf.minimum(warmup, held)


class LinearRampupDecaySchedule(BaseSchedule):
  """A line from 0 up to 1, and another back down."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('peak', 1, 'The step at which it is 1.')
    p.Define('end', 2, 'The step from which it is 0 again.')
    return p

  def _Validate(self) -> None:
    self._Require(
      0 < self.params.peak < self.params.end, 'a peak within', 'peak', 'end'
    )

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    return tf.nn.relu(tf.minimum(step / p.peak, (p.end - step) / (p.end - p.peak)))


class LinearRampupSqrtDecay(BaseSchedule):
  """A line up to `peak`, and then the inverse square root of the step."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('peak', 1.0, 'The highest value.')
    p.Define('warmup_steps', 4000, 'The step at which it is reached.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('warmup_steps')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    ratio = tf.maximum(step, 1) / self.params.warmup_steps
    return self.params.peak * tf.minimum(ratio, tf.math.rsqrt(ratio))


class LinearRampupSqrtDecayByBatchSizeAndReplicas(BaseSchedule):
  """`TransformerSchedule`, with a warm-up that is counted in examples."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('warmup_examples', 256 * 2**20, 'Examples to the peak.')
    p.Define('batch_size', None, "The examples of one replica's step.")
    p.Define('num_replicas', None, 'Multiplies `batch_size`. Default: 1.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('warmup_examples', 'batch_size')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    steps = p.warmup_examples / (p.batch_size * (p.num_replicas or 1))
    return _At(step, TransformerSchedule, warmup_steps=steps, model_dim=1)


class TransformerMLPerfSchedule(BaseSchedule):
  """`TransformerSchedule`, with steps from 0, and a warm-up that may start higher."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('warmup_steps', 4000, 'Steps to the peak.')
    p.Define(
      'warmup_init_fraction', 0.0, 'The value at step 0, as a share of the peak.'
    )
    p.Define('model_dim', 512, 'The value is scaled by its inverse square root.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('warmup_steps', 'model_dim')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    share = _At(
      step, LinearSchedule, start=(0, p.warmup_init_fraction), limit=(p.warmup_steps, 1)
    )
    return share * tf.math.rsqrt(p.model_dim * tf.maximum(step, p.warmup_steps))


class TransformerScheduleNoWarmUp(BaseSchedule):
  """`TransformerSchedule`, at its peak from the start."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('decay_start', 4000, 'Steps at the peak.')
    p.Define('decay_end', None, 'If set, the step after which the value holds.')
    p.Define('model_dim', 512, 'The value is scaled by its inverse square root.')
    p.Define('worker_replicas', 1, 'Multiplies `decay_start`.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('decay_start', 'model_dim', 'worker_replicas')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    if p.decay_end is not None:
      step = tf.minimum(step, p.decay_end)
    held = p.decay_start * p.worker_replicas
    return tf.math.rsqrt(p.model_dim * tf.maximum(step + 1, held))


class SqrtDecayToZero(BaseSchedule):
  """`SqrtDecay`, lowered so that it reaches 0, where it stays."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('warmup_steps', 10000.0, 'For how many steps the value holds.')
    p.Define('starting_lr', 0.01, 'The value until then.')
    p.Define('final_steps', 100000.0, 'The step at which it is 0.')
    return p

  def _Validate(self) -> None:
    fits = 0 < self.params.warmup_steps < self.params.final_steps
    self._Require(fits, 'a warm-up within its length', 'warmup_steps', 'final_steps')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    top, floor = p.warmup_steps**-0.5, p.final_steps**-0.5
    now = tf.math.rsqrt(tf.clip_by_value(step, p.warmup_steps, p.final_steps))
    return p.starting_lr * (now - floor) / (top - floor)


class AnnealingSchedule(BaseSchedule):
  """`factor ** step`, down to a floor."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('init', None, 'Has no effect, as in Lingvo: the first value is 1.')
    p.Define('lower_bound', None, 'The floor.')
    p.Define('factor', None, 'What each step multiplies by.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('factor')
    if self.params.init not in (None, 1):
      errors.NoticeOnce('AnnealingSchedule starts at 1, whatever its `init`.')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    return tf.maximum(self.params.factor**step, self.params.lower_bound or 0)


class EmaDecaySchedule(BaseSchedule):
  """The decay of a moving average that forgets faster at first."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('ema_decay', 0.9999, 'The value that it rises to.')
    return p

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    return tf.minimum((step + 1) / (step + 10), self.params.ema_decay)


class InverseSigmoid(BaseSchedule):
  """`k / (k + exp(step / k))`."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('k', None, 'The larger, the slower the fall.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('k')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    return self.params.k / (self.params.k + tf.exp(step / self.params.k))
