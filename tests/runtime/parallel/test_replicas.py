import json

import pytest

import lingo
import parallel_toys
import toys
from lingo import errors, rewrites
from lingo.runtime.parallel.workers import membership
from parallel_toys import Plan


def AssertSameRuns(tmp_path, common, changes, experiment=toys.Line, **kwargs):
  one = toys.Trained(tmp_path / 'one', common, experiment, **kwargs)
  many = toys.Trained(tmp_path / 'many', common | changes, experiment, **kwargs)
  toys.AssertClose(toys.Weights(one.logdir), toys.Weights(many.logdir), 1e-4)
  ours, theirs = (parallel_toys.Last(s.logdir) for s in (many, one))
  assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize(
  ('rows', 'plan'),
  [
    (8, Plan(replicas=3, xla=True)),
    (8, Plan(replicas=2, microbatches=2, lanes=2)),
    (3, Plan(replicas=4)),  # One replica has no row, and another only padding.
  ],
)
def test_replicas_equal_one_device(tmp_path, rows, plan):
  AssertSameRuns(tmp_path, {'input.batch_size': rows}, plan)


@pytest.mark.parametrize(
  ('rows', 'parts', 'replicas'), [(8, 1, 3), (8, 2, 2), (3, 1, 4)]
)
def test_batch_norm_is_global(tmp_path, rows, parts, replicas):
  common = {'input.batch_size': rows, 'task.train.optimizer': 'SGD'}
  common |= Plan(microbatches=parts)
  AssertSameRuns(tmp_path, common, Plan(replicas=replicas), parallel_toys.NormedLine)


@pytest.mark.parametrize(
  'common',
  [
    {'task.train.stages': parallel_toys.GROWTH},
    {'task.rewrites': [rewrites.Recompute.Params().Set(select='norm')]},
    {'task.rewrites': [rewrites.Outline.Params().Set(select='net')]},
  ],
)
def test_replicas_combine_with_the_rest_of_a_config(tmp_path, common):
  common = common | {'task.train.optimizer': 'SGD'}
  AssertSameRuns(tmp_path, common, Plan(replicas=2), parallel_toys.NormedLine)


def test_dropout_masks_are_those_of_one_device(tmp_path, texts):
  common = {'DROPOUT': 0.2, 'task.train.max_steps': 3, 'task.eval.interval_steps': 0}
  common |= Plan(xla=False)
  AssertSameRuns(tmp_path, common, Plan(replicas=2), toys.Lm, datadir=texts)


def test_the_plan_is_recorded(tmp_path, cli):
  flags = ['--model=toys.Line', f'--logdir={tmp_path}', '--max_steps=1']
  assert cli('train', *flags, '--replicas=2', '--microbatches=3')[0] == 0
  plan = json.loads((tmp_path / 'run.json').read_text())['plan']
  names = 'replicas', 'workers', 'stages', 'microbatches'
  assert [plan[name] for name in names] == [2, 1, 1, 3]


@pytest.mark.parametrize(
  ('changes', 'message'),
  [
    (Plan(replicas=0), 'replicas must be at least 1'),
    (Plan(stall_seconds='1e999'), 'stall_seconds must be a finite number'),
    (Plan(schedule='zigzag'), "'1f1b' or 'gpipe'"),
    (Plan(replicas=2, workers=2), '--replicas and --workers combine only on GPUs'),
    (Plan(replicas=2, stages=2), 'do not combine with --replicas=2'),
    (Plan(workers=2, stages=2), 'do not combine with --workers=2'),
    (Plan(lanes=2, stages=2), 'do not combine with --lanes=2'),
    (Plan(replicas=99), r'TuneProcess\(cpu_devices=99\)'),
    (Plan(replicas=2, xla=True), 'batch norm does, which XLA cannot compile'),
    (Plan(replicas=2, lanes=2), 'batch norm does, which does not combine with --lanes'),
    (
      Plan(replicas=2)
      | {'task.rewrites': [rewrites.Outline.Params().Set(select='norm')]},
      'cannot do under Outline',
    ),
  ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, changes, message):
  toys.Trained(tmp_path / 'started', {'task.train.max_steps': 0})
  with pytest.raises(errors.ConfigError, match=message):
    toys.Trained(tmp_path / 'run', changes, parallel_toys.NormedLine)


def test_the_chief_comes_first(monkeypatch):
  jobs = {'worker': ['127.0.0.1:2', '127.0.0.1:3'], 'chief': ['127.0.0.1:1']}
  task = {'type': 'worker', 'index': 1}
  monkeypatch.setenv('TF_CONFIG', json.dumps({'cluster': jobs, 'task': task}))
  assert membership.Find() == (2, 3, '127.0.0.1:1', '127.0.0.1:3', 0)


@pytest.mark.parametrize(
  'text',
  [
    'nonsense',
    '[]',
    '{"cluster": {"worker": ["127.0.0.1:1"]}}',
    '{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 1}}',
    '{"cluster": {"worker": ["127.0.0.1"]}, "task": {"type": "worker", "index": 0}}',
  ],
)
def test_a_bad_tf_config_is_explained(tmp_path, monkeypatch, text):
  monkeypatch.setenv('TF_CONFIG', text)
  with pytest.raises(errors.ConfigError, match='TF_CONFIG must list workers'):
    lingo.Session(toys.Line, tmp_path).Train()
