"""Training on a mesh of logical devices. test_workers.py has it across processes."""

import collections
import json
import logging

import numpy as np
import pytest
import tensorflow as tf

import lingo
import parallel_toys
import toys
from lingo import core, errors, optim, rewrites, runtime
from lingo.core import arrays
from lingo.runtime import run
from lingo.runtime.parallel import train_step
from lingo.runtime.parallel.mesh import grid, sharding
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.storage import checkpoints, history
from lingo.runtime.train import trainer
from parallel_toys import Last, Plan

_MESH = 'data:2,model:2'


def Steps(count, mesh):
  changes = {'task.train.max_steps': count, 'task.train.summary_interval_steps': 1}
  return changes | Plan(mesh=mesh, xla=False)


def Losses(logdir):
  return [r['loss'] for r in history.ReadRecords(logdir / 'metrics.jsonl')]


def Rewrite(cls, **fields):
  return cls.Params().Set(select='TransformerLayer', **fields)


@pytest.mark.slow
@pytest.mark.parametrize(
  ('experiment', 'mesh', 'changes', 'tolerance'),
  [
    (toys.Lm, 'data:2,fsdp:2,model:2', {}, 1e-4),
    (parallel_toys.Moe, 'expert:2,model:2', {}, 1e-4),
    (
      parallel_toys.Lm,
      'fsdp:2,model:2',
      Plan(microbatches=3)
      | {
        'task.rewrites': [
          Rewrite(rewrites.Recompute),
          Rewrite(rewrites.Outline, loop=True),
        ],
        'task.train.optimizer': 'Adafactor',
      },
      1e-4,
    ),
  ],
  ids=['dense', 'experts', 'looped'],
)
def test_thirty_steps_with_dropout_equal_one_device(
  tmp_path, texts, experiment, mesh, changes, tolerance
):
  for name, text in ('one', ''), ('mesh', mesh):
    settings = {'DROPOUT': 0.1, 'BATCH_SIZE': 12} | changes | Steps(30, text)
    toys.Trained(tmp_path / name, settings, experiment, datadir=texts)
  assert len(Losses(tmp_path / 'one')) == 31
  assert Losses(tmp_path / 'mesh') == pytest.approx(Losses(tmp_path / 'one'), tolerance)
  assert json.loads((tmp_path / 'mesh/run.json').read_text())['plan']['mesh'] == mesh


