"""Schedules that are made of other schedules."""

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo.config import InstantiableParams
from lingo.optim import schedules


class _Combined(schedules.BaseSchedule):
  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('schedules', None, 'The Params of each part.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._Require(bool(params.schedules), 'at least one part', 'schedules')
    self.schedules = [p.Instantiate() for p in params.schedules]

  def _Values(self, steps: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [
      schedules.ValueAt(part, tf.cast(tf.maximum(step, 0), tf.int64))
      for part, step in zip(self.schedules, steps, strict=True)
    ]


def _Last(step: tf.Tensor, starts: Sequence[Any], values: list[tf.Tensor]) -> tf.Tensor:
  """Returns the value of the last part that has started."""
  found = values[0]
  for start, value in zip(starts, values, strict=True):
    found = tf.where(step >= start, value, found)
  return found


class CombinedMinimumSchedule(_Combined):
  """The lowest of its parts."""

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    return tf.reduce_min(self._Values([step] * len(self.schedules)), 0)


class PiecewiseSchedule(_Combined):
  """One part after another. Each counts its steps from where it starts."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('boundaries', None, 'The first step of each part after the first.')
    return p

  def _Validate(self) -> None:
    starts = [0, *(self.params.boundaries or [])]
    fits = len(starts) == len(self.params.schedules or []) and starts == sorted(starts)
    self._Require(
      fits, 'increasing boundaries, one between each two parts', 'boundaries'
    )

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    starts = [0, *(self.params.boundaries or [])]
    return _Last(step, starts, self._Values([step - start for start in starts]))


class CycleSchedule(_Combined):
  """Its parts in turn, again and again."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('steps', None, "The length of each part's turn.")
    p.Define('pass_absolute_step', True, 'If not, parts see the step within the cycle.')
    return p

  def _Validate(self) -> None:
    steps = self.params.steps or [0]
    fits = len(steps) == len(self.params.schedules or []) and min(steps) > 0
    self._Require(fits, 'a positive length for each part', 'steps')

  def _Value(self, step: tf.Tensor) -> tf.Tensor:
    *starts, period = itertools.accumulate(self.params.steps, initial=0)
    seen = step if self.params.pass_absolute_step else step % period
    return _Last(step % period, starts, self._Values([seen] * len(starts)))
