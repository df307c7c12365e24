import json
import logging
import threading

import numpy as np
import pytest
import tensorflow as tf

import lingo
import toys
from lingo import core, errors, layers, optim
from lingo.runtime.storage import checkpoints
from lingo.runtime.train import prefetch


def Steps(logdir):
  return checkpoints.Steps(logdir / 'train')


def test_one_seed_gives_one_result(tmp_path):
  for name, seed in ('a', 1), ('b', 1), ('c', 2):
    toys.Trained(tmp_path / name, seed=seed)
  toys.AssertSameBits(toys.Saved(tmp_path / 'a'), toys.Saved(tmp_path / 'b'))
  assert not np.allclose(*(toys.Weights(tmp_path / n)['net.fc[0].w'] for n in 'ac'))


def test_a_step_equals_numpy(tmp_path):
  settings = {
    'task.train.optimizer': 'SGD',
    'task.net.hidden_layer_dims': [1],
    'task.net.activation': ['NONE'],
  }
  session = lingo.Session(
    toys.Line, tmp_path, overrides=settings | {'task.train.plan.xla': True}
  )
  w = session.task.vars.net.fc[0].w.numpy()[:, 0]
  session.Train(1)
  batch = next(session.task.input_generator.TrainBatches()).batch
  grad = 2 * batch.x.T @ ((batch.x @ w - batch.y) * batch.weight) / batch.weight.sum()
  np.testing.assert_allclose(session.task.vars.net.fc[0].w[:, 0], w - 0.05 * grad, 1e-5)


def test_records_and_evaluation(tmp_path):
  session = toys.Trained(
    tmp_path, {'task.train.summary_interval_steps': 4, 'task.eval.interval_steps': 5}
  )
  records = [
    json.loads(line) for line in (tmp_path / 'metrics.jsonl').read_text().splitlines()
  ]
  assert [(r['step'], r['dataset']) for r in records] == [
    (1, 'train'),
    (4, 'train'),
    (5, 'dev'),
    (6, 'train'),
    (6, 'dev'),
  ]
  assert lingo.Session(logdir=tmp_path).Evaluate()['loss'] == records[-1]['loss']
  error = session.Decode('dev')['error']
  lines = (tmp_path / 'decoder_dev/decoder_out_000000006.txt').read_text().splitlines()
  assert len(lines) == 20
  assert np.mean([float(line.split('\t')[1]) for line in lines]) == pytest.approx(error)


@pytest.mark.parametrize(
  'plan', [{'microbatches': 3}, {'lanes': 2}, {'microbatches': 8, 'xla': True}]
)
def test_parts_of_a_batch_equal_the_whole_with_dropout(tmp_path, plan):
  settings = {'task.net.dropout.keep_prob': 0.7}
  toys.Trained(tmp_path / 'whole', settings)
  toys.Trained(
    tmp_path / 'parts', settings | {f'task.train.plan.{k}': v for k, v in plan.items()}
  )
  toys.AssertClose(toys.Weights(tmp_path / 'parts'), toys.Weights(tmp_path / 'whole'))


def test_evaluation_uses_the_averaged_weights(tmp_path):
  session = lingo.Session(toys.Line, tmp_path, overrides={'task.train.ema_decay': 0.2})
  average = session.task.vars.net.fc[1].w.numpy()
  for step in range(3):
    session.Train(step + 1)
    decay = min(0.2, (1 + step) / (10 + step))
    average = decay * average + (1 - decay) * session.task.vars.net.fc[1].w.numpy()
  np.testing.assert_allclose(toys.Saved(tmp_path)['ema/net.fc[1].w'], average, 1e-5)
  plain = lingo.Session(logdir=tmp_path, overrides={'task.train.ema_decay': 0.0})
  assert (
    lingo.Session(logdir=tmp_path).Evaluate() == session.Evaluate() != plain.Evaluate()
  )


def test_several_learners_train_their_own_weights(tmp_path):
  class Two(toys.Line):
    def Task(self):
      p = toys.Regression.Params()
      learner = optim.Learner.Params().Set(optimizer=optim.SGD.Params())
      p.train.Set(
        max_steps=1,
        learner=[
          learner.Copy().Set(name='loss', learning_rate=0.05, freeze=['net.fc[1]']),
          learner.Copy().Set(name='absolute', learning_rate=0.0, freeze=['net.fc[0]']),
        ],
      )
      return p

  toys.Trained(tmp_path / 'two', experiment=Two)
  alone = {
    'task.train.optimizer': 'SGD',
    'task.train.freeze': ['net.fc[1]'],
    'task.train.max_steps': 1,
  }
  toys.Trained(tmp_path / 'one', alone)
  toys.AssertClose(toys.Weights(tmp_path / 'two'), toys.Weights(tmp_path / 'one'))
  with pytest.raises(errors.ConfigError, match='no effect'):
    toys.Trained(tmp_path / 'x', {'task.train.learning_rate': 1.0}, Two)


