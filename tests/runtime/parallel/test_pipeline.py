import collections
import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import lingo
import parallel_toys
import toys
from lingo import errors, optim, rewrites
from lingo.runtime.parallel import train_step
from lingo.runtime.parallel.pipeline import balancing, staged
from lingo.runtime.step import flops
from parallel_toys import Plan

# One step of plain SGD at rate 1 makes the weights show the gradients.
_ONE_STEP = {
  'task.train.optimizer': 'SGD',
  'task.train.lr_schedule': 'Constant',
  'task.train.learning_rate': 1.0,
  'task.train.max_steps': 1,
  'task.eval.interval_steps': 0,
}
_TWO_LEARNERS = [
  optim.Learner.Params().Set(name=name, learning_rate=0.01, freeze=freeze)
  for name, freeze in (('loss', []), ('absolute', ['net.fc[0]']))
]


def Place(select, **fields):
  return rewrites.Place.Params().Set(select=select, **fields)


def AssertEqualsAccumulation(tmp_path, common, changes, experiment, **kwargs):
  plain = toys.Trained(
    tmp_path / 'plain', common | Plan(stages=1), experiment, **kwargs
  )
  piped = toys.Trained(tmp_path / 'piped', common | changes, experiment, **kwargs)
  toys.AssertClose(toys.Weights(plain.logdir), toys.Weights(piped.logdir))
  ours, theirs = (parallel_toys.Last(s.logdir) for s in (piped, plain))
  assert ours == pytest.approx(theirs, rel=1e-4)
  return piped


def Devices(session):
  return {w.path: int(w.variable.device[-1]) for w in session.task.Weights()}


def test_a_tied_language_model_with_dropout(tmp_path, texts):
  common = _ONE_STEP | {'DROPOUT': 0.2} | Plan(microbatches=3, xla=False)
  session = AssertEqualsAccumulation(
    tmp_path, common, Plan(stages=2), parallel_toys.Lm, datadir=texts
  )
  devices = Devices(session)
  assert devices['emb.wm'] == 0
  for i in 0, 1:
    assert {d for path, d in devices.items() if f'x_layers[{i}]' in path} == {i}


@pytest.mark.slow
@pytest.mark.parametrize(
  'rewrite',
  [
    rewrites.Expand.Params().Set(select='TransformerLayer'),
    rewrites.Outline.Params().Set(select='TransformerLayer'),
    rewrites.Outline.Params().Set(select='stack', loop=True),
    rewrites.RecomputeCheckpoints.Params().Set(select='stack.x_layers[0]'),
  ],
)
def test_rewrites_of_a_stack_run_within_a_stage(tmp_path, texts, rewrite):
  common = _ONE_STEP | {'DROPOUT': 0.2, 'task.rewrites': [rewrite]} | Plan(xla=False)
  AssertEqualsAccumulation(
    tmp_path, common, Plan(stages=2), parallel_toys.Lm, datadir=texts
  )


def test_an_encoder_decoder_with_uneven_padding_and_dropout(tmp_path, texts):
  common = _ONE_STEP | {'DROPOUT': 0.2, 'PACK': False} | Plan(microbatches=2, xla=False)
  changes = Plan(stages=3, schedule='gpipe')
  session = AssertEqualsAccumulation(
    tmp_path, common, changes, parallel_toys.Mt, datadir=texts
  )
  assert set(Devices(session).values()) == {0, 1, 2}


@pytest.mark.parametrize(
  'common',
  [
    Plan(microbatches=3, xla=True) | {'task.train.ema_decay': 0.9},
    Plan(microbatches=8) | {'input.poisoned_steps': [2]},  # Some parts are all padding.
    {'task.train.stages': parallel_toys.GROWTH},
    {'task.train.learner': _TWO_LEARNERS},
    {'task.train.freeze': ['net.fc[0]']},
    {'task.train.optimizer': 'DistributedShampoo'},
    {'task.rewrites': [rewrites.Recompute.Params().Set(select='net.fc[*]')]},
    {'task.rewrites': [rewrites.Outline.Params().Set(select='net.fc[*]')]},
    {'task.rewrites': [rewrites.Precision.Params().Set(dtype=tf.float16, level=2)]},
  ],
)
def test_stages_combine_with_the_rest_of_a_config(tmp_path, common):
  AssertEqualsAccumulation(tmp_path, common, Plan(stages=2), toys.Line)


def test_batch_norm_statistics_are_those_of_accumulation(tmp_path):
  common = Plan(microbatches=2) | {'task.train.optimizer': 'SGD'}
  AssertEqualsAccumulation(tmp_path, common, Plan(stages=2), parallel_toys.NormedLine)


def test_blocks_run_on_their_devices_forward_and_backward(tmp_path):
  session = AssertEqualsAccumulation(
    tmp_path, Plan(microbatches=2), Plan(stages=3), parallel_toys.BlocksLine
  )
  model = session._trainer.position.model
  for key, variable in model.variables.Leaves().items():
    assert variable.device[-1] == ('1' if 'fc[1]' in key.path else '0'), key
  step = train_step.TrainStep(model)
  step(0, session.task.input_generator.SyntheticBatch())
  graph, found = step.function.last.graph, collections.defaultdict(set)
  for call in graph.get_operations():
    if call.type.endswith('Call') and 'stage' in (name := call.get_attr('f').name):
      for op in flops.Operations(graph._get_function(name).graph):
        found[op.type].add(
          (name.split('stage_')[1].rpartition('_')[0], call.device[-1])
        )
  assert found['Sin'] == {('0_forward', '2')}
  assert found['Cos'] == {('0_backward', '2')}
  assert found['MatMul'] == {
    (f'{n}_{way}', n) for n in '01' for way in ('forward', 'backward')
  }
  assert found['StridedSliceGrad'] == {('2_backward', '0')}


