import gc
import os
import subprocess
import sys

import pytest

from lingo import machine, startup

_SCRIPT = """
import gc, sys
import lingo
lingo.TuneProcess()
assert 'keras' not in sys.modules and gc.isenabled()
import tensorflow as tf
dense = tf.keras.layers.Dense(3)
print(dense(tf.ones([2, 5])).shape, type(tf.keras.optimizers.get('adam')).__name__)
"""


@pytest.mark.slow
def test_keras_is_imported_only_when_it_is_used():
  done = subprocess.run([sys.executable, '-c', _SCRIPT], capture_output=True, text=True)
  assert done.stdout == '(2, 3) Adam\n', done.stderr


def test_the_collector_is_left_as_it_was_found():
  with pytest.raises(KeyError), startup.NoCollection():
    with startup.NoCollection():
      pass
    assert not gc.isenabled()
    raise KeyError
  assert gc.isenabled()


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
  """Makes this a machine of 64 cores, with these files in its cgroups."""

  def Make(own, files):
    for name, text in {'own': own, **files}.items():
      (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
      (tmp_path / name).write_text(f'{text}\n')
    monkeypatch.setattr(machine, '_OWN_CGROUPS', tmp_path / 'own')
    monkeypatch.setattr(machine, '_CGROUPS', tmp_path)
    monkeypatch.setattr(machine, 'VisibleCores', lambda: 64)

  return Make


def _V1(folder, quota):
  return {f'{folder}/cpu.cfs_quota_us': quota, f'{folder}/cpu.cfs_period_us': 100000}


@pytest.mark.parametrize(
  ('own', 'files', 'count'),
  [
    ('0::/', {'cpu.max': '250000 100000'}, 3),
    ('0::/', {'cpu.max': '5000 100000'}, 1),
    ('0::/', {'cpu.max': 'max 100000'}, 64),
    ('0::/', {'cpu.max': '9900000 100000'}, 64),
    ('0::/a/b:c', {'a/cpu.max': '200000 100000', 'a/b:c/cpu.max': '400000 100000'}, 2),
    ('5:cpuset:/x\n4:cpu,cpuacct:/job\n0::/', _V1('cpu/job', 400000), 4),
    ('4:cpu,cpuacct:/docker/abc', _V1('cpu', 200000), 2),
    ('4:cpu,cpuacct:/', _V1('cpu', -1), 64),
  ],
)
def test_cores_are_within_the_quota(cgroups, own, files, count):
  cgroups(own, files)
  assert machine.CoreCount() == count


def test_thread_pools_fit_the_quota_unless_they_are_set(cgroups, monkeypatch):
  monkeypatch.setattr(os, 'environ', {'TF_NUM_INTEROP_THREADS': '7'})
  monkeypatch.setattr(startup, 'TuneAllocator', lambda: None)
  cgroups('0::/', {'cpu.max': '300000 100000'})
  startup.TuneProcess()
  assert os.environ['TF_NUM_INTRAOP_THREADS'] == '3'
  assert os.environ['TF_NUM_INTEROP_THREADS'] == '7'


def test_memory_is_within_the_quota(cgroups):
  cgroups('0::/job', {'job/memory.max': 'max', 'memory.max': '1000000'})
  assert machine.MemoryBytes() == 1000000
