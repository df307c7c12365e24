"""Learning-rate schedules: the rate is `learning_rate` times a schedule's value."""

import inspect
import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from lingo import core
from lingo.config import Configurable, InstantiableParams
from lingo.core import context
from lingo.errors import ConfigError

Point = Sequence[float]  # (step, value)


def _Progress(step: tf.Tensor, start: float, end: float) -> tf.Tensor:
  """Goes from 0 at `start` to 1 at `end`, and jumps if they are the same step."""
  if end <= start:
    return tf.cast(step >= end, step.dtype)
  return tf.clip_by_value((step - start) / (end - start), 0.0, 1.0)


def _Line(step: tf.Tensor, start: Point, limit: Point) -> tf.Tensor:
  return start[1] + (limit[1] - start[1]) * _Progress(step, start[0], limit[0])


def _Exponential(step: tf.Tensor, start: Point, limit: Point) -> tf.Tensor:
  logs = [(at, math.log(value)) for at, value in (start, limit)]
  return tf.exp(_Line(step, *logs))


def _Cosine(step: tf.Tensor, start: Point, limit: Point) -> tf.Tensor:
  left = (1 + tf.cos(math.pi * _Progress(step, start[0], limit[0]))) / 2
  return limit[1] + (start[1] - limit[1]) * left


class BaseSchedule(Configurable):
  """A pure function of the step. A subclass implements `_Value`, or `Value`."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('name', '', 'A label, for the reader of a config.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._Validate()

  def Value(self, step: tf.Tensor | int | None = None) -> tf.Tensor:
    """Returns the float32 value at `step`, which defaults to the global step."""
    # float32 cannot tell steps apart beyond 2**24.
    return tf.cast(self._Value(tf.cast(self.GetStep(step), tf.float64)), tf.float32)

  def GetStep(self, step: tf.Tensor | int | None = None) -> tf.Tensor | int:
    return core.GetGlobalStep() if step is None else step

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    """Returns the value at a float64 step."""
    raise NotImplementedError(f'{type(self).__name__} must implement _Value.')

  def _Validate(self) -> None:
    """Raises a ConfigError if the fields cannot be used."""

  def _Require(self, holds: bool, rule: str, *fields: str) -> None:
    if not holds:
      got = ', '.join(f'{f}={self.params.Get(f)!r}' for f in fields)
      raise ConfigError(f'{type(self).__name__} needs {rule}, but has {got}.')

  def _RequirePositive(self, *fields: str) -> None:
    for field in fields:
      self._Require((self.params.Get(field) or 0) > 0, 'a positive value', field)


def ValueAt(schedule: BaseSchedule, step: tf.Tensor | int | None) -> tf.Tensor:
  """Also serves a schedule whose `Value` takes no step, and reads the global one."""
  takes_step = bool(inspect.signature(schedule.Value).parameters)
  with context.Changed(step=core.GetGlobalStep() if step is None else step):
    return tf.cast(schedule.Value(*[step] * takes_step), tf.float32)


class Constant(BaseSchedule):
  """The same value at every step."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('value', 1.0, 'The factor at every step.')
    return p

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(step) + self.params.value


class PiecewiseConstantSchedule(BaseSchedule):
  """Moves to the next of `values` at each of `boundaries`."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('boundaries', None, 'Increasing steps at which the value changes.')
    p.Define('values', None, 'The values: one more than there are boundaries.')
    return p

  def _Validate(self) -> None:
    p = self.params
    boundaries = p.boundaries or []
    fits = len(p.values or []) == len(boundaries) + 1
    self._Require(fits, 'one more value than boundaries', 'boundaries', 'values')
    increasing = all(a <= b for a, b in itertools.pairwise(boundaries))
    self._Require(increasing, 'increasing boundaries', 'boundaries')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    passed = tf.constant(p.boundaries or [], tf.float64) <= step[..., None]
    index = tf.reduce_sum(tf.cast(passed, tf.int32), -1)
    return tf.gather(tf.constant(p.values, tf.float64), index)


class LinearSchedule(BaseSchedule):
  """A line between two points, flat outside them."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('start', (0, 1.0), 'The first (step, value).')
    p.Define('limit', (1, 1.0), 'The last (step, value).')
    return p

  def _Validate(self) -> None:
    p = self.params
    ordered = len(p.start) == len(p.limit) == 2 and p.start[0] <= p.limit[0]
    self._Require(ordered, 'two (step, value) points in order', 'start', 'limit')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    return _Line(step, self.params.start, self.params.limit)