def test_keeps_the_last_and_the_best_and_stops_early(tmp_path):
  session = toys.Trained(
    tmp_path,
    {
      'task.train.max_steps': 50,
      'task.train.save_interval_steps': 1,
      'task.train.save_max_to_keep': 2,
      'task.train.early_stop.window': 6,
      'task.eval.interval_steps': 2,
      'task.eval.best_is_highest': True,
    },
  )
  assert Steps(tmp_path) == [2, 7, 8]
  assert session.History()[-1]['step'] == 8
  assert session.Restore('best') == 2
  lingo.Session(logdir=tmp_path).Train()
  assert Steps(tmp_path) == [2, 7, 8]


def test_scoring_and_stopping_can_start_late(tmp_path):
  settings = {
    'task.train.max_steps': 50,
    'task.train.early_stop.window': 1,
    'task.train.early_stop.min_steps': 8,
    'task.eval.interval_steps': 2,
    'task.eval.start_eval_after': 3,
    'task.eval.decode_interval_steps': 2,
    'task.eval.start_decoder_after': 7,
    'task.eval.best_is_highest': True,
  }
  records = toys.Trained(tmp_path, settings).History('dev')
  assert [(r['step'], 'error' in r) for r in records] == [
    (4, False),
    (6, False),
    (8, True),
  ]


def test_keeps_a_checkpoint_every_so_many_hours_and_opens_it(tmp_path):
  settings = {
    'task.train.save_interval_steps': 1,
    'task.train.save_max_to_keep': 1,
    'task.train.save_keep_checkpoint_every_n_hours': 1.0,
  }
  toys.Trained(tmp_path, settings)
  assert Steps(tmp_path) == [1, 6]
  first = {'task.eval.load_checkpoint_from': str(tmp_path / 'train/ckpt-00000001')}
  assert lingo.Session(logdir=tmp_path, overrides=first).step == 1


def test_a_non_finite_step_changes_nothing(tmp_path, caplog):
  session = toys.Trained(
    tmp_path,
    {
      'input.poisoned_steps': [2],
      'task.train.max_steps': 2,
      'task.train.ema_decay': 0.5,
      'task.net.batch_norm': True,
    },
  )
  before = toys.Saved(tmp_path)
  session.Train(3)
  after = toys.Saved(tmp_path)
  for key in ('global_step', 'run/state'):
    assert before.pop(key) != after.pop(key)
  toys.AssertSameBits(before, after)
  assert 'Step 3 is not finite' in caplog.text
  assert session.History()[-1]['loss'] is None


class Root(layers.DropoutLayer):
  def FProp(self, theta, inputs):
    return tf.sqrt(inputs * 0)


class Log(layers.DropoutLayer):
  def FProp(self, theta, inputs):
    return tf.math.log(inputs * 0)


@pytest.mark.parametrize(('layer', 'kind'), [(Log, 'output'), (Root, 'gradient')])
def test_repeated_non_finite_steps_name_the_layer(tmp_path, layer, kind):
  dropouts = [layer.Params(), layers.DropoutLayer.Params()]
  with pytest.raises(errors.RunError, match=rf'non-finite {kind} is net.dropout\[0\] '):
    toys.Trained(tmp_path, {'task.net.dropout': dropouts})


class Printing(layers.DropoutLayer):
  def FProp(self, theta, inputs):
    return inputs + tf.stop_gradient(tf.strings.to_number(tf.as_string(inputs)))


def test_falls_back_when_xla_refuses_an_op(tmp_path):
  settings = {'task.net.dropout': Printing.Params()}
  assert (
    toys.Trained(tmp_path / 'a', settings | {'task.train.plan.xla': None}).step == 6
  )
  assert json.loads((tmp_path / 'a/run.json').read_text())['plan']['xla'] is False
  with pytest.raises(errors.ConfigError, match='xla=False'):
    toys.Trained(tmp_path / 'b', settings | {'task.train.plan.xla': True})


