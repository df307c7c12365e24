import dataclasses
import json
import pathlib
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import tensorflow as tf

import toys
from lingo import machine, model
from lingo.runtime.storage import checkpoints


def test_one_changed_bit_of_one_weight_is_caught(project, monkeypatch):
  project.Train('run')
  files = project.Files('run')
  assert 'Passed: 3 of 3' in project('audit', '--logdir=run')[0]
  assert project.Files('run') == files

  saved = checkpoints.Open(
    prefix := checkpoints.Prefix(project.folder / 'run/train', 20)
  )
  tensors = {name: tf.convert_to_tensor(x).numpy() for name, x in saved.tensors.items()}
  tensors['last.w'][3, 0] = np.nextafter(tensors['last.w'][3, 0], np.float32(9))
  checkpoints.Write(prefix, dataclasses.replace(saved, tensors=tensors))
  monkeypatch.setattr(machine, 'CoreCount', lambda: 999)
  found, log = project('audit', '--logdir=run', '--all', '--json', status=1)
  assert (found['ok'], found['step'], found['tensor']) == (False, 20, 'last.w')
  first, second, _ = found['intervals']
  assert first['ok'] and (second['differing'], second['first']['index']) == (1, [3, 0])
  assert 'is now 999): bits may differ' in log

  data = next(prefix.parent.glob(f'{prefix.name}.data*'))
  data.write_bytes(data.read_bytes()[::-1])
  assert 'FAILED' in project('audit', '--logdir=run', '--step=20', status=1)[0]


def test_other_data_fails_until_the_original_is_given(project):
  project.Train('run', '--epochs=0.33')
  shutil.copytree('data', 'original')
  project.WriteData('data', {70: '0 0 0'})
  assert 'data has changed' in project('audit', '--logdir=run', status=1)[1]
  project('audit', '--logdir=run', '--datadir=original')
  found, log = project('replay', '--logdir=run', '--step=10', '--json')
  assert found['matches_records'] and 'still in the cache' in log
  model = f'--model={project.code}:Experiment'  # The epochs are then counted again.
  log = project('audit', '--logdir=run', '--datadir=original', model)[1]
  assert 'epochs of this data: 10 steps' in log


def test_a_branch_starts_at_a_step_that_was_not_saved(project, monkeypatch):
  project.Train('run', '--max_steps=20')
  log = project('train', '--from=run@13', '--logdir=branch')[1]
  assert 'replaying from step 10' in log and 'Resuming from step 13' in log
  toys.AssertSameBits(*(toys.Saved(project.folder / x) for x in ('run', 'branch')))
  assert 'no checkpoint' in project('train', '--from=run@21', '--logdir=b', status=2)[1]
  slower = '--set=task.train.learning_rate=0.001', '--allow_changes'
  project('train', '--logdir=run', '--max_steps=21', *slower)
  log = project('train', '--from=run@10', '--logdir=early', '--max_steps=10')[1]
  assert 'was changed at step 20' in log and 'learning_rate: 0.01 -> 0.001' in log
  project.WriteData('data', {100: '0 0 0'})
  monkeypatch.setenv('LINGO_CACHE', str(project.folder / 'empty'))
  assert 'its own data' in project('train', '--from=run@13', '--logdir=b', status=2)[1]


def test_runs_that_have_moved_to_a_store_are_asked_there(project):
  project.Train('old/run', '--max_steps=12')
  project('train', '--from=old/run@10', '--logdir=old/branch', '--without=train.txt:90')
  shutil.move('old', 'store')
  files, url = project.Files('store'), f'file://{project.folder}/store'
  found, _ = project('audit', f'--logdir={url}/branch', '--all', '--json')
  assert [x['step'] for x in found['intervals']] == [10, 12] and not found['caveats']
  found, _ = project('replay', f'--logdir={url}/branch', '--step=10', '--json')
  assert found['matches_records'] and len(found['examples']) == 8
  found, _ = project('report', f'{url}/run', f'{url}/branch', '--json')
  assert [x['name'] for x in found['runs']] == ['run', 'branch']
  assert project.Files('store') == files


def test_each_step_is_taken_under_the_config_that_it_had(project):
  project.Train('run', '--max_steps=5', '--set=task.train.save_max_to_keep=1')
  slower = '--set=task.train.learning_rate=0.001'
  project('train', '--logdir=run', '--max_steps=8', slower, '--allow_changes')
  project('train', '--from=run', '--logdir=branch', '--max_steps=9', '--microbatches=2')
  for run in 'run', 'branch':
    found, _ = project('audit', f'--logdir={run}', '--json')
    assert found['intervals'][-1]['ok'] and not found['caveats']
  shutil.rmtree('run/earlier')  # As a release before this one left it.
  assert 'did not keep' in project('replay', '--logdir=run', '--step=8', status=2)[1]
  shutil.rmtree('run')
  assert (
    'no longer there' in project('replay', '--logdir=branch', '--step=8', status=2)[1]
  )


@pytest.mark.slow
def test_a_run_of_stages_is_audited_across_them(tmp_path, cli):
  stages = [model.Stage(2), model.Stage(0, {'train.learning_rate': 0.01})]
  toys.Trained(tmp_path, {'task.train.stages': stages})
  checkpoints.Delete(tmp_path / 'train', 2)
  assert cli('audit', f'--logdir={tmp_path}')[0] == 0
  found = json.loads(cli('replay', f'--logdir={tmp_path}', '--step=3', '--json')[1])
  assert found['ordinary']['step'] == 4 and not found['caveats']


@pytest.mark.slow
def test_a_release_s_run_is_replayed(tmp_path, cli):
  archive = next((pathlib.Path(__file__).parents[2] / 'promises').glob('*lm.tar.xz'))
  with tarfile.open(archive) as stored:
    stored.extractall(tmp_path, filter='data')
  flags = f'--logdir={tmp_path}/run', f'--datadir={tmp_path}/data', '--json'
  found = json.loads(cli('replay', *flags, '--step=2')[1])
  expected = json.loads((tmp_path / 'expected.json').read_text())['losses'][1]
  assert found['loss'] == pytest.approx(expected, 1e-4) and found['examples']


@pytest.mark.slow
def test_a_run_of_two_workers_is_audited_in_one_process(project):
  project.Train('run', '--workers=2', '--max_steps=2')
  command = [sys.executable, '-m', 'lingo', 'audit', '--logdir=run']
  done = subprocess.run(command, capture_output=True, text=True)
  assert done.returncode == 0 and 'had 2 workers' in done.stderr, done.stderr
