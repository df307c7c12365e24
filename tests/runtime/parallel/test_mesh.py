"""Training on a mesh of logical devices. test_workers.py has it across processes."""

import collections
import json

import numpy as np
import pytest
from tensorflow.experimental import dtensor

import lingo
import parallel_toys
import toys
from lingo.runtime import run
from lingo.runtime.parallel.mesh import propagation, sharding
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.step import flops
from lingo.runtime.train import trainer
from parallel_toys import Last, Plan

_MESH = 'data:2,model:2'


def Steps(count, mesh):
  return {'task.train.max_steps': count} | Plan(mesh=mesh, xla=False)


@pytest.mark.slow
@pytest.mark.parametrize('experiment', [toys.Lm, parallel_toys.Moe])
def test_thirty_steps_equal_one_device(tmp_path, texts, experiment):
  for name, mesh in ('one', ''), ('mesh', _MESH):
    toys.Trained(tmp_path / name, Steps(30, mesh), experiment, datadir=texts)
  for dataset in 'train', 'dev':
    expected = Last(tmp_path / 'one', dataset)
    assert Last(tmp_path / 'mesh', dataset) == pytest.approx(expected, rel=1e-3)
  assert json.loads((tmp_path / 'mesh/run.json').read_text())['plan']['mesh'] == _MESH