class PolynomialSchedule(LinearSchedule):
  """A power curve between two points, flat outside them."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('power', 1, 'The exponent.')
    p.Define('origin', 'start', "The curve's vertex: 'start' or 'limit'.")
    return p

  def _Validate(self) -> None:
    super()._Validate()
    self._Require(self.params.origin in ('start', 'limit'), 'one of its ends', 'origin')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    done = _Progress(step, p.start[0], p.limit[0])
    share = done**p.power if p.origin == 'start' else 1 - (1 - done) ** p.power
    return p.start[1] + (p.limit[1] - p.start[1]) * share


class StepwiseExponentialSchedule(BaseSchedule):
  """Starts at 1, and falls by a factor at regular steps."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('decay', 0.99, 'The factor.')
    p.Define('num_steps_per_decay', 1000, 'Steps from one fall to the next.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('num_steps_per_decay')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    return self.params.decay ** tf.floor(step / self.params.num_steps_per_decay)


class SqrtDecay(BaseSchedule):
  """Holds, and then falls with the inverse square root of the step, as in T5."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define(
      'warmup_steps', 10000, 'For how many steps after `offset` the value holds.'
    )
    p.Define('multiplier', 1.0, 'Scales the value.')
    p.Define('offset', 0.0, 'Is taken from the step.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('warmup_steps')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    return p.multiplier * tf.math.rsqrt(tf.maximum(step - p.offset, p.warmup_steps))


class ExponentialSchedule(LinearSchedule):
  """A line in log value between two points, flat outside them."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    return super().Params().Set(limit=(1, 0.5))

  def _Validate(self) -> None:
    super()._Validate()
    p = self.params
    self._Require(min(p.start[1], p.limit[1]) > 0, 'positive values', 'start', 'limit')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    return _Exponential(step, self.params.start, self.params.limit)


class ContinuousSchedule(BaseSchedule):
  """Holds, then halves at a steady pace down to a floor."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('initial_value', 1.0, 'The value until `start_step`.')
    p.Define('start_step', 400000, 'The step at which the decay begins.')
    p.Define('half_life_steps', 100000, 'Steps in which the value halves.')
    p.Define('min', 0.01, 'The floor, as a fraction of `initial_value`.')
    return p

  def _Validate(self) -> None:
    self._Require(self.params.half_life_steps > 0, 'a half life', 'half_life_steps')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    halvings = tf.maximum(step - p.start_step, 0.0) / p.half_life_steps
    return p.initial_value * tf.maximum(tf.exp(-math.log(2) * halvings), p.min)


class CosineSchedule(BaseSchedule):
  """Half a cosine from step 0 to `total_steps`."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('initial_value', 1.0, 'The value at the top of the cosine.')
    p.Define('final_value', 0.0, 'The value from `total_steps` on.')
    p.Define('total_steps', 0, 'The step at which the decay ends.')
    p.Define('cyclical', False, 'Whether it starts again after `total_steps`.')
    p.Define('half_cycle', True, 'If not, a cycle climbs back in as many steps.')
    return p

  def _Validate(self) -> None:
    self._Require(self.params.total_steps > 0, 'a positive length', 'total_steps')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    if p.cyclical and p.half_cycle:
      step %= p.total_steps
    elif p.cyclical:
      step = p.total_steps - tf.abs(step % (2 * p.total_steps) - p.total_steps)
    return _Cosine(step, (0, p.initial_value), (p.total_steps, p.final_value))


class LinearRampupCosineSchedule(CosineSchedule):
  """The lower of a linear warm-up and a cosine that starts at step 0."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('warmup_init', 0.0, 'The value at step 0.')
    p.Define('warmup_steps', 0, 'The step at which the line reaches `initial_value`.')
    return p

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    warmup = _Line(step, (0, p.warmup_init), (p.warmup_steps, p.initial_value))
    return tf.minimum(warmup, super()._Value(step))


class WarmupCosineSchedule(CosineSchedule):
  """A linear warm-up, then a cosine that starts where it ends, as in nanoGPT."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params().Delete('cyclical', 'half_cycle')
    p.Define('warmup_steps', 0, 'The step at which `initial_value` is reached.')
    return p

  def _Validate(self) -> None:
    super()._Validate()
    p = self.params
    fits = 0 <= p.warmup_steps <= p.total_steps
    self._Require(fits, 'a warm-up within its length', 'warmup_steps', 'total_steps')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    peak = (p.warmup_steps, p.initial_value)
    # The warm-up starts from 0 at step -1, so that the first step is not wasted.
    return tf.where(
      step < p.warmup_steps,
      _Line(step, (-1, 0.0), peak),
      _Cosine(step, peak, (p.total_steps, p.final_value)),
    )


class WarmupHoldDecaySchedule(BaseSchedule):
  """A linear warm-up to 1, a plateau, and a linear decay."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('warmup_steps', 0, 'The step at which 1 is reached.')
    p.Define(
      'decay_start', 0, 'Where the decay begins, if the warm-up is over by then.'
    )
    p.Define('total_steps', 0, 'The step at which the decay ends.')
    p.Define('final_value', 0.0, 'The value from `total_steps` on.')
    return p

  def _Validate(self) -> None:
    p = self.params
    steps = (p.warmup_steps, p.decay_start)
    fits = p.total_steps > 0 and all(0 <= s <= p.total_steps for s in steps)
    fields = ('warmup_steps', 'decay_start', 'total_steps')
    self._Require(fits, 'a positive length that holds all phases', *fields)

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    decay_start = max(p.decay_start, p.warmup_steps)
    return tf.where(
      step < p.warmup_steps,
      _Line(step, (-1, 0.0), (p.warmup_steps, 1.0)),
      _Line(step, (decay_start, 1.0), (p.total_steps, p.final_value)),
    )


class TransformerSchedule(BaseSchedule):
  """A linear warm-up, then `(model_dim * (step + 1)) ** -0.5`."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('warmup_steps', 4000, 'Steps to the peak.')
    p.Define('model_dim', 512, 'The value is scaled by its inverse square root.')
    p.Define('worker_replicas', 1, 'Multiplies `warmup_steps`.')
    p.Define('decay_end', None, 'If set, the step after which the value holds.')
    p.Define('decay_factor', -0.5, 'The power of the step in the decay.')
    p.Define('start_step', 0, 'Is added to the step in the decay, not in the warm-up.')
    p.Define('cyclical_step', None, 'If set, it starts again after so many steps.')
    return p

  def _Validate(self) -> None:
    self._RequirePositive('warmup_steps', 'model_dim', 'worker_replicas')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    if p.cyclical_step:
      step %= p.cyclical_step
    if p.decay_end is not None:
      step = tf.minimum(step, p.decay_end)
    warmup = (step + 1) * (p.warmup_steps * p.worker_replicas) ** (p.decay_factor - 1)
    decay = tf.math.rsqrt(step + p.start_step + 1) ** (-2 * p.decay_factor)
    return p.model_dim**-0.5 * tf.minimum(warmup, decay)


class LinearRampupExponentialDecay(BaseSchedule):
  """A linear warm-up to 1, a plateau, and an exponential decay."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('warmup', 300, 'The step at which 1 is reached.')
    p.Define('warmup_init', 0.0, 'The value at step 0.')
    p.Define('decay_start', 70000, 'Where the decay begins: at least `warmup + 1`.')
    p.Define('decay_end', 100000, 'The step at which the decay ends.')
    p.Define('min', 0.01, 'The value from `decay_end` on.')
    p.Define('max', 1e8, 'A cap on the value.')
    return p

  def _Validate(self) -> None:
    p = self.params
    self._Require(p.min > 0, 'a positive final value', 'min')
    ordered = p.decay_start <= p.decay_end
    self._Require(
      ordered, 'a decay that ends after it starts', 'decay_start', 'decay_end'
    )

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    p = self.params
    warmup = _Line(step, (0, p.warmup_init), (p.warmup, 1.0))
    decay_start = max(p.decay_start, p.warmup + 1)
    decay = _Exponential(step, (decay_start, 1.0), (p.decay_end, p.min))
    return tf.minimum(tf.minimum(warmup, decay), p.max)
