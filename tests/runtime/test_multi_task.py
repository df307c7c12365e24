import collections
import json

import numpy as np
import pytest

import lingo
import toys
from lingo import config, core, errors, model, optim
from lingo.compat import base_model, multitask_model, task_scheduler


def _Named(**values):
  p = config.Params()
  for name, value in values.items():
    p.Define(name, value, '')
  return p


def _Task(rate):
  p = toys.Line().Task()
  p.train = p.cls.Params().train.Set(learning_rate=rate, optimizer=optim.SGD.Params())
  return p


class Pair(lingo.MultiTaskModelParams):
  SHARED = ('net.fc[0]',)

  def Train(self):
    return _Named(a=toys.Points.Params(), b=toys.Points.Params().Set(random_seed=5))

  def Dev(self):
    dev = toys.Line().Dev()
    return _Named(a=dev, b=dev.Copy().Set(num_samples=12))

  def Model(self):
    p = model.MultiTaskModel.Params().Set(shared=list(self.SHARED))
    p.task_params = _Named(a=_Task(0.05), b=_Task(0.01))
    p.train.Set(max_steps=6, summary_interval_steps=1).plan.xla = False
    return p


def _Losses(session):
  return [record['loss'] for record in session.History()]


@pytest.fixture(scope='module')
def pair(tmp_path_factory):
  return toys.Trained(tmp_path_factory.mktemp('pair'), experiment=Pair)


