import errno
import os
import pathlib
import shutil

import pytest
import tensorflow as tf

import lingo
import toys
from lingo import errors
from lingo.core import arrays

_FROZEN = {
  'task.net.hidden_layer_dims': [600, 600, 1],
  'task.net.activation': ['TANH'] * 3,
  'task.net.batch_norm': True,
  'task.train.freeze': ['net.fc[1]'],
  'task.train.save_interval_steps': 1,
  'task.train.save_max_to_keep': 4,
}


def Files(folder):
  return {
    f: f.read_bytes() for f in folder.rglob('*') if f.is_file() and f.name != 'run.json'
  }


@pytest.mark.parametrize('more', [[], ['--precision=bf16-o2']])
def test_evaluation_reads_no_optimizer_state(tmp_path, monkeypatch, more):
  toys.Trained(tmp_path, ['task.train.ema_decay=0.5', *more])
  names, read = [], arrays._Reader.Read
  monkeypatch.setattr(
    arrays._Reader, 'Read', lambda r, k, t: names.append(k) or read(r, k, t)
  )
  lingo.Session(logdir=tmp_path).Evaluate()
  assert 'ema/net.fc[0].w' in names and not [
    k for k in names if k.startswith('optimizer/')
  ]


@pytest.mark.parametrize('has_links', [True, False])
def test_frozen_weights_are_written_once_and_each_checkpoint_stands_alone(
  tmp_path, monkeypatch, has_links
):
  def Refuse(*_):
    raise OSError(errno.EPERM, 'Operation not permitted')

  if not has_links:
    monkeypatch.setattr(os, 'link', Refuse)
  session = toys.Trained(tmp_path / 'run', _FROZEN)
  train = session.logdir / 'train'
  large = [f for f in train.rglob('*') if f.stat().st_size > 1e6]
  assert (len(large), len({f.stat().st_ino for f in large})) == (
    4,
    1 if has_links else 4,
  )
  live = {w.path: w.variable.numpy() for w in session.task.Weights()}
  toys.AssertSameBits(toys.Weights(session.logdir), live)

  copy = pathlib.Path(shutil.copytree(session.logdir, tmp_path / 'copy [1]'))
  for file in copy.glob('train/ckpt-0000000[356]*'):
    file.unlink()
  lingo.Session(logdir=copy).Train()
  toys.AssertSameBits(
    toys.Saved(copy.rename(tmp_path / 'copy')), toys.Saved(session.logdir)
  )
  session.Save()
  assert len(list(train.glob('ckpt-00000006.*'))) == 2


def test_a_checkpoint_that_may_not_be_read_is_not_damaged(tmp_path, monkeypatch):
  toys.Trained(tmp_path, {'task.train.save_interval_steps': 2})
  before, real_open = Files(tmp_path), pathlib.Path.open

  def Open(path, *args, **kwargs):  # Root, who runs the tests in CI, ignores modes.
    if path.name.startswith('ckpt-'):
      raise PermissionError(errno.EACCES, 'Permission denied', str(path))
    return real_open(path, *args, **kwargs)

  def Load(path):
    raise tf.errors.OpError(None, None, f'{path}; Permission denied', tf.errors.UNKNOWN)

  with monkeypatch.context() as patch:
    patch.setattr(pathlib.Path, 'open', Open)
    patch.setattr(tf.train, 'load_checkpoint', Load)
    with pytest.raises(
      errors.DataError, match=r'00006.*cannot be read .Permission denied'
    ):
      lingo.Session(logdir=tmp_path).Train()
  assert Files(tmp_path) == before


@pytest.mark.parametrize('damage', [os.unlink, lambda file: os.truncate(file, 9)])
def test_a_run_whose_checkpoints_are_all_lost_does_not_restart(tmp_path, cli, damage):
  toys.Trained(tmp_path, {'task.train.save_interval_steps': 2})
  for file in tmp_path.glob('train/ckpt-*'):
    damage(file)
  before = Files(tmp_path)
  for command in 'train', 'eval':
    status, _, err = cli(command, f'--logdir={tmp_path}')
    assert status == 2 and 'to start again from step 0, delete that folder' in err
  assert Files(tmp_path) == before
  shutil.rmtree(tmp_path / 'train')
  assert cli('train', f'--logdir={tmp_path}')[0] == 0


def test_a_16_bit_weight_that_is_assigned_by_hand_is_what_training_goes_on_from(
  tmp_path,
):
  toys.Trained(tmp_path, ['--precision=bf16-o2'])
  session = lingo.Session(logdir=tmp_path)
  session.task.vars.net.fc[1].b.assign([7.0])
  session.Save()
  lingo.Session(logdir=tmp_path).Train(7)
  assert float(toys.Weights(tmp_path)['net.fc[1].b'][0]) == pytest.approx(7, abs=0.2)
