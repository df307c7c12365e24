"""Runs at a URL, on fsspec's `file://`. test_s3.py has a real server."""

import json
import shutil

import pytest

import lingo
import toys
from lingo import errors, eviction, stores
from lingo.runtime.storage import checkpoints, lease, mirror, run_directory

_OFTEN = {'task.train.save_interval_steps': 2, 'task.train.save_max_to_keep': 2}


@pytest.fixture
def machine(tmp_path, monkeypatch):
  def Use(name):
    monkeypatch.setenv('LINGO_CACHE', str(tmp_path / name))

  monkeypatch.setattr(stores, '_PAUSES', (0,))
  Use('one')
  return Use


@pytest.fixture(scope='module')
def whole(tmp_path_factory):
  return toys.Trained(tmp_path_factory.mktemp('whole'), _OFTEN).logdir


def test_a_run_moves_between_machines(tmp_path, machine, whole):
  url = f'file://{tmp_path}/store/run'
  lingo.Session(toys.Line, url, overrides=_OFTEN).Train(4)
  machine('two')
  session = lingo.Session(logdir=url)
  assert not (session.logdir / 'train/ckpt-00000002.data-00000-of-00001').read_bytes()
  session.Train(6)
  toys.AssertSameBits(toys.Saved(tmp_path / 'store/run'), toys.Saved(whole))
  assert checkpoints.Steps(tmp_path / 'store/run/train', committed=False) == [4, 6]
  machine('one')
  assert lingo.Session(logdir=url).step == 6
  branch = lingo.Session(
    logdir=f'{url}2', parent=f'{url}@4', overrides={'task.train.max_steps': 6}
  )
  branch.Train()
  toys.AssertSameBits(toys.Saved(tmp_path / 'store/run2'), toys.Saved(whole))
  assert (
    json.loads((tmp_path / 'store/run2/run.json').read_text())['parent']['run'] == url
  )
  for source in f'{url}/train', f'{url}/train/ckpt-00000006', f'{url}@6':
    assert run_directory.OpenCheckpoint(source).step == 6


@pytest.mark.parametrize('failing', ['.index', 'run.json'])
def test_what_could_not_be_uploaded_is_not_lost(
  tmp_path, machine, monkeypatch, cli, whole, failing
):
  url, upload = f'file://{tmp_path}/run', stores.Upload
  if failing == '.index':
    lingo.Session(toys.Line, url, overrides=_OFTEN).Train(2)

  def Failing(file, to):
    if to.endswith(failing):
      raise stores.StoreError('The store is down.')
    upload(file, to)

  with (
    monkeypatch.context() as patch,
    pytest.raises(errors.RunError, match='only on this'),
  ):
    patch.setattr(stores, 'Upload', Failing)
    lingo.Session(toys.Line, url, overrides=_OFTEN).Train(6)
  mirror.At(url)._hold.close()  # As the end of the process would.
  assert 'not uploaded' in cli('cache')[1]
  cli('cache', 'prune')
  eviction.Prune(0)
  if failing == '.index':
    machine('two')
    assert lingo.Session(logdir=url).step == 2
    with run_directory.RunDirectory(url).Locked():  # A trainer that comes to nothing.
      pass
    machine('one')
  with run_directory.RunDirectory(url).Locked():
    pass
  toys.AssertSameBits(toys.Saved(tmp_path / 'run'), toys.Saved(whole))
  assert 'not uploaded' not in cli('cache')[1]
  machine('two')
  assert lingo.Session(logdir=url).step == 6


def test_a_deleted_working_copy_deletes_nothing_in_the_store(tmp_path, machine):
  url = f'file://{tmp_path}/run'
  lingo.Session(toys.Line, url, overrides=_OFTEN).Train(4)
  directory = run_directory.RunDirectory(url)
  with directory.Locked():
    shutil.rmtree(directory.train)
  assert checkpoints.Steps(tmp_path / 'run/train') == [2, 4]
  assert lingo.Session(logdir=url).step == 4


