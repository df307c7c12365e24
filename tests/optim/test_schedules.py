import json
import math
import pathlib

import numpy as np
import pytest
import tensorflow as tf

from lingo import optim
from lingo.errors import ConfigError

_FILE = pathlib.Path(__file__).parents[1] / 'reference/functions/schedules.json'
_CASES = json.loads(_FILE.read_text())['cases']


def _Values(cls, steps, **fields):
  schedule = cls.Params().Set(**fields).Instantiate()
  return [float(schedule.Value(step)) for step in steps]


@pytest.mark.parametrize('case', _CASES, ids=lambda case: case['class'])
def test_matches_lingvo(case):
  schedule = getattr(optim, case['class']).Params().Set(**case['params']).Instantiate()
  for value in (
    schedule.Value,
    tf.function(schedule.Value, jit_compile=True, autograph=False),
  ):
    got = np.array([value(tf.constant(step, tf.int64)) for step in case['steps']])
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, case['values'], rtol=1e-4)


def test_continuous():
  fields = {'initial_value': 2.0, 'start_step': 10, 'half_life_steps': 5, 'min': 0.1}
  got = _Values(optim.ContinuousSchedule, [0, 10, 15, 20, 99], **fields)
  assert got == pytest.approx([2, 2, 1, 0.5, 0.2])


def test_warmup_cosine():
  fields = {'warmup_steps': 100, 'total_steps': 2000, 'final_value': 0.1}
  got = _Values(
    optim.WarmupCosineSchedule, [0, 99, 100, 575, 1050, 2000, 9999], **fields
  )
  quarter = 0.1 + 0.9 * (1 + math.sqrt(0.5)) / 2
  assert got == pytest.approx([1 / 101, 100 / 101, 1, quarter, 0.55, 0.1, 0.1])


def test_warmup_hold_decay():
  fields = {'warmup_steps': 3, 'decay_start': 10, 'total_steps': 20}
  got = _Values(optim.WarmupHoldDecaySchedule, [0, 3, 10, 15, 20, 30], **fields)
  assert got == pytest.approx([0.25, 1, 1, 0.5, 0, 0])


def test_inverse_square_root():
  got = _Values(
    optim.TransformerSchedule, [4999, 19999], model_dim=256, warmup_steps=5000
  )
  assert got == pytest.approx([0.0625 * 5000**-0.5, 0.0625 * 20000**-0.5])


def test_no_warmup_starts_at_the_top():
  assert _Values(optim.LinearRampupCosineSchedule, [0], total_steps=9) == [1]
  assert _Values(optim.WarmupCosineSchedule, [0], total_steps=9) == [1]


def test_boundaries_are_exact_late_in_a_long_run():
  fields = {'boundaries': [2**24 + 1], 'values': [1, 2]}
  assert _Values(optim.PiecewiseConstantSchedule, [2**24, 2**24 + 1], **fields) == [
    1,
    2,
  ]


@pytest.mark.parametrize(
  ('cls', 'fields', 'message'),
  [
    (optim.CosineSchedule, {}, 'total_steps=0'),
    (
      optim.WarmupCosineSchedule,
      {'total_steps': 5, 'warmup_steps': 6},
      'warmup_steps=6',
    ),
    (
      optim.WarmupHoldDecaySchedule,
      {'total_steps': 5, 'decay_start': 6},
      'decay_start=6',
    ),
    (optim.PiecewiseConstantSchedule, {'boundaries': [1], 'values': [1]}, 'one more'),
    (
      optim.PiecewiseConstantSchedule,
      {'boundaries': [2, 1], 'values': [1] * 3},
      'increas',
    ),
    (optim.ExponentialSchedule, {'limit': (5, 0)}, 'positive'),
    (optim.LinearSchedule, {'start': (5, 1)}, 'in order'),
  ],
)
def test_bad_fields(cls, fields, message):
  with pytest.raises(ConfigError, match=message):
    cls.Params().Set(**fields).Instantiate()