@pytest.mark.slow
@pytest.mark.parametrize(
  'changes',
  [
    {
      'task.train.optimizer': optim.DistributedShampoo.Params().Set(
        root_interval_steps=2
      )
    },
    {'task.rewrites': [rewrites.Expand.Params().Set(select='net')]},
    {'task.rewrites': [rewrites.Outline.Params().Set(select='net.fc[*]')]},
    {'task.rewrites': [rewrites.Lora.Params().Set(select='net.fc[0]', rank=2)]},
    Plan(microbatches=3),
  ],
  ids=['shampoo', 'expand', 'outline', 'lora', 'uneven micro-batches'],
)
def test_what_combines_with_batch_norm(tmp_path, changes):
  frozen = {'task.train.freeze': ['first.b']}  # Its gradient is only rounding.
  for name, mesh in ('one', ''), ('mesh', 'fsdp:2'):
    toys.Trained(
      tmp_path / name, frozen | changes | Steps(5, mesh), parallel_toys.NormedLine
    )
  assert Losses(tmp_path / 'mesh') == pytest.approx(Losses(tmp_path / 'one'), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize('name', ['SGD', 'Momentum', 'Adagrad', 'RMSProp', 'Adam'])
def test_the_other_optimizers(tmp_path, name):
  for run_name, mesh in ('one', ''), ('mesh', 'fsdp:2'):
    toys.Trained(tmp_path / run_name, Steps(5, mesh) | {'task.train.optimizer': name})
  assert Losses(tmp_path / 'mesh') == pytest.approx(Losses(tmp_path / 'one'), 1e-4)


def test_a_host_prepares_only_its_rows(tmp_path, texts):
  session = lingo.Session(toys.Lm, tmp_path, datadir=texts)
  session.Train(0)
  opened, rows = run.Run(tmp_path), np.array([1, 4, 5])
  whole = next(opened.TrainInput(opened.stages[0]).TrainBatches(3))
  own = next(opened.TrainInput(opened.stages[0]).TrainRows(3, None, lambda _: rows))
  assert (own.state, own.part.total) == (whole.state, 6)
  for key, x in whole.batch.FlattenItems():
    np.testing.assert_array_equal(own.batch[key], x[rows])
    np.testing.assert_array_equal(own.part.whole()[key], x)


@pytest.mark.slow
@pytest.mark.parametrize('precision', ['bf16-o2', 'fp16-o2'])
def test_low_precision_weights_keep_their_master_copies(tmp_path, cli, precision):
  flags = 'train', '--model=toys.Line', f'--precision={precision}'
  assert cli(*flags, f'--logdir={tmp_path}/one', '--max_steps=12')[0] == 0
  for count, mesh in (6, 'fsdp:2'), (9, 'none'), (12, 'fsdp:4'):
    more = f'--max_steps={count}', f'--mesh={mesh}'
    assert cli(*flags, f'--logdir={tmp_path}/mesh', *more)[0] == 0
  found, expected = (toys.Saved(tmp_path / name) for name in ('mesh', 'one'))
  masters = [key for key in expected if key.endswith('/master')]
  assert masters and {k: np.asarray(x).dtype.kind for k, x in found.items()} == {
    k: np.asarray(x).dtype.kind for k, x in expected.items()
  }
  toys.AssertClose(*({k: x[k] for k in masters} for x in (found, expected)), 3e-2)


@pytest.mark.slow
def test_each_device_has_its_share_of_bytes(tmp_path, texts):
  changes = Steps(0, 'expert:2,fsdp:2,model:2') | {'task.train.ema_decay': 0.9}
  changes |= {'task.eval.interval_steps': 0}
  toys.Trained(tmp_path, changes, parallel_toys.Moe, datadir=texts)
  model = trainer.Trainer(run.Run(tmp_path), cluster.Team()).position.model
  held = collections.Counter()
  for variable in model.variables.Leaves().values():
    for shard in variable.array.addressable_shards:
      held[shard.device] += shard.data.nbytes
  assert model.variables.optimizer and model.variables.averages
  assert list(held.values()) == [sum(sharding.Report(model)['per_device'].values())] * 8
  wi = model.variables.weights['stack.x_layers[0].fflayer.wi']
  assert wi.shape == [4, 16, 32] and wi.array.addressable_data(0).shape == (2, 8, 16)


@pytest.mark.slow
def test_a_run_moves_between_meshes_and_one_device(tmp_path, texts, monkeypatch):
  changes = {'DROPOUT': 0.1, 'task.train.ema_decay': 0.9, 'task.eval.interval_steps': 0}
  one = toys.Trained(tmp_path / 'one', changes | Steps(8, ''), toys.Lm, datadir=texts)
  logdir = tmp_path / 'moved'
  toys.Trained(logdir, changes | Steps(2, _MESH), toys.Lm, datadir=texts)
  toys.Trained(logdir, Steps(5, 'none'), None)
  with monkeypatch.context() as patch:
    patch.delattr(grid.Variable, '__tf_tensor__')  # Nothing may gather a variable,
    patch.delattr(core.Weight, 'Materialize')  # or load one on a single device.
    moved = toys.Trained(logdir, Steps(8, 'fsdp:2'), None)
    scores = moved.Evaluate(), moved.Decode('dev')
  assert scores[0] == pytest.approx(one.Evaluate(), rel=1e-4)
  assert scores[1] == pytest.approx(one.Decode('dev'), rel=1e-4)
  outputs = 'decoder_dev/decoder_out_000000008.txt'
  assert (logdir / outputs).read_text() == (one.logdir / outputs).read_text()
  found, expected = toys.Saved(logdir), toys.Saved(tmp_path / 'one')
  assert found.pop('run/state') == expected.pop('run/state')
  toys.AssertClose(found, expected, 1e-4)
  assert [x.dtype for x in found.values()] == [expected[key].dtype for key in found]
  exported = lingo.Predictor(moved.Export(tmp_path / 'export'))
  assert exported.Predict('the') == moved.Predict('the')


@pytest.mark.slow
def test_a_resumed_run_has_the_same_bits(tmp_path):
  toys.Trained(tmp_path / 'whole', Steps(6, 'fsdp:2'))
  for count in 3, 6:
    toys.Trained(tmp_path / 'parts', Steps(count, 'fsdp:2'))
  toys.AssertSameBits(toys.Saved(tmp_path / 'parts'), toys.Saved(tmp_path / 'whole'))


@pytest.mark.parametrize(
  'dtype', [tf.float32, tf.bfloat16, tf.float16, tf.int64, tf.bool]
)
def test_pieces_from_several_writers_make_one_checkpoint(tmp_path, dtype):
  whole = tf.cast(np.arange(24).reshape(4, 6) % 5, dtype).numpy()
  parts = []
  for writer, window in enumerate([np.s_[0:2, 0:6], np.s_[2:4, 0:6]]):
    pieces = [('w', arrays.Piece(whole.shape, window, whole[window]))]
    names = checkpoints.WriteParts(tmp_path / 'scratch', writer, pieces)
    parts += [tmp_path / 'scratch' / name for name in names]
  prefix = checkpoints.Add(tmp_path, checkpoints.Checkpoint(3, {}, {}, parts=parts))
  np.testing.assert_array_equal(tf.train.load_variable(str(tmp_path), 'w'), whole)
  stored = checkpoints.Open(prefix).tensors['w']
  np.testing.assert_array_equal(stored.read_part(np.s_[1:4, 2:5]), whole[1:4, 2:5])
  arrays.WriteBundle(tmp_path / 'scratch/whole', {'w': whole})
  stored = arrays.OpenBundle(tmp_path / 'scratch/whole')['w']
  np.testing.assert_array_equal(stored.read_part(np.s_[1:4, 2:5]), whole[1:4, 2:5])
  max(tmp_path.glob('*.data-*')).write_bytes(b'')
  with pytest.raises(arrays.DamagedError):
    checkpoints.Verified(checkpoints.Open(prefix))


@pytest.mark.slow
def test_a_step_that_is_not_finite_changes_nothing(tmp_path):
  changes = {'input.poisoned_steps': [2, 3], 'task.eval.decode_interval_steps': 3}
  changes |= {'task.train.max_nonfinite_steps': 2}
  toys.Trained(tmp_path, changes | Steps(2, 'data:2'))
  before = toys.Weights(tmp_path)
  toys.Trained(tmp_path, changes | Steps(3, 'data:2'))
  assert Last(tmp_path)['skipped'] == 1
  assert np.isfinite(Last(tmp_path, 'dev')['error'])
  toys.AssertSameBits(toys.Weights(tmp_path), before)
  with pytest.raises(errors.RunError, match=r'step 4\. The input feature x is not'):
    toys.Trained(tmp_path, changes | Steps(9, 'data:2'))


@pytest.mark.slow
def test_a_model_grows_on_a_mesh(tmp_path):
  for name, mesh in ('one', ''), ('mesh', 'fsdp:2'):
    changes = Steps(6, mesh) | {'task.train.stages': parallel_toys.GROWTH}
    toys.Trained(tmp_path / name, changes)
  toys.AssertClose(toys.Weights(tmp_path / 'mesh'), toys.Weights(tmp_path / 'one'))


def test_steps_overlap_unless_a_hook_looks(tmp_path, monkeypatch):
  events, start = [], train_step.TrainStep.Start

  def Spy(self, step, *args):
    events.append(f'start {step + 1}')
    finish = start(self, step, *args)
    return lambda: events.append(f'read {step + 1}') or finish()

  monkeypatch.setattr(train_step.TrainStep, 'Start', Spy)
  changes = Steps(5, 'data:2') | {'task.train.save_interval_steps': 3}
  toys.Trained(tmp_path / 'ahead', changes)
  assert ', '.join(events) == (
    'start 1, read 1, start 2, start 3, read 2, read 3, start 4, start 5, read 4, read 5'
  )

  class Looking(runtime.Hook):
    def AfterStep(self, training):
      pass

  events.clear()
  lingo.Session(toys.Line, tmp_path / 'seen', overrides=changes).Train(
    hooks=[Looking()]
  )
  assert events == [f'{verb} {i}' for i in range(1, 6) for verb in ('start', 'read')]
  assert Losses(tmp_path / 'ahead') == Losses(tmp_path / 'seen')
  toys.AssertSameBits(
    *(
      arrays.ReadBundle(tmp_path / f'{x}/train/ckpt-00000003', ['net.fc[0].w'])
      for x in ('ahead', 'seen')
    )
  )


def OnHost(x):
  return tf.ensure_shape(
    tf.numpy_function(np.tanh, [x], x.dtype, stateful=False), x.shape
  )


class Hosted(toys.Regression):
  """Has ops that XLA lacks, before and after the weights."""

  def ComputePredictions(self, theta, input_batch):
    y = self.net.FProp(theta.net, OnHost(input_batch.x))[:, 0]
    core.AddSummary('guess', tf.reduce_mean(y), 'scalar')
    return y

  def Decode(self, input_batch):
    out = super().Decode(input_batch)
    text = tf.strings.as_string(out['error'], precision=2)
    return {
      'name': tf.strings.join([out['name'], text], ' '),
      'error': OnHost(out['error']),
    }


class Ragged(toys.Regression):
  def Decode(self, input_batch):
    kept = input_batch.Transform(lambda x: x[input_batch.weight > 0])
    return super().Decode(kept)


class Unfit(toys.Regression):
  def ComputePredictions(self, theta, input_batch):
    y = super().ComputePredictions(theta, input_batch)
    return y + tf.stop_gradient(OnHost(y))


def LineOf(cls):
  return type(cls.__name__, (toys.Line,), {'Task': parallel_toys.Of(cls)})


@pytest.mark.slow
@pytest.mark.parametrize('cls', [Hosted, Ragged])
def test_ops_that_xla_lacks_run_on_the_host(tmp_path, caplog, cls):
  from tensorboard.backend.event_processing import event_accumulator

  found = []
  for name, mesh in ('one', ''), ('mesh', 'fsdp:2'):
    session = toys.Trained(tmp_path / name, Steps(3, mesh), LineOf(cls))
    events = event_accumulator.EventAccumulator(str(session.logdir / 'train')).Reload()
    shown = events.Tensors('guess') if cls is Hosted else []
    guesses = [float(tf.make_ndarray(x.tensor_proto)) for x in shown]
    assert len(guesses) == 3 * (cls is Hosted)
    found.append([*Losses(session.logdir), session.Decode('dev')['error'], *guesses])
  assert found[1] == pytest.approx(found[0], rel=1e-4)
  warnings = [r.message for r in caplog.records if r.levelno >= logging.WARNING]
  assert any('gathers the whole model' in x for x in warnings) == (cls is Ragged)


def test_such_an_op_between_weights_and_loss_is_refused_by_name(tmp_path):
  with pytest.raises(
    errors.ConfigError, match=r'cannot run on a mesh.*PyFuncStateless'
  ):
    toys.Trained(tmp_path, Steps(1, 'data:2'), LineOf(Unfit))


def test_inspect_prints_the_layout(cli):
  flags = 'inspect', '--model=toys.Lm'
  assert '[fsdp, hidden/model]' in cli(*flags, '--mesh=fsdp:2,model:2')[1]
  found = json.loads(cli(*flags, f'--mesh={_MESH}', '--json')[1])
  assert found['layout']['emb.wm'] == {
    'axes': ['vocab', None],
    'split_over': ['model', None],
    'share': [24, 16],
    'weight_bytes': 24 * 16 * 4,
    'optimizer_bytes': 2 * 24 * 16 * 4 + 8,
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
    ('--mesh=model:2 --workers=3', '--workers=3 does not divide the 2 devices'),
    ('--mesh=model:2 --model=toys.Line', "'model' axis has nothing to split"),
    ('--mesh=expert:2', "'expert' axis has nothing to split"),
    ('--mesh=fsdp:7', 'no weight has a free axis that 7 divides'),
    ('--mesh=model:2 --stages=2', 'combine with pipeline stages'),
    ('--mesh=model:2 --replicas=2', 'combine with --replicas=2'),
    ('--mesh=model:2 --lanes=2', 'combine with --lanes=2'),
  ],
)
def test_refusals(cli, tmp_path, flags, message):
  logdir = tmp_path / 'run'
  status, _, err = cli('train', '--model=toys.Lm', f'--logdir={logdir}', *flags.split())
  assert (status, logdir.exists()) == (2, False)
  assert message in err
