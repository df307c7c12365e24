import os
import subprocess
import sys

import pytest

from lingo import cache

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='it is off elsewhere')


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
  monkeypatch.setenv('LINGO_CACHE', str(tmp_path / 'a cache'))
  monkeypatch.setenv('TF_XLA_FLAGS', '')


def _Flags():
  cache.KeepCompiledSteps()
  return os.environ['TF_XLA_FLAGS']


def test_other_conditions_get_another_folder(monkeypatch):
  first = _Flags()
  assert first and _Flags() == first
  monkeypatch.setenv('TF_NUM_INTRAOP_THREADS', '7')
  assert _Flags() != first and len(_Flags()) == len(first)
  monkeypatch.setenv('LINGO_COMPILE_CACHE', '0')
  assert not _Flags()


def test_a_cache_that_cannot_be_made_is_left_out():
  cache.Root().touch()
  assert not _Flags()


def test_a_folder_that_others_can_write_is_left_out():
  assert _Flags()
  (cache.Root() / 'compiled').chmod(0o777)
  assert not _Flags()


def test_the_oldest_entries_go(monkeypatch):
  cache.KeepCompiledSteps()
  folder = cache.Root() / 'compiled/other'
  folder.mkdir()
  for age, name in enumerate('abc'):
    (folder / name).write_bytes(b'x' * 40)
    os.utime(folder / name, (100 - age, 100 - age))
  monkeypatch.setattr(cache, '_MOST_BYTES', 100)
  cache.KeepCompiledSteps()
  assert sorted(file.name for file in folder.iterdir()) == ['a', 'b']


@pytest.mark.slow
def test_a_cached_step_gives_the_same_bits_and_a_torn_one_is_deleted(tmp_path):
  def Train(name):
    command = [sys.executable, '-m', 'lingo', 'train', '--model=toys.Line']
    return subprocess.run(
      [
        *command,
        '--set=task.train.plan.xla=True',
        '--max_steps=3',
        f'--logdir={tmp_path / name}',
      ],
      cwd=os.path.dirname(__file__),
      capture_output=True,
      text=True,
    )

  def Entries():
    return {f: f.stat().st_mtime_ns for f in cache.Root().glob('compiled/*/*')}

  assert Train('first').returncode == 0
  entries = Entries()
  assert entries and Train('second').returncode == 0 and Entries() == entries
  first, second = (f.read_bytes() for f in tmp_path.glob('*/train/ckpt-*3.data*'))
  assert first == second
  for file in entries:
    os.truncate(file, 1000)
  torn = Train('third')
  assert torn.returncode == 1 and 'was damaged' in torn.stderr
  assert Train('third').returncode == 0