@pytest.mark.slow
def test_each_device_has_its_share_of_bytes_and_work(tmp_path, texts, monkeypatch):
  choose, ways = propagation.Choose, []

  def Spy(op, *args):
    needed, found = choose(op, *args)
    if flops.OfOperation(op) and 'model/' in op.name:  # Not the optimizer's products.
      ways.append((flops.OfOperation(op), {by for x in needed for by in x if by}))
    return needed, found

  monkeypatch.setattr(propagation, 'Choose', Spy)
  changes = Steps(2, _MESH) | {'task.train.ema_decay': 0.9}
  toys.Trained(tmp_path, changes | Steps(0, _MESH), parallel_toys.Moe, datadir=texts)
  opened = run.Run(tmp_path)
  opened.config.task.train.max_steps = 2
  live = trainer.Trainer(opened, cluster.Team())
  live.Train([])
  model, held, kinds = live.position.model, collections.Counter(), set()
  for key, variable in model.variables.Leaves().items():
    whole = variable.shape.num_elements() * variable.dtype.size
    weight = model.weights[key.path]
    is_split = any(weight.axes or ()) and key.slot != 'count'
    kinds |= set(weight.axes) if is_split else set()
    for part in dtensor.unpack(variable.value):
      size = part.shape.num_elements() * variable.dtype.size
      assert size == (whole // 2 if is_split else whole), key
      held[part.backing_device] += size
  assert kinds == {None, 'heads', 'vocab', 'experts'}
  assert model.variables.optimizer and model.variables.averages
  assert list(held.values()) == [sum(sharding.Report(model)['per_device'].values())] * 4
  mine = sum(work / 2 ** len(axes) for work, axes in ways)
  assert 0.25 <= mine / sum(work for work, _ in ways) < 0.3


@pytest.mark.slow
def test_a_run_moves_between_meshes_and_one_device(tmp_path, texts):
  changes = {'DROPOUT': 0.1, 'task.train.ema_decay': 0.9}
  one = toys.Trained(tmp_path / 'one', changes | Steps(8, ''), toys.Lm, datadir=texts)
  logdir = tmp_path / 'moved'
  toys.Trained(logdir, changes | Steps(2, ''), toys.Lm, datadir=texts)
  for count, mesh in (4, _MESH), (6, 'none'), (8, 'model:2'):
    moved = toys.Trained(logdir, Steps(count, mesh), None)
  found, expected = toys.Saved(logdir), toys.Saved(tmp_path / 'one')
  assert found.pop('run/state') == expected.pop('run/state')
  toys.AssertClose(found, expected, 1e-4)
  assert [x.dtype for x in found.values()] == [expected[key].dtype for key in found]
  assert moved.Evaluate() == pytest.approx(one.Evaluate(), rel=1e-4)
  exported = lingo.Predictor(moved.Export(tmp_path / 'export'))
  assert exported.Predict('the') == moved.Predict('the')


def test_a_resumed_run_has_the_same_bits(tmp_path):
  toys.Trained(tmp_path / 'whole', Steps(6, 'data:2'))
  for count in 3, 6:
    toys.Trained(tmp_path / 'parts', Steps(count, 'data:2'))
  toys.AssertSameBits(toys.Saved(tmp_path / 'parts'), toys.Saved(tmp_path / 'whole'))


def test_a_step_that_is_not_finite_changes_nothing(tmp_path):
  changes = {'input.poisoned_steps': [2], 'task.eval.decode_interval_steps': 3}
  toys.Trained(tmp_path, changes | Steps(2, 'data:2'))
  before = toys.Weights(tmp_path)
  toys.Trained(tmp_path, changes | Steps(3, 'data:2'))
  assert Last(tmp_path)['skipped'] == 1
  assert np.isfinite(Last(tmp_path, 'dev')['error'])
  toys.AssertSameBits(toys.Weights(tmp_path), before)


def test_a_model_grows_on_a_mesh(tmp_path):
  for name, mesh in ('one', ''), ('mesh', 'data:2'):
    changes = Steps(6, mesh) | {'task.train.stages': parallel_toys.GROWTH}
    toys.Trained(tmp_path / name, changes)
  toys.AssertClose(toys.Weights(tmp_path / 'mesh'), toys.Weights(tmp_path / 'one'))


def test_inspect_prints_the_layout(cli):
  flags = 'inspect', '--model=toys.Lm', f'--mesh={_MESH}'
  assert '[-, hidden/model]' in cli(*flags)[1]
  found = json.loads(cli(*flags, '--json')[1])
  assert found['layout']['emb.wm'] == {
    'axes': ['vocab', None],
    'split_over': ['model', None],
    'share': [24, 16],
    'weight_bytes': 24 * 16 * 4,
    'optimizer_bytes': 2 * 24 * 16 * 4 + 4,
  }
  assert 0.5 < found['per_device']['weight_bytes'] / found['weight_bytes'] < 0.55


@pytest.mark.parametrize(
  ('flags', 'message'),
  [
    ('--mesh=2x2', 'plan.mesh must give a size'),
    ('--mesh=data:0', 'plan.mesh must give a size'),
    ('--mesh=data:2,data:2', 'plan.mesh must give a size'),
    ('--mesh=heads:2', 'plan.mesh must give a size'),
    ('--mesh=data:9999,model:9999', 'the most is'),
    ('--mesh=model:3', "model:3 does not divide the 'heads' axis of stack"),
    ('--mesh=data:4', 'data:4 does not divide the batch of 6 rows'),
    ('--mesh=model:2 --workers=3', '--workers=3 does not divide the 2 devices'),
    ('--mesh=model:2 --model=toys.Line', 'has nothing to split'),
    ('--mesh=model:2 --stages=2', 'combine with pipeline stages'),
    ('--mesh=model:2 --replicas=2', 'combine with --replicas=2'),
    ('--mesh=model:2 --lanes=2', 'combine with --lanes=2'),
    ('--mesh=model:2 --microbatches=2', 'combine with --microbatches=2'),
    ('--mesh=model:2 --set=task.train.plan.xla=True', 'combine with task.train.plan'),
    ('--mesh=model:2 --recompute=TransformerLayer', 'with the rewrite Recompute'),
    ('--mesh=model:2 --outline=TransformerLayer', 'with the rewrite Outline'),
  ],
)
def test_refusals(cli, tmp_path, flags, message):
  logdir = tmp_path / 'run'
  status, _, err = cli('train', '--model=toys.Lm', f'--logdir={logdir}', *flags.split())
  assert (status, logdir.exists()) == (2, False)
  assert message in err