def test_blocks_without_stages_are_noted(tmp_path, capsys):
  toys.Trained(tmp_path, experiment=parallel_toys.BlocksLine)
  assert 'no effect without --stages=3' in capsys.readouterr().err


def test_assignments_from_the_config_need_no_flag_and_resume_exactly(tmp_path):
  changes = {'task.rewrites': [Place('net.fc[1]', stage=1, index=3)]}
  whole = toys.Trained(tmp_path / 'whole', changes)
  assert Devices(whole)['net.fc[1].w'] == 3
  assert json.loads((whole.logdir / 'run.json').read_text())['plan']['stages'] == 2
  lingo.Session(toys.Line, tmp_path / 'broken', overrides=changes).Train(2)
  lingo.Session(logdir=tmp_path / 'broken').Train(6)
  toys.AssertSameBits(toys.Saved(whole.logdir), toys.Saved(tmp_path / 'broken'))
  assert np.isfinite(lingo.Session(logdir=whole.logdir).Evaluate()['loss'])


@pytest.mark.parametrize(
  ('stages', 'listed', 'message'),
  [
    (3, [], 'only 2 layers with weights'),
    (2, [rewrites.Recompute.Params().Set(select='net')], 'under Recompute'),
    (2, [Place('net.fc[1]', stage=2)], 'Give --stages=3'),
    (3, [Place('net.fc[1]', stage=2)], 'Nothing is assigned to stage 1'),
    (
      2,
      [Place('net.fc[0]', stage=1), Place('net.fc[1]', stage=0)],
      'impossible: net/fc_1',
    ),
    (
      2,
      [Place('net.fc[1]', stage=1), rewrites.Recompute.Params().Set(select='net')],
      'runs as one piece',
    ),
  ],
)
def test_an_impossible_split_is_a_config_error(tmp_path, stages, listed, message):
  with pytest.raises(errors.ConfigError, match=message):
    toys.Trained(tmp_path, Plan(stages=stages) | {'task.rewrites': listed})


@pytest.mark.parametrize(('stages', 'parts'), [(1, 3), (2, 1), (3, 2), (4, 8)])
@pytest.mark.parametrize('kind', ['gpipe', '1f1b'])
def test_a_schedule_overlaps_stages_and_bounds_what_they_hold(stages, parts, kind):
  ends, free, held = {}, [0] * stages, [[0] for _ in range(stages)]
  for stage, part, back in staged.Schedule(stages, parts, kind):
    needs = [(s, part, False) for s in range(stages if back else stage)]
    needs += [(s, part, True) for s in range(stage + 1, stages) if back]
    free[stage] = ends[stage, part, back] = 1 + max(
      [free[stage], *map(ends.get, needs)]
    )
    held[stage].append(held[stage][-1] + (-1 if back else 1))
  assert len(ends) == 2 * stages * parts
  assert 1 - 2 * parts / max(free) == pytest.approx((stages - 1) / (parts + stages - 1))
  most = [parts if kind == 'gpipe' else min(parts, stages - s) for s in range(stages)]
  assert list(map(max, held)) == most


def test_the_partition_is_the_best_of_all():
  marks = np.cumsum([0, *np.random.default_rng(0).integers(1, 50, 9)])
  every = [(0, *cuts, 9) for cuts in itertools.combinations(range(1, 9), 3)]
  best = min(np.diff(marks[list(cuts)]).max() for cuts in every)
  assert np.diff(marks[list(balancing.Partition(marks, 4))]).max() == best


def test_inspect_shows_what_is_where(cli):
  flags = ['inspect', '--model=lm.text.Tiny', '--stages=2', '--set=NUM_LAYERS=2']
  flags += ['--set=VOCAB_SIZE=64']
  found = json.loads(cli(*flags, '--json')[1])
  stages = {layer['path']: layer['stage'] for layer in found['layers']}
  paths = 'emb', 'stack', 'stack.x_layers[0]', 'stack.x_layers[1]', 'softmax'
  assert [stages[path] for path in paths] == [[0], [0, 1], [0], [1], [1]]
  for key in 'parameters', 'weight_bytes', 'optimizer_bytes':
    assert sum(stage[key] for stage in found['stages']) == found[key]
  lines = cli('inspect', '--model=toys.Line', '--stages=2')[1].splitlines()
  assert [line.split()[:3] for line in lines[-2:]] == [
    ['0', '0', '30'],
    ['1', '1', '7'],
  ]


@pytest.mark.slow
@pytest.mark.parametrize('experiment', [parallel_toys.Lm, parallel_toys.Mt])
def test_thirty_compiled_steps_equal_one_device(tmp_path, texts, experiment):
  plans = {
    'one': {},
    'replicas': Plan(replicas=2),
    'stages': Plan(stages=2, microbatches=2),
  }
  common = {'task.train.max_steps': 30, 'task.eval.interval_steps': 0} | Plan(xla=True)
  one, *others = (
    toys.Trained(tmp_path / k, common | p, experiment, datadir=texts).History()[-1][
      'loss'
    ]
    for k, p in plans.items()
  )
  assert others == pytest.approx([one, one], rel=1e-3)
