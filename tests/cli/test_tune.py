import json
import os
import pathlib
import re
import shlex
import subprocess
import sys

import pytest

from lingo import machine
from lingo.cli import flags
from lingo.model import experiment
from lingo.runtime.analysis import footprint
from lingo.runtime.step import batches


def test_the_printed_flags_train_and_are_recorded(cli, tmp_path, monkeypatch):
  monkeypatch.setattr(machine, 'CoreCount', lambda: 2)
  found = json.loads(cli('tune', '--model=toys.Line', '--steps=1', '--json')[1])
  plans, times = found['plans'], [plan['ms'] for plan in found['plans']]
  assert len({(p['xla'], p['lanes']) for p in plans}) == 4 and times == sorted(times)
  flags = shlex.split(found['flags'])
  cli('train', '--model=toys.Line', '--logdir', tmp_path, '--max_steps=1', *flags)
  recorded = json.loads((tmp_path / 'run.json').read_text())['plan']
  assert (recorded['xla'], recorded['lanes']) == (plans[0]['xla'], plans[0]['lanes'])


def test_batch_norm_keeps_its_whole_batch(cli):
  status, out, err = cli('tune', '--model=parallel_toys.NormedLine', '--steps=1')
  assert status == 0 and 'not tried' in err and 'The fastest: --lanes=1 ' in out


def test_several_devices_are_refused(cli):
  status, _, err = cli('tune', '--model=toys.Line', '--replicas=2')
  assert status == 2 and 'one device' in err


def _Limited(limit, *args):
  command = ['prlimit', f'--as={limit}', sys.executable, '-m', 'lingo', *map(str, args)]
  env = os.environ | {'PYTHONPATH': str(pathlib.Path(__file__).parents[1])}
  return subprocess.run(command, capture_output=True, text=True, env=env)


@pytest.mark.slow
def test_a_model_that_fails_under_a_cap_trains_with_the_flags(tmp_path):
  model = '--model=toys.Line', '--set=WIDTH=16384', '--set=input.batch_size=16384'
  model += '--set=datasets.dev.batch_size=8', '--max_steps=2'
  refused = _Limited(1 << 36, 'tune', *model, '--memory=1MiB')
  assert refused.returncode == 1
  own = re.search(r'process itself takes ([\d.]+) GiB', refused.stderr)[1]
  cap = int((float(own) + 0.4) * 2**30)  # An activation of the whole batch is 1 GiB.
  failed = _Limited(cap, 'train', *model, f'--logdir={tmp_path}/a')
  assert (
    failed.returncode
    and 'Running on' in failed.stderr
    and f'tune --memory={cap}B' in failed.stderr
    and 'step 1/' not in failed.stderr
  )

  tuned = _Limited(cap, 'tune', *model, f'--memory={cap}B', '--steps=1', '--json')
  assert tuned.returncode == 0 and 'out of memory' not in tuned.stderr, tuned.stderr
  found = json.loads(tuned.stdout)
  assert found['verified']['gradients'] < 1e-4 and '--microbatches' in found['flags']
  flags = shlex.split(found['flags'])
  trained = _Limited(cap, 'train', *model, f'--logdir={tmp_path}/b', *flags)
  assert trained.returncode == 0, trained.stderr


@pytest.mark.slow
def test_micro_batches_fail_verification_under_batch_norm():
  split = footprint.Plan(microbatches=2)
  for name, is_same in ('toys.Line', True), ('parallel_toys.NormedLine', False):
    config = experiment.ResolveExperiment(name)
    batch = batches.Numeric(config.input.Instantiate().SyntheticBatch())
    assert footprint.Verify(config, split, batch).ok == is_same


@pytest.mark.parametrize(
  'text, size',
  [('4GiB', 4 << 30), ('1.5g', 3 << 29), ('500MB', 500 * 10**6), ('7B', 7), ('0', 0)],
)
def test_sizes(text, size):
  assert flags.Size(text) == size
