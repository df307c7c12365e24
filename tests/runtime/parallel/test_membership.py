"""What TF_CONFIG and Slurm's variables say of a job."""

import json
import threading

import pytest

import lingo
import toys
from lingo import errors
from lingo.runtime.parallel import plan
from lingo.runtime.parallel.workers import membership
from lingo.runtime.storage import run_directory

_SLURM = {
  'SLURM_JOB_ID': '100',
  'SLURM_STEP_ID': '2',
  'SLURM_STEP_NUM_TASKS': '6',
  'SLURM_STEP_NODELIST': 'gpu[03-04,12],big1',
  'SLURMD_NODENAME': 'gpu04',
  'SLURM_PROCID': '3',
  'SLURM_LOCALID': '1',
}


def Config(kind, index, **jobs):
  return json.dumps({'cluster': jobs, 'task': {'type': kind, 'index': index}})


@pytest.fixture
def slurm(monkeypatch):
  for name, value in _SLURM.items():
    monkeypatch.setenv(name, value)
  return monkeypatch


def test_slurm_names_the_chief_and_the_gpus(slurm):
  job = membership.Find(with_slurm=True)
  assert job == (3, 6, 'gpu03:21602', 'gpu04:0', 1) and membership.Find().count == 1
  for visible, own in ('4,5,6,7', [2, 3]), ('6,7', []):
    slurm.setenv('CUDA_VISIBLE_DEVICES', visible)
    assert membership.OwnGpus(job, 2) == own
  for hosts, first in ('a,b', 'a'), ('r[1-2]n[07,09]', 'r1n07'), ('x-1,y[2-3]', 'x-1'):
    slurm.setenv('SLURM_STEP_NODELIST', hosts)
    slurm.setenv('LINGO_PORT', '7')
    assert membership.Find(with_slurm=True).chief == f'{first}:7'
  slurm.delenv('SLURM_STEP_NODELIST')  # A batch script, outside srun.
  assert membership.Find(with_slurm=True).count == 1


def test_slurm_settings_that_do_not_fit_are_explained(slurm):
  with pytest.raises(
    errors.ConfigError, match='6 processes of this job do not divide the 4'
  ):
    plan.Join('fsdp:4')
  slurm.delenv('SLURM_PROCID')
  with pytest.raises(errors.ConfigError, match='SLURM_PROCID'):
    membership.Find(with_slurm=True)


def test_a_master_an_empty_ps_and_an_evaluator(monkeypatch):
  jobs = {'worker': ['w:1'], 'master': ['m:1'], 'ps': [], 'evaluator': ['e:1']}
  monkeypatch.setenv('TF_CONFIG', Config('worker', 0, **jobs))
  assert membership.Find() == (1, 2, 'm:1', 'w:1', 0) and not membership.IsEvaluator()
  monkeypatch.setenv('TF_CONFIG', Config('master', 0, **jobs | {'ps': ['p:1']}))
  with pytest.raises(errors.ConfigError, match='no parameter server'):
    membership.Find()


def test_the_evaluator_scores_and_does_not_train(tmp_path, monkeypatch, cli):
  expected = toys.Trained(tmp_path).Evaluate()
  monkeypatch.setenv('TF_CONFIG', Config('evaluator', 0, worker=['w:1', 'w:2']))
  status, out, _ = cli('train', '--model=toys.Line', f'--logdir={tmp_path}', '--json')
  assert (status, json.loads(out)) == (0, {'step': 6} | expected)
  with pytest.raises(errors.ConfigError, match='the evaluator, which does not train'):
    lingo.Session(logdir=tmp_path).Train()


def test_a_worker_waits_for_a_shared_disk_to_show_the_run(tmp_path):
  toys.Trained(tmp_path / 'hidden', {'task.train.max_steps': 0})
  directory = run_directory.RunDirectory(tmp_path / 'run')
  with pytest.raises(errors.ConfigError, match='holds no run'):
    directory.Await(0.01)
  threading.Timer(0.1, (tmp_path / 'hidden').rename, [directory.path]).start()
  directory.Await(60, step=0)
  assert directory.exists
