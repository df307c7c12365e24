"""Child tasks, warm starts and branches."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import lingo
import tiny_pretrained
import toys
from lingo import core, errors, layers, model, rewrites
from lingo.config import stored
from lingo.tasks import pretrained

_QUICK = {'task.train.plan.xla': False, 'task.train.max_steps': 2}


class Taught(toys.Regression):
  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('teacher', toys.Regression.Params(), 'A task that only the loss reads.')
    return p

  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('teacher', self.params.teacher)

  def ComputeLoss(self, theta, predictions, input_batch):
    target = self.teacher.ComputePredictions(theta.teacher, input_batch)
    return super().ComputeLoss(
      theta, predictions, core.NestedMap(input_batch, y=target)
    )


class Distilled(toys.Line):
  def Task(self):
    p = Taught.Params()
    p.train = super().Task().train.Set(freeze=['teacher'])
    return p


def Under(top, weights):
  return {k.removeprefix(top): x for k, x in weights.items() if k.startswith(top)}


@pytest.fixture(scope='module')
def source(tmp_path_factory):
  settings = {
    'task.net.dropout.keep_prob': 0.8,
    'task.train.save_interval_steps': 2,
    'task.train.ema_decay': 0.5,
    'task.train.summary_interval_steps': 1,
  }
  return toys.Trained(tmp_path_factory.mktemp('source'), settings).logdir


@pytest.fixture(scope='module')
def lm(tmp_path_factory):
  top = tmp_path_factory.mktemp('lm')
  corpus = toys.WriteCorpus(top / 'corpus/train.txt')
  toys.WriteCorpus(corpus / 'dev.txt', 20, seed=1)
  shutil.copytree(corpus, top / 'other')
  (top / 'other/train.txt').write_text(
    (corpus / 'train.txt').read_text() + 'zebu jumps\n' * 300
  )
  return toys.Trained(top / 'run', _QUICK, toys.Lm, datadir=corpus)


def test_a_child_has_its_pretrained_weights_under_its_own_and_its_parent_s_rewrites(
  tmp_path,
):
  p = pretrained.TaskParams(tiny_pretrained.WriteGpt2(tmp_path / 'model'))
  ids, alone = np.array([[5, 6, 7]]), p.Instantiate()
  p.rewrites = [*p.rewrites, rewrites.Lora.Params().Set(select='stack.**.query')]
  fused = rewrites.Replace.Params().Set(
    select='teacher.**.value', new_class=layers.LoraMultiHeadedProjectionLayer
  )
  task = Taught.Params().Set(teacher=p, rewrites=[fused]).Instantiate()
  with core.SetEval(True):
    np.testing.assert_allclose(
      task.teacher.Logits(task.theta.teacher, ids),
      alone.Logits(alone.theta, ids),
      atol=1e-6,
    )
  trainable = {w.path for w in task.Weights() if w.trainable}
  assert 'net.fc[0].w' in trainable
  assert trainable - {w.path for w in task.net.Weights()} == {
    w.path for w in task.Weights() if '.lora_' in w.path
  }


def test_a_child_keeps_its_own_precision():
  p = Taught.Params().Set(rewrites=[rewrites.Precision.Params().Set(level=2)])
  p.teacher.rewrites = [
    rewrites.Precision.Params().Set(
      dtype=tf.float16, level=2, float32_weights=['net.fc[1]']
    )
  ]
  task = p.Instantiate()
  layers_ = task.net.fc[0], task.teacher.net.fc[0], task.teacher.net.fc[1]
  assert [x.vars.w.dtype for x in layers_] == [tf.bfloat16, tf.float16, tf.float32]
  assert task.scales_loss


def test_a_stored_run_from_before_children_had_rewrites_keeps_its_weights():
  p = Taught.Params()
  p.teacher.rewrites = [rewrites.Lora.Params().Set(select='net.fc[0]')]
  data = stored.ToJson(p)
  del data['params']['teacher']['params']['train']['params']['applies_as_child']
  assert (
    len(stored.FromJson(data).Instantiate().Weights())
    == len(p.Instantiate().Weights()) - 2
  )
  stored.KeepFormerDefaults(p, data)
  assert not p.teacher.train.applies_as_child


def test_warm_starts_map_paths_and_combine(source, tmp_path):
  last, earlier = toys.Weights(source), lingo.Session(logdir=source)
  earlier.Restore(4)
  starts = [
    model.WarmStart(source, to_path='teacher'),
    model.WarmStart(
      f'{source}@4', from_path='net.fc[1]', to_path='net.fc[1]', exclude=['**.b']
    ),
  ]
  ways = (
    {'task.train.warm_start': starts},
    {'task.teacher.train.warm_start.checkpoint': str(source)},
  )
  for i, settings in enumerate(ways):
    toys.Trained(tmp_path / str(i), settings | {'task.train.max_steps': 0}, Distilled)
  mapped, own = (toys.Weights(tmp_path / name) for name in '01')
  toys.AssertSameBits(Under('teacher.', own), last)
  toys.AssertSameBits(
    mapped, own | {'net.fc[1].w': earlier.task.vars.net.fc[1].w.numpy()}
  )
  with pytest.raises(
    errors.ConfigError, match=r"no layer 'techer'. Did you mean 'teacher'"
  ):
    toys.Trained(
      tmp_path / 'x',
      {'task.train.warm_start': model.WarmStart(source, to_path='techer')},
      Distilled,
    )


def test_an_export_holds_only_the_weights_that_it_reads(tmp_path):
  session = toys.Trained(tmp_path / 'run', {}, Distilled)
  export = session.Export(tmp_path / 'export')
  held = tf.train.list_variables(str(export / 'variables/variables'))
  assert sum(np.prod(shape) for _, shape in held if shape) == 4 * 6 + 6 + 6 + 1
  x, predictor = np.ones([2, 4], np.float32), lingo.Predictor(export)
  predictor.Load(session.logdir)
  expected = session.task.ComputePredictions(session.task.theta, core.NestedMap(x=x))
  np.testing.assert_allclose(predictor.Run('y', x=x), expected, 1e-6)


def test_a_warm_start_brings_its_vocabulary(lm, tmp_path):
  start = _QUICK | {
    'task.train.warm_start.checkpoint': str(lm.logdir),
    'task.train.max_steps': 0,
  }
  other = lm.logdir.parent / 'other'
  assert (
    toys.Trained(tmp_path / 'a', start, toys.Lm, datadir=other).Evaluate()
    == lm.Evaluate()
  )
  start['input.tokenizer.name'] = 'new'
  with pytest.raises(errors.ConfigError, match=r'another vocabulary.*emb.wm'):
    toys.Trained(tmp_path / 'b', start, toys.Lm, datadir=other)
  for name, way in ('exclude', ['emb']), ('allow_partial', True):
    run = tmp_path / name
    toys.Trained(
      run, start | {f'task.train.warm_start.{name}': way}, toys.Lm, datadir=other
    )
    same = {
      k for k, x in toys.Weights(lm.logdir).items() if (x == toys.Weights(run)[k]).all()
    }
    assert toys.Weights(run).keys() - same == {'emb.wm'}


def test_every_command_checks_the_vocabulary_of_its_weights(lm, tmp_path, cli):
  other = toys.Trained(
    tmp_path / 'other', _QUICK, toys.Lm, datadir=lm.logdir.parent / 'other'
  )
  run, export = (
    shutil.copytree(lm.logdir, tmp_path / 'run'),
    lm.Export(tmp_path / 'export'),
  )

  def AssertRefused(*flags):
    commands = [('predict', f'--logdir={folder}', 'the') for folder in (run, export)]
    commands += [(name, f'--logdir={run}') for name in ('eval', 'decode')]
    for command in [*commands, ('export', f'--logdir={run}', f'--out={tmp_path}/e')]:
      status, _, err = cli(*command, *flags)
      assert status == 2 and 'another vocabulary' in err, command

  AssertRefused(f'--checkpoint={other.logdir}')
  for folder in run, export:
    shutil.copytree(other.logdir / 'assets', folder / 'assets', dirs_exist_ok=True)
  AssertRefused()


def test_an_unchanged_branch_has_its_parent_s_bits(source, tmp_path, cli):
  for steps in 3, 6:
    assert (
      cli(
        'train', f'--from={source}@2', f'--logdir={tmp_path}/b', f'--max_steps={steps}'
      )[0]
      == 0
    )
  toys.AssertSameBits(toys.Saved(tmp_path / 'b'), toys.Saved(source))
  losses = [
    [r['loss'] for r in lingo.Session(logdir=x).History()]
    for x in (source, tmp_path / 'b')
  ]
  assert losses[0] == losses[1]


def test_a_branch_goes_on_in_its_parent_s_data(lm, tmp_path):
  lingo.Session(logdir=tmp_path / 'branch', parent=lm.logdir).Train(4)
  lingo.Session(logdir=shutil.copytree(lm.logdir, tmp_path / 'copy')).Train(4)
  toys.AssertSameBits(toys.Saved(tmp_path / 'branch'), toys.Saved(tmp_path / 'copy'))


def test_run_json_records_the_parent_and_each_change(source, tmp_path, cli):
  before = {f: f.read_bytes() for f in source.rglob('*') if f.is_file()}
  branch = ('train', f'--from={source}@2', f'--logdir={tmp_path}/b')
  assert cli(*branch, '--set=WIDTH=7')[0] == 2 and not (tmp_path / 'b').exists()
  assert cli(*branch, '--set=task.train.learning_rate=0.1', '--max_steps=4')[0] == 0
  assert cli(*branch, '--set=task.train.learning_rate=0.2')[0] == 2
  assert cli(*branch, '--set=task.train.learning_rate=0.2', '--allow_changes')[0] == 0
  info = json.loads((tmp_path / 'b/run.json').read_text())
  assert (info['parent']['run'], info['parent']['step']) == (str(source), 2)
  assert info['changes'] == [
    {'step': 2, 'changes': ['task.train.learning_rate: 0.05 -> 0.1']},
    {'step': 4, 'changes': ['task.train.learning_rate: 0.1 -> 0.2']},
  ]
  assert (
    'no branch of' in cli('train', f'--from={source}@4', f'--logdir={tmp_path}/b')[2]
  )
  assert '2, 4, 6' in cli('train', f'--from={source}@7', f'--logdir={tmp_path}/c')[2]
  assert before == {f: f.read_bytes() for f in source.rglob('*') if f.is_file()}


def test_a_run_from_before_normalization_brings_its_vocabulary(lm, tmp_path):
  top, former = lm.logdir.parent, {'input.tokenizer.normalize': False}
  old = toys.Trained(tmp_path / 'old', _QUICK | former, toys.Lm, datadir=top / 'corpus')
  start = {
    'task.train.warm_start.checkpoint': str(old.logdir),
    'task.train.max_steps': 0,
  }
  new = toys.Trained(tmp_path / 'new', _QUICK | start, toys.Lm, datadir=top / 'other')
  assert new.Evaluate() == old.Evaluate()