class Counting(layers.DropoutLayer):
  def _CreateLayerVariables(self):
    self.CreateVariable('seen', core.WeightParams([]), trainable=False)

  def PostTrainingStepUpdate(self):
    self.vars.seen.assign(tf.cast(core.GetGlobalStep(), tf.float32))


def test_post_training_step_update(tmp_path):
  toys.Trained(tmp_path, {'task.net.dropout': Counting.Params()})
  assert toys.Weights(tmp_path)['net.dropout[0].seen'] == 6


def test_a_watchdog_reports_stalled_input(caplog):
  released = threading.Event()

  def Stalls():
    released.wait()
    yield 1

  items = prefetch.Prefetcher(Stalls(), stall_seconds=0.01)
  with caplog.at_level(logging.WARNING):
    assert items.Next(give_up=lambda: 'stalled' in caplog.text) is None
  released.set()
  assert items.Next(give_up=lambda: False) == 1
  items.close()


def test_an_evaluator_follows_a_live_run(tmp_path):
  settings = {
    'task.train.save_interval_steps': 2,
    'task.eval.eval_all_checkpoints': True,
  }
  trainer = lingo.Session(toys.Line, tmp_path, overrides=settings)
  steps = trainer.Restore()
  follower = lingo.Session(logdir=tmp_path)
  thread = threading.Thread(target=trainer.Train)
  thread.start()
  losses = {step: follower.Evaluate()['loss'] for step in follower.Follow()}
  thread.join()
  assert [steps, *losses] == [0, 2, 4, 6]
  assert losses[6] == trainer.Evaluate()['loss']


def test_save_keeps_weights_assigned_by_hand(tmp_path):
  toys.Trained(tmp_path)
  before, session = toys.Saved(tmp_path), lingo.Session(logdir=tmp_path)
  session.task.vars.net.fc[1].b.assign([7.0])
  session.Save()
  toys.AssertSameBits(toys.Saved(tmp_path), before | {'net.fc[1].b': np.float32([7])})


class Sometimes(toys.Regression):
  def ComputeLoss(self, theta, predictions, input_batch):
    metrics, _ = super().ComputeLoss(theta, predictions, input_batch)
    return metrics | {'never': (0.0, 0.0)}, {}

  def DerivedMetrics(self, means):
    return {'twice': 2 * means['loss'], 'never_twice': 2 * means['never']}


def test_a_metric_of_weight_0_is_absent_and_stops_nothing(tmp_path, caplog):
  settings = {
    'task.cls': (Sometimes),
    'task.eval.best_metric': 'never',
    'task.eval.interval_steps': 1,
    'task.train.early_stop.window': 1,
  }
  session = toys.Trained(tmp_path, settings)
  assert session.step == 6 and 'had a weight of 0' in caplog.text
  for record in session.History()[-1], session.History('dev')[-1], session.Evaluate():
    assert record['twice'] == 2 * record['loss'] and not {'never', 'never_twice'} & set(
      record
    )


def test_the_best_metric_can_name_its_data_set(tmp_path, cli):
  class Two(toys.Line):
    def Test(self):
      return toys.Points.Params().Set(num_samples=8, random_seed=5)

  settings = {'task.eval.interval_steps': 1, 'task.eval.best_metric': 'test/absolute'}
  session = toys.Trained(tmp_path, settings | {'task.train.learning_rate': 0.9}, Two)
  best = {
    d: min(session.History(d), key=lambda r: r['absolute'])['step']
    for d in ('dev', 'test')
  }
  assert session.Restore('best') == best['test']
  summary = json.loads(cli('compare', tmp_path, '--json')[1])[str(tmp_path)]
  assert (summary['metric'], summary['best_step']) == ('test/absolute', best['test'])


def test_tensorboard_tells_apart_runs_whose_folders_share_a_name(tmp_path):
  from tensorboard.plugins.hparams import metadata

  groups = set()
  for name in 'a/run', 'b/run':
    (file,) = toys.Trained(tmp_path / name, {'task.train.max_steps': 0}).logdir.glob(
      '*.hparams'
    )
    (value,) = [
      v for e in tf.compat.v1.train.summary_iterator(str(file)) for v in e.summary.value
    ]
    content = value.metadata.plugin_data.content
    groups.add(metadata.parse_session_start_info_plugin_data(content).group_name)
  assert len(groups) == 2


def test_a_follower_that_cannot_load_the_weights_fails(tmp_path):
  toys.Trained(tmp_path)
  follower = lingo.Session(logdir=tmp_path, overrides={'WIDTH': 7})
  with pytest.raises(errors.ConfigError, match='does not fit'):
    list(follower.Follow())