def test_a_trainer_that_was_silent_gives_way(tmp_path, machine, monkeypatch):
  url = f'file://{tmp_path}/run'

  class Silence(lingo.runtime.Hook):
    def AfterStep(self, training):
      if training.step == 3:
        lease.Lease(url, dead=lease.Current(url)['holder']).Release()

  lingo.Session(toys.Line, url, overrides=_OFTEN).Train(2)
  with pytest.raises(errors.RunError, match='has taken over'):
    lingo.Session(logdir=url).Train(6, hooks=[Silence()])
  assert checkpoints.Steps(tmp_path / 'run/train', committed=False) == [2]


def test_other_peoples_objects_are_left_alone(tmp_path, machine, whole):
  shutil.copytree(whole / 'train', tmp_path / 'theirs' / 'train')
  url = f'file://{tmp_path}/theirs'
  with pytest.raises(errors.ConfigError, match='not a lingo run'):
    lingo.Session(toys.Line, url).Train()
  with pytest.raises(errors.ConfigError, match='not an export'):
    lingo.Session(logdir=whole).Export(url)
  for name in 'run.json', stores.UNFINISHED:  # A kill can leave a run so.
    (tmp_path / 'theirs' / name).touch()
  with pytest.raises(errors.ConfigError, match='not an export'):
    stores.Target(url, 'export.json')
  for name in 'run.json', stores.UNFINISHED:
    (tmp_path / 'theirs' / name).unlink()
  assert checkpoints.Steps(tmp_path / 'theirs/train') == [4, 6]
  assert run_directory.OpenCheckpoint(f'{url}/train').step == 6


@pytest.mark.parametrize(
  'url',
  ['file://me:hunter2@/run', 'file://KEY:a/hunter2@/run', 'file:///run?token=hunter2'],
)
@pytest.mark.parametrize(
  'flag', ['--logdir', '--datadir', '--set=datasets.dev.datadir']
)
def test_a_url_with_a_secret_is_refused_unsaid(cli, tmp_path, url, flag):
  status, out, err = cli(
    'train', '--model=toys.Line', f'--logdir={tmp_path}', f'{flag}={url}'
  )
  assert status == 2 and 'password or a query' in err and 'hunter2' not in out + err
  assert not (tmp_path / 'control').exists()


def test_a_port_or_a_revision_is_no_secret():
  for url in (
    'x://host:80/run@3',
    'x://[::1]:80/run@3',
    'x://box@account/a',
    'x://a/b@c',
  ):
    assert stores.IsUrl(url)
  with pytest.raises(errors.ConfigError):
    stores.IsUrl('https://token@localhost/a')


def test_a_failing_store_is_not_taken_for_an_empty_one(tmp_path, machine, monkeypatch):
  from fsspec.implementations.local import LocalFileSystem

  (tmp_path / 'a.txt').write_text('a')
  ls, failures = LocalFileSystem.ls, [ConnectionError('reset')] * 3

  def Failing(*args, **kwargs):
    if failures:
      raise failures.pop()
    return ls(*args, **kwargs)

  monkeypatch.setattr(LocalFileSystem, 'ls', Failing)
  with pytest.raises(errors.RunError, match=r'keeps failing \(reset'):
    stores.Glob(f'file://{tmp_path}', '*.txt')
  assert stores.Glob(f'file://{tmp_path}', '*.txt') == ['a.txt']


@pytest.mark.parametrize(
  'pattern', ['*', '*/*.txt', '**/*.txt', 'a/**', '[ab]/?.txt', 'c/*']
)
def test_a_glob_matches_as_on_a_disk(tmp_path, pattern):
  for name in 'x.txt', 'a/y.txt', 'a/.h.txt', 'a/deep/z.txt', 'b/w.txt', '.git/v.txt':
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
  here, there = (stores.Glob(f'{x}{tmp_path}', pattern) for x in ('', 'file://'))
  assert sorted(here) == sorted(there)
