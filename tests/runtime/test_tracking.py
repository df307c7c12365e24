"""Against a real MLflow store in a file, and W&B's offline mode."""

import importlib
import json

import pytest

import toys

pytestmark = pytest.mark.slow

_TRAIN = ('train', '--model=toys.Line', '--set=task.train.summary_interval_steps=1')


@pytest.fixture(autouse=True)
def _local_only(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  for name, value in {
    'MLFLOW_TRACKING_URI': f'sqlite:///{tmp_path}/store.db',
    'MLFLOW_DISABLE_TELEMETRY': 'true',
    'WANDB_MODE': 'offline',
    'WANDB_ERROR_REPORTING': 'false',
    'WANDB_SILENT': 'true',
    **{
      f'WANDB_{kind}_DIR': str(tmp_path / kind) for kind in ('CACHE', 'CONFIG', 'DATA')
    },
  }.items():
    monkeypatch.setenv(name, value)


def Losses(logdir):
  records = map(json.loads, (logdir / 'metrics.jsonl').read_text().splitlines())
  return [(r['step'], r['loss']) for r in records if r['dataset'] == 'train']


def test_mlflow_carries_on_one_run_and_a_branch_gets_its_own(cli, tmp_path):
  assert cli(*_TRAIN, '--logdir=run', '--track=mlflow', '--max_steps=3')[0] == 0
  assert cli('train', '--logdir=run', '--max_steps=6')[0] == 0
  assert cli('train', '--from=run@3', '--logdir=branch')[0] == 0
  assert cli('train', '--logdir=run', '--max_steps=7', '--track=none')[0] == 0
  client = importlib.import_module('mlflow').MlflowClient()
  found = client.search_runs([client.get_experiment_by_name('lingo').experiment_id])
  runs = {run.info.run_name: run for run in found}
  assert (len(found), sorted(runs)) == (2, ['branch', 'run'])
  logged = client.get_metric_history(runs['run'].info.run_id, 'train/loss')
  assert [(m.step, m.value) for m in logged] == Losses(tmp_path / 'run')[:6]
  assert runs['run'].data.params['task.train.learning_rate'] == '0.05'
  assert runs['run'].data.tags['now.task.train.max_steps'] == '6'
  assert (
    runs['run'].info.status == 'FINISHED' and 'dev/loss' in runs['run'].data.metrics
  )


def WandbRecords(file):
  """Reads W&B's log: a header, then records that each have one of seven bytes."""
  from wandb.proto import wandb_internal_pb2

  content, at, pending = file.read_bytes(), 7, b''
  while at + 7 <= len(content):
    size, kind = int.from_bytes(content[at + 4 : at + 6], 'little'), content[at + 6]
    pending, at = pending + content[at + 7 : at + 7 + size], at + 7 + size
    if kind in (1, 4):  # It is whole, or a last part.
      yield wandb_internal_pb2.Record.FromString(pending)
      pending = b''


def test_wandb_carries_on_one_run(cli, tmp_path):
  assert cli(*_TRAIN, '--logdir=run', '--track=wandb', '--max_steps=3')[0] == 0
  assert cli('train', '--logdir=run', '--max_steps=6')[0] == 0
  importlib.import_module('wandb').teardown()
  files = sorted(tmp_path.glob('run/wandb/offline-run-*/*.wandb'))
  records = [record for file in files for record in WandbRecords(file)]
  runs = [r.run for r in records if r.HasField('run')]
  assert {run.run_id for run in runs} == {
    json.loads((tmp_path / 'run/run.json').read_text())['id']
  }
  assert {x.key: x.value_json for x in runs[0].config.update}[
    'task.train.learning_rate'
  ] == '0.05'
  rows = [
    {x.key or x.nested_key[0]: json.loads(x.value_json) for x in r.history.item}
    for r in records
  ]
  logged = [(row['step'], row['train/loss']) for row in rows if 'train/loss' in row]
  assert logged == Losses(tmp_path / 'run')


def test_a_tracker_that_fails_does_not_stop_training(cli, tmp_path, monkeypatch):
  monkeypatch.setenv('MLFLOW_TRACKING_URI', 'no-such-store://x')
  status, _, err = cli(*_TRAIN, '--logdir=run', '--track=mlflow')
  assert status == 0 and 'mlflow has failed' in err
  assert toys.Saved(tmp_path / 'run')['global_step'] == 6
