"""Written for Lingvo: the values of schedules."""

import lingvo.compat as tf
from lingvo.core import py_utils, schedule

STEPS = [0, 1, 3, 5, 9, 10, 11, 19, 20, 27, 40, 41, 100]


def _Of(name, **fields):
  return getattr(schedule, name).Params().Set(name='s', **fields)


def _Cases():
  line = _Of('LinearSchedule', start=(0, 0.0), limit=(20, 2.0))
  falling = _Of('ExponentialSchedule', start=(2, 1.5), limit=(30, 0.1))
  cosine = {'initial_value': 2.0, 'final_value': 0.5, 'total_steps': 20}
  ramp = {'warmup': 10, 'decay_start': 40, 'decay_end': 80, 'min': 0.1}
  scaled = 'LinearRampupExponentialDecayScaledByNumSplitSchedule'
  curve = {'power': 2, 'start': (2, 1.0), 'limit': (20, 3.0)}
  return [
    _Of('ConstantOne'),
    _Of('PolynomialSchedule', **curve),
    _Of('PolynomialSchedule', origin='limit', **curve),
    _Of('LinearRampupDecaySchedule', peak=5, end=30),
    _Of('AnnealingSchedule', init=1.0, lower_bound=0.3, factor=0.9),
    _Of('StepwiseExponentialSchedule', decay=0.5, num_steps_per_decay=10),
    _Of('CombinedMinimumSchedule', schedules=[line, falling]),
    _Of('TransformerSchedule', warmup_steps=10, model_dim=4, worker_replicas=2),
    _Of('TransformerSchedule', warmup_steps=10, model_dim=4, decay_factor=-0.8),
    _Of(
      'TransformerSchedule', warmup_steps=10, model_dim=4, start_step=4, decay_end=30
    ),
    _Of('TransformerSchedule', warmup_steps=5, model_dim=4, cyclical_step=20),
    _Of(
      'TransformerSchedule',
      warmup_steps=5,
      cyclical_step=20,
      start_step=4,
      decay_end=15,
    ),
    _Of('TransformerMLPerfSchedule', warmup_steps=10, model_dim=4),
    _Of(
      'TransformerMLPerfSchedule',
      warmup_steps=10,
      model_dim=4,
      warmup_init_fraction=0.3,
    ),
    _Of('TransformerScheduleNoWarmUp', decay_start=10, model_dim=4, decay_end=40),
    _Of('TransformerScheduleNoWarmUp', decay_start=10, model_dim=4, worker_replicas=2),
    _Of(scaled, num_splits=1, **ramp),
    _Of(scaled, num_splits=2, **ramp),
    _Of(scaled, num_splits=4, warmup_init=0.5, max=3.0, **ramp),
    _Of('LinearRampupExponentialDecay', **ramp),
    _Of('LinearRampupSqrtDecay', peak=2.0, warmup_steps=10),
    _Of(
      'LinearRampupSqrtDecayByBatchSizeAndReplicas',
      warmup_examples=80,
      batch_size=4,
      num_replicas=2,
    ),
    _Of(
      'LinearRampupPiecewiseConstantSchedule',
      boundaries=[10, 20, 40],
      lrs=[1, 0.5, 0.1],
      num_splits=1,
    ),
    _Of(
      'LinearRampupPiecewiseConstantSchedule',
      boundaries=[10, 20, 40],
      lrs=[2.0, 0.5, 0.1],
      num_splits=2,
    ),
    _Of('LinearRampupCosineSchedule', warmup_steps=5, **cosine),
    _Of('LinearRampupCosineSchedule', warmup_steps=5, cyclical=True, **cosine),
    _Of('LinearRampupCosineSchedule', warmup_steps=5, num_splits=2, **cosine),
    _Of('EmaDecaySchedule', ema_decay=0.8),
    _Of('CosineSchedule', cyclical=True, **cosine),
    _Of('CosineSchedule', cyclical=True, half_cycle=False, **cosine),
    _Of('PiecewiseSchedule', boundaries=[10, 20], schedules=[falling, line, falling]),
    _Of('SqrtDecay', warmup_steps=5, multiplier=2.0, offset=3.0),
    _Of('SqrtDecayToZero', warmup_steps=5.0, starting_lr=0.5, final_steps=100.0),
    _Of('CycleSchedule', schedules=[line, falling], steps=[4, 6]),
    _Of(
      'CycleSchedule', schedules=[line, falling], steps=[4, 6], pass_absolute_step=False
    ),
    _Of('InverseSigmoid', k=5.0),
  ]


def Results():
  found = {}
  with tf.Graph().as_default(), tf.Session() as sess:
    step = py_utils.GetOrCreateGlobalStepVar()
    for i, p in enumerate(_Cases()):
      value, row = p.Instantiate().Value(), []
      for now in STEPS:
        step.load(now, sess)
        row.append(float(sess.run(value)))
      found[f'{i} {p.cls.__name__}'] = row
  return found