def test_each_step_is_one_tasks_own_sgd_on_shared_weights(pair, tmp_path):
  start = lingo.Session(Pair, tmp_path).task
  w = {x.path.removeprefix('tasks.'): np.float64(x.variable) for x in start.Weights()}
  assert not any(path.startswith('b.net.fc[0]') for path in w)
  losses = []
  for step in range(6):
    name, rate, seed = [('a', 0.05, 0), ('b', 0.01, 5)][step % 2]
    source = toys.Points.Params().Set(random_seed=seed).Instantiate()
    x = next(source.TrainBatches(step // 2)).batch
    first, last = 'a.net.fc[0]', f'{name}.net.fc[1]'
    hidden = np.tanh(x.x @ w[f'{first}.w'] + w[f'{first}.b'])
    error = hidden @ w[f'{last}.w'] + w[f'{last}.b'] - x.y[:, None]
    share = x.weight[:, None] / x.weight.sum()
    losses.append((share * error**2).sum())
    up = 2 * share * error
    down = up @ w[f'{last}.w'].T * (1 - hidden**2)
    for layer, given, grad in (last, hidden, up), (first, x.x, down):
      w[f'{layer}.w'] -= rate * given.T @ grad
      w[f'{layer}.b'] -= rate * grad.sum(0)
  assert _Losses(pair) == pytest.approx(losses, 1e-4)
  assert [x['learning_rate'] for x in pair.History()] == pytest.approx([0.05, 0.01] * 3)
  assert pair.History()[1]['b/loss'] == pytest.approx(losses[1], 1e-4)


def test_a_resume_is_exact_under_drawn_tasks(tmp_path):
  settings = {
    'task.task_schedule.weights': {'a': 2, 'b': 1},
    'task.train.ema_decay': 0.9,
  }
  whole = toys.Trained(tmp_path / 'whole', settings, Pair)
  assert {'a/loss', 'b/loss'} <= {key for x in whole.History() for key in x}
  lingo.Session(Pair, tmp_path / 'cut', overrides=settings).Train(3)
  lingo.Session(logdir=tmp_path / 'cut').Train(6)
  np.testing.assert_equal(toys.Weights(tmp_path / 'cut'), toys.Weights(whole.logdir))


@pytest.mark.slow
@pytest.mark.parametrize(
  'plan', ['xla=True', 'microbatches=2', 'replicas=2', 'stages=2', 'mesh=data:2']
)
def test_every_plan_gives_the_same_losses(pair, plan, tmp_path):
  session = toys.Trained(tmp_path, [f'task.train.plan.{plan}'], Pair)
  assert _Losses(session) == pytest.approx(_Losses(pair), 1e-4)
  assert session.Evaluate() == pytest.approx(pair.Evaluate(), 1e-4)


def test_tasks_are_scored_together_or_alone(pair, cli):
  both = pair.Evaluate('dev')
  assert set(both) == {'loss', 'a/loss', 'a/absolute', 'b/loss', 'b/absolute'}
  assert set(pair.Decode('dev')) == {'a/error', 'b/error'}
  lines = (pair.logdir / 'decoder_dev/outputs-00000006.jsonl').read_text().splitlines()
  assert collections.Counter(json.loads(x)['key'][0] for x in lines) == {
    'a': 20,
    'b': 12,
  }
  alone = json.loads(cli('eval', f'--logdir={pair.logdir}', '--task=b', '--json')[1])
  assert alone['loss'] == alone['b/loss'] == both['b/loss'] and 'a/loss' not in alone
  status, _, err = cli('eval', f'--logdir={pair.logdir}', '--task=c')
  assert status == 2 and "There is no task 'c'" in err


def test_an_export_has_every_tasks_subgraphs_or_one_tasks(pair, cli, tmp_path):
  x = np.eye(4, dtype=np.float32)
  whole = lingo.Predictor(pair.Export(tmp_path / 'whole'))
  a, b = (whole.Run('y', subgraph_name=f'{name}.default', x=x) for name in 'ab')
  assert not np.allclose(a, b)
  np.testing.assert_allclose(
    whole.Run('twice', subgraph_name='b.lingvo_style', x=x), 2 * b
  )
  assert (
    cli('export', f'--logdir={pair.logdir}', '--task=b', f'--out={tmp_path}/b')[0] == 0
  )
  np.testing.assert_allclose(lingo.Predictor(tmp_path / 'b').Run('y', x=x), b)


def test_training_one_task_leaves_the_others_own_weights(tmp_path):
  before = lingo.Session(Pair, tmp_path / 'start').task.tasks.a.net.theta.fc
  after = toys.Trained(
    tmp_path / 'b', {'task.only': 'b'}, Pair
  ).task.tasks.a.net.theta.fc
  np.testing.assert_array_equal(after[1].w, before[1].w)
  assert not np.allclose(after[0].w, before[0].w)


def test_a_later_task_warm_starts_and_freezes_what_it_shares(tmp_path):
  source = toys.Trained(tmp_path / 'source')
  settings = {
    'task.only': 'b',
    'task.task_params.b.train.warm_start.checkpoint': str(source.logdir),
    'task.task_params.b.train.freeze': ['net.fc[0]'],
  }
  session = toys.Trained(tmp_path / 'run', settings, Pair)
  ours, theirs = session.task.tasks.b.net.theta.fc, source.task.net.theta.fc
  np.testing.assert_array_equal(ours[0].w, theirs[0].w)
  assert not np.array_equal(ours[1].w, theirs[1].w)
  assert 'b/grad_norm/all' in session.History()[-1]


def test_a_data_set_may_leave_a_task_out(tmp_path):
  session = lingo.Session(Pair, tmp_path, overrides={'datasets.dev.inputs.b': None})
  assert set(session.Decode('dev')) == {'a/error'}


@pytest.mark.parametrize(
  ('experiment', 'setting', 'message'),
  [
    (Pair, "SHARED=('nett',)", "'nett', which selects no weight"),
    (Pair, 'task.train.learning_rate=0.1', 'its own learner'),
    (Pair, "task.task_schedule.weights={'c':1}", "names 'c'"),
    (Pair, "task.task_schedule.weights={'a':0}", 'not all 0'),
    (Pair, 'task.task_params.b.net.hidden_layer_dims=[5,1]', 'cannot share'),
    (Pair, 'input.batch_size=4', 'for each task'),
    (toys.Line, 'task.only=a', 'this model has one'),
  ],
)
def test_mistakes_are_named(experiment, setting, message, tmp_path):
  with pytest.raises(errors.ConfigError, match=message):
    toys.Trained(tmp_path, [setting], experiment)


def _Share(schedule, steps):
  made = schedule.Instantiate()
  return np.mean([made.Choose(step, ['a', 'b'], 0) == 'a' for step in steps])


def test_weights_can_change_with_the_step():
  later = optim.PiecewiseConstantSchedule.Params().Set(
    boundaries=[400], values=[0, 3.0]
  )
  p = model.TaskSchedule.Params().Set(weights={'a': later, 'b': 1})
  assert _Share(p, range(400)) == 0
  assert _Share(p, range(401, 1000)) == pytest.approx(0.75, abs=0.05)


def test_lingvos_schedulers():
  s = task_scheduler
  constant = s.ConstantScheduler.Params().Set(task_probs=[('a', 0.8), ('b', 0.2)])
  assert _Share(constant, range(2000)) == pytest.approx(0.8, abs=0.03)
  moving = {'alpha': 1e-5, 'task_probs': [('a', (0.5, 0)), ('b', (0.5, 1))]}
  for cls in s.ExponentialScheduler, s.SigmoidScheduler:
    assert _Share(cls.Params().Set(**moving), range(2000)) == pytest.approx(
      0.5, abs=0.03
    )
    assert _Share(cls.Params().Set(**moving), range(10**6, 10**6 + 99)) == 0
  turns = s.RoundRobinScheduler.Params().Set(tasks=['b', 'a'])
  stays = s.SequentialScheduler.Params().Set(task_steps=[('b', 4), ('a', 1), ('b', 1)])
  both = s.PieceWiseScheduler.Params().Set(schedule_steps=[(turns, 3), (stays, 9)])
  assert ''.join(map(both.Instantiate().Sample, range(8))) == 'abababbb'


class Encoding(toys.Regression):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('encoder', self.params.encoder)


def test_lingvos_ways_to_share():
  def Names(p):
    p.task_params = _Named(a=Encoding.Params(), b=Encoding.Params())
    for key, task in p.task_params.IterParams():
      task.Set(name='t', encoder=task.net.Copy())
      task.encoder.hidden_layer_dims = [3, 2 + (key == 'b' and 'encoder_to_share' in p)]
    weights = core.BuildModel(p, dry=True).Weights()
    return {w.name.split('/fflayer')[0].rsplit('/', 3)[0] for w in weights}

  plain = {f'{task}/t/{part}' for task in 'ab' for part in ('net', 'encoder')}
  assert Names(base_model.MultiTaskModel.Params()) == plain
  encoder = multitask_model.SharedEncoderModel.Params().Set(encoder_to_share='b')
  assert Names(encoder) == plain - {'b/t/encoder'}
  regex = multitask_model.RegExSharedVariableModel.Params()
  assert Names(regex.Set(variable_renaming_rules=[('./t/net/(.*)', 'net/%s')])) == (
    plain - {'b/t/net'}
  )
  with pytest.raises(errors.ConfigError, match='matches no variable'):
    Names(regex.Set(variable_renaming_rules=[('other/(.*)', '%s')]))
