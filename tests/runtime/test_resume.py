import json
import os
import pathlib
import shutil

import pytest
import tensorflow as tf

import lingo
import toys
from lingo import errors
from lingo.core import arrays
from lingo.runtime.storage import checkpoints, run_directory

_SETTINGS = {
  'task.net.dropout.keep_prob': 0.8,
  'task.train.save_interval_steps': 2,
  'task.train.summary_interval_steps': 1,
}


@pytest.fixture(scope='module')
def finished(tmp_path_factory):
  return toys.Trained(tmp_path_factory.mktemp('finished'), _SETTINGS).logdir


@pytest.fixture
def run(finished, tmp_path):
  return pathlib.Path(shutil.copytree(finished, tmp_path / 'moved é'))


def EventSteps(folder):
  files = sorted(folder.glob('events.*'))
  events = [e for f in files for e in tf.compat.v1.train.summary_iterator(str(f))]
  return sorted(e.step for e in events if any(v.tag == 'loss' for v in e.summary.value))


def Flip(path, position):
  content = bytearray(path.read_bytes())
  content[position] ^= 1
  path.write_bytes(content)


@pytest.mark.parametrize(
  'damage',
  [
    lambda data, index: os.truncate(data, 100),
    lambda data, index: os.truncate(index, 100),
    lambda data, index: os.truncate(index, 0),
    lambda data, index: Flip(data, 12),  # In a weight.
    lambda data, index: Flip(index, 40),
    lambda data, index: index.unlink(),
    lambda data, index: data.unlink(),
  ],
)
def test_a_damaged_checkpoint_is_set_aside(finished, run, damage, caplog):
  damage(*sorted(run.glob('train/ckpt-00000006.*')))
  with (run / 'metrics.jsonl').open('a') as file:
    file.write('{"step": 7, "da')
  session = lingo.Session(logdir=run)
  assert session.step == 4
  session.Train()
  assert 'set aside' in caplog.text and list(run.glob('train/damaged/6/ckpt-*'))
  toys.AssertSameBits(toys.Saved(run), toys.Saved(finished))
  assert (
    [r['step'] for r in session.History()]
    == EventSteps(run / 'train')
    == [1, 2, 3, 4, 5, 6]
  )


def test_a_full_disk_leaves_the_earlier_checkpoints(finished, run, monkeypatch):
  def Fail(prefix, tensors):
    pathlib.Path(f'{prefix}.data-00000-of-00001').write_text('half')
    raise OSError(28, 'No space left on device')

  monkeypatch.setattr(arrays, 'WriteBundle', Fail)
  with pytest.raises(errors.RunError, match='No space left'):
    lingo.Session(logdir=run).Train(20)
  assert not list(run.glob('train/.partial*'))
  toys.AssertSameBits(toys.Saved(run), toys.Saved(finished))


def test_a_disk_that_is_full_at_the_start_names_the_file(cli, run, monkeypatch):
  def Fail(descriptor):
    raise OSError(28, 'No space left on device')

  monkeypatch.setattr('os.fsync', Fail)
  status, _, err = cli('train', '--logdir', run, '--max_steps=20')
  assert status == 1 and f'Cannot write {run}/' in err and 'Is the disk full?' in err
  assert not list(run.rglob('.partial*'))


def test_a_second_trainer_is_kept_out(run):
  with run_directory.RunDirectory(run).Locked():
    with pytest.raises(errors.UserError, match='Another trainer'):
      lingo.Session(logdir=run).Train(8)
    assert lingo.Session(logdir=run).Evaluate()['loss'] > 0


def test_a_changed_config_needs_a_flag(run, caplog):
  stored = (run / 'control/config.json').read_text()
  change = {'task.train.learning_rate': 0.5}
  with pytest.raises(errors.ConfigError, match=r'learning_rate: 0.05 -> 0.5'):
    lingo.Session(logdir=run, overrides=change).Train(8)
  with pytest.raises(errors.ConfigError, match=r'net.fc\[0\].w is \[4, 6\] there'):
    lingo.Session(toys.Line, run, overrides={'WIDTH': 7}, allow_changes=True).Train(8)
  assert (run / 'control/config.json').read_text() == stored
  lingo.Session(logdir=run, overrides=change, allow_changes=True).Train(8)
  lingo.Session(logdir=run).Train(9)
  assert 'max_steps: 8 -> 9' in caplog.text
  assert lingo.Session(logdir=run).History()[-1]['learning_rate'] == 0.5


def test_a_run_reopens_from_its_stored_config(run, monkeypatch):
  monkeypatch.setattr(toys.Line, 'WIDTH', 99)
  assert lingo.Session(logdir=run).task.vars.net.fc[0].w.shape == [4, 6]


def test_a_newer_format_is_refused(run):
  info = json.loads((run / 'run.json').read_text())
  (run / 'run.json').write_text(json.dumps(info | {'format_version': 99}))
  with pytest.raises(errors.UserError, match='Upgrade'):
    lingo.Session(logdir=run)


def test_data_may_move_but_not_change(tmp_path):
  corpus = toys.WriteCorpus(tmp_path / 'corpus/train.txt')
  settings = {
    'task.train.max_steps': 1,
    'task.train.plan.xla': False,
    'task.eval.interval_steps': 0,
  }
  logdir = toys.Trained(tmp_path / 'run', settings, toys.Lm, datadir=corpus).logdir
  moved = corpus.rename(tmp_path / 'elsewhere')
  lingo.Session(logdir=logdir, datadir=moved).Train()
  (vocabulary,) = (logdir / 'assets').iterdir()
  vocabulary.write_text(vocabulary.read_text() + 'extra\n')
  toys.WriteCorpus(moved / 'train.txt', seed=1)
  with pytest.raises(
    errors.ConfigError, match=r'train.txt has changed\n.*assets/.* has changed'
  ):
    lingo.Session(logdir=logdir).Train()


def test_warm_starts(finished, tmp_path):
  def Start(name, **settings):
    changes = {f'task.train.{k.replace("__", ".")}': v for k, v in settings.items()}
    wider = {'WIDTH': 7, 'task.train.max_steps': 0}
    return toys.Weights(toys.Trained(tmp_path / name, wider | changes).logdir)

  fresh, source = Start('fresh'), str(finished)
  expected = fresh | {'net.fc[1].b': toys.Weights(finished)['net.fc[1].b']}
  with pytest.raises(
    errors.ConfigError, match=r'net.fc\[0\].w is \[4, 6\] there and \[4, 7\] here'
  ):
    Start('a', warm_start__checkpoint=source)
  toys.AssertSameBits(
    Start('a', warm_start__checkpoint=source, warm_start__allow_partial=True), expected
  )
  toys.AssertSameBits(
    Start('b', warm_start__checkpoint=source, warm_start__select=['**.fc[1].b']),
    expected,
  )
  unfit = ['net.fc[0]', 'net.fc[1].w']
  toys.AssertSameBits(
    Start('e', warm_start__checkpoint=source, warm_start__exclude=unfit), expected
  )
  prefix = str(checkpoints.Prefix(finished / 'train', 6))
  rules = {prefix: ([('task/(.*)', 'task/%s')], ['.*_0/', '.*/w/var'])}
  toys.AssertSameBits(Start('c', init_from_checkpoint_rules=rules), expected)
  with pytest.raises(errors.ConfigError, match='other/net/net_0/w/var is missing'):
    Start('d', init_from_checkpoint_rules={prefix: ([('task/(.*)', 'other/%s')], [])})
