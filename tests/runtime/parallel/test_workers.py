"""Jobs of several processes, in a loopback-only network namespace where one can be made."""

import contextlib
import json
import os
import pathlib
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

import lingo
import parallel_toys
import toys
from lingo.runtime.storage import checkpoints, history
from namespaces import Namespace
from parallel_toys import Last, Plan

pytestmark = pytest.mark.slow

_LONG = {'task.train.max_steps': 300, 'task.train.save_interval_steps': 10}
_LONG |= {'task.train.save_max_to_keep': 0, 'task.train.learning_rate': 0.001}


@pytest.fixture(scope='module')
def isolated():
  with Namespace('unshare', '-rn') as enter:
    yield enter


@pytest.fixture
def hosts():
  """Two namespaces, 10.0.0.1 and 10.0.0.2, with a cable between them and to nothing else."""
  with Namespace('unshare', '-rn') as one, Namespace(*one, 'unshare', '-n') as two:
    cable = [
      'ip',
      'link',
      'add',
      'name',
      'eth0',
      'type',
      'veth',
      'peer',
      'name',
      'eth0',
      'netns',
    ]
    if not (one and two) or subprocess.run([*one, *cable, two[2]]).returncode:
      pytest.skip('Network namespaces cannot be made and joined here.')
    for number, host in enumerate([one, two], 1):
      script = f'ip address add 10.0.0.{number}/24 dev eth0 && ip link set eth0 up'
      subprocess.run([*host, 'sh', '-c', script], check=True)
    yield one, two


@pytest.fixture(scope='module')
def start(isolated):
  """Starts `lingo train`, with its messages in `process.log`."""
  started = []

  def Start(logdir, changes=(), model=None, *flags, stderr=None, host=None, **env):
    command = [*(host or isolated), sys.executable, '-m', 'lingo', 'train']
    command += [f'--logdir={logdir}']
    command += [f'--set={key}={value}' for key, value in dict(changes).items()]
    command += [f'--model={model}', *flags] if model else flags
    log = logdir.with_name(f'{len(started)}.log')
    env = os.environ | {'PYTHONPATH': str(pathlib.Path(toys.__file__).parent)} | env
    with log.open('w') as file:
      started.append(
        subprocess.Popen(command, stdout=file, stderr=stderr or file, env=env)
      )
    started[-1].log = log
    return started[-1]

  yield Start
  for process in started:
    process.kill()
    process.wait()


def Finish(process, status=0, seconds=240):
  assert process.wait(seconds) == status, process.log.read_text()
  return process.log.read_text()


def WaitForStep(process, logdir, step):
  while max(checkpoints.Steps(logdir / 'train'), default=0) < step:
    assert process.poll() is None, process.log.read_text()
    time.sleep(0.005)


def Workers(process):
  return list(
    map(int, re.findall(r'processes (\d+), (\d+)', process.log.read_text())[-1])
  )


def Records(logdir):
  return [r | {'seconds': 0} for r in history.ReadRecords(logdir / 'metrics.jsonl')]


@pytest.fixture(scope='module')
def undisturbed(tmp_path_factory, start):
  logdir = tmp_path_factory.mktemp('undisturbed') / 'run'
  Finish(start(logdir, _LONG, 'toys.Line', '--workers=2'))
  return logdir


@pytest.mark.parametrize('name', ['Lm', 'Mt'])
def test_thirty_steps_equal_one_device(tmp_path, texts, start, name):
  changes = {'task.train.max_steps': 30} | Plan(xla=name == 'Lm')
  logdir, flags = tmp_path / 'two', ('--workers=2', f'--datadir={texts}')
  Finish(start(logdir, changes, f'parallel_toys.{name}', *flags))
  toys.Trained(tmp_path / 'one', changes, getattr(parallel_toys, name), datadir=texts)
  for dataset in 'train', 'dev':
    expected = Last(tmp_path / 'one', dataset)['loss']
    assert Last(logdir, dataset)['loss'] == pytest.approx(expected, rel=1e-3)
  assert json.loads((logdir / 'run.json').read_text())['plan']['workers'] == 2


@pytest.mark.parametrize(
  ('name', 'mesh'), [('toys.Lm', 'fsdp:2'), ('parallel_toys.Moe', 'model:2,data:2')]
)
def test_a_mesh_across_processes_equals_one_device(tmp_path, texts, start, name, mesh):
  changes = {'task.train.max_steps': 30, 'task.eval.interval_steps': 20}
  changes |= {
    'task.train.save_interval_seconds': 0.01,
    'task.train.save_max_to_keep': 0,
  }
  changes |= Plan(xla=False)
  logdir, flags = tmp_path / 'two', ('--workers=2', f'--mesh={mesh}')
  Finish(start(logdir, changes, name, *flags, f'--datadir={texts}'))
  assert len(checkpoints.Steps(logdir / 'train')) > 2  # The workers agree on when.
  toys.Trained(tmp_path / 'one', changes, name, datadir=texts)
  for dataset in 'train', 'dev':
    expected = Last(tmp_path / 'one', dataset)['loss']
    assert Last(logdir, dataset)['loss'] == pytest.approx(expected, rel=1e-3)
  toys.AssertClose(toys.Weights(logdir), toys.Weights(tmp_path / 'one'), 1e-3)
  if name == 'toys.Lm':  # Scoring starts the workers again.
    assert lingo.Session(logdir=logdir).Evaluate()['loss'] == pytest.approx(
      expected, 1e-4
    )


def KillAndInterrupt(start, logdir, *flags):
  """Kills a worker, then interrupts the restarted job. Returns the step it has saved."""
  changes = _LONG | {'task.train.max_steps': 10**6}
  job = start(logdir, changes, 'toys.Line', '--workers=2', *flags)
  WaitForStep(job, logdir, 20)
  os.kill(Workers(job)[1], signal.SIGKILL)
  WaitForStep(job, logdir, checkpoints.Steps(logdir / 'train')[-1] + 80)
  job.terminate()
  log, last = Finish(job, 128 + signal.SIGTERM), checkpoints.Steps(logdir / 'train')[-1]
  assert 'Worker 1 has died (Killed). Restarting all workers from step' in log
  assert f'Step {last} is saved' in log
  return last


def test_a_killed_worker_and_an_interrupt_change_no_bit(tmp_path, start):
  logdir, undisturbed = tmp_path / 'run', tmp_path / 'undisturbed'
  end = {'task.train.max_steps': KillAndInterrupt(start, logdir) + 20}
  Finish(start(logdir, end))
  Finish(start(undisturbed, _LONG | end, 'toys.Line', '--workers=2'))
  toys.AssertSameBits(toys.Saved(logdir), toys.Saved(undisturbed))
  assert Records(logdir) == Records(undisturbed)


def test_a_mesh_survives_a_killed_worker_and_an_interrupt(tmp_path, start):
  logdir = tmp_path / 'run'
  last = KillAndInterrupt(start, logdir, '--mesh=fsdp:2')
  toys.Trained(tmp_path / 'one', _LONG | {'task.train.max_steps': last})
  toys.AssertClose(toys.Weights(logdir), toys.Weights(tmp_path / 'one'), 1e-4)


def test_a_stalled_worker_is_restarted(tmp_path, start, undisturbed):
  logdir, changes = tmp_path / 'run', _LONG | Plan(workers=2, stall_seconds=8)
  model, marker = 'parallel_toys.FaultyLine', str(tmp_path / 'stalled')
  log = Finish(start(logdir, changes, model, STALLED=marker))
  assert 'Worker 1 has stalled. Restarting all workers from step 20' in log
  toys.AssertSameBits(toys.Saved(logdir), toys.Saved(undisturbed))


def test_a_stalled_worker_of_a_mesh_is_restarted(tmp_path, start, undisturbed):
  logdir, changes = tmp_path / 'run', _LONG | Plan(workers=2, stall_seconds=8)
  model, marker = 'parallel_toys.FaultyLine', str(tmp_path / 'stalled')
  log = Finish(start(logdir, changes, model, '--mesh=fsdp:2', STALLED=marker))
  assert 'Worker 1 has stalled. Restarting all workers from step 20' in log
  toys.AssertClose(toys.Weights(logdir), toys.Weights(undisturbed), 1e-4)


def test_an_update_that_is_slow_for_all_is_no_stall(tmp_path, start):
  changes = {'task.train.max_steps': 1} | Plan(workers=2, stall_seconds=8, xla=False)
  log = Finish(start(tmp_path / 'run', changes, 'parallel_toys.SlowLine', NAP='10'))
  assert 'is at step 1' in log and 'stalled' not in log


@pytest.mark.parametrize('workers', [1, 3])
def test_another_number_of_workers_resumes(tmp_path, start, undisturbed, workers):
  logdir = shutil.copytree(undisturbed, tmp_path / 'run')
  for step in range(280, 301, 10):
    checkpoints.Delete(logdir / 'train', step)
  assert 'Resuming from step 270' in Finish(start(logdir, Plan(workers=workers)))
  toys.AssertClose(toys.Weights(logdir), toys.Weights(undisturbed))
  assert Last(logdir, 'dev') == pytest.approx(Last(undisturbed, 'dev'), rel=1e-4)


def Cluster(start, logdir, changes, model, flags=(), each=({}, {}), **options):
  with contextlib.ExitStack() as stack:
    held = [stack.enter_context(socket.create_server(('127.0.0.1', 0))) for _ in 'ab']
    jobs = {'worker': [f'127.0.0.1:{server.getsockname()[1]}' for server in held]}
  configs = ({'cluster': jobs, 'task': {'type': 'worker', 'index': i}} for i in (0, 1))
  return [
    start(logdir, changes, model, *flags, TF_CONFIG=json.dumps(c), **options, **own)
    for c, own in zip(configs, each, strict=True)
  ]


def test_a_mesh_on_machines_that_share_only_a_store(tmp_path, start):
  changes = {
    'task.train.epochs': 2,
    'input.num_samples': 20,
    'task.train.plan.xla': True,
  }
  one, two = toys.Trained(tmp_path / 'one', changes).logdir, tmp_path / 'two'
  flags = f'--logdir=file://{two}', '--mesh=fsdp:2'
  caches = [{'LINGO_CACHE': str(tmp_path / name)} for name in 'ab']
  list(map(Finish, Cluster(start, two, changes, 'toys.Line', flags, caches)))
  toys.AssertClose(toys.Weights(two), toys.Weights(one))
  assert checkpoints.Steps(two / 'train') == [5]


def test_a_cluster_shares_batch_norm_shampoo_and_evaluation(tmp_path, start):
  changes = {
    'task.train.optimizer': 'DistributedShampoo',
    'task.train.freeze': [
      'first.b'
    ],  # Batch norm leaves only rounding in its gradient.
    'task.eval.decode_interval_steps': 3,
    'task.eval.samples_per_summary': 5,  # Less than a batch: one worker gets none.
    'input.batch_size': 7,
  }
  one = toys.Trained(tmp_path / 'one', changes, parallel_toys.NormedLine).logdir
  two = tmp_path / 'two'
  logs = list(map(Finish, Cluster(start, two, changes, 'parallel_toys.NormedLine')))
  toys.AssertClose(toys.Weights(two), toys.Weights(one), 1e-3)
  assert Last(two, 'dev') == pytest.approx(Last(one, 'dev'), rel=1e-3)
  assert len(Records(two)) == len(Records(one))
  assert len(list(two.rglob('events.*'))) == len(list(one.rglob('events.*')))
  native = (
    r'.*(absl::InitializeLog|Started server).*\n'  # TensorFlow 2.20 writes these.
  )
  assert 'is at step 6' in logs[0] and re.sub(native, '', logs[1]) == ''


@pytest.mark.parametrize('fault', [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_worker_ends_a_cluster_with_a_message(tmp_path, start, fault):
  changes = _LONG | {'task.train.max_steps': 10**6} | Plan(stall_seconds=600)
  chief, other = Cluster(start, tmp_path / 'run', changes, 'toys.Line')
  WaitForStep(chief, tmp_path / 'run', 10)
  other.send_signal(fault)
  log = Finish(chief, os.EX_TEMPFAIL, seconds=60)
  assert 'Worker 0 stops, since another worker has died or lost its connection' in log


def StallingCluster(start, tmp_path, name, **options):
  changes, marker = _LONG | Plan(stall_seconds=8), str(tmp_path / 'stalled')
  model = f'parallel_toys.{name}'
  return Cluster(start, tmp_path / 'run', changes, model, STALLED=marker, **options)


def test_a_stall_in_batch_norm_ends_a_cluster_with_a_message(tmp_path, start):
  chief, _ = StallingCluster(start, tmp_path, 'FaultyNormedLine')
  log = Finish(chief, os.EX_TEMPFAIL)
  assert 'Worker 0 stops, since another worker has stalled for 8 s' in log


def test_a_stall_ends_a_cluster_whose_log_is_closed(tmp_path, start):
  chief, _ = StallingCluster(start, tmp_path, 'FaultyLine', stderr=subprocess.PIPE)
  WaitForStep(chief, tmp_path / 'run', 10)
  chief.stderr.close()
  Finish(chief, os.EX_TEMPFAIL, seconds=60)


def test_a_failing_model_is_not_restarted(tmp_path, start):
  changes = {'input.poisoned_steps': [1, 2, 3, 4, 5]} | Plan(workers=2)
  log = Finish(start(tmp_path / 'run', changes, 'toys.Line'), 1)
  assert 'The input feature x is not finite' in log and 'Restarting' not in log


def test_a_killed_chief_ends_a_mesh_with_a_message(tmp_path, start):
  changes = _LONG | {'task.train.max_steps': 10**6} | Plan(mesh='fsdp:2')
  chief, other = Cluster(start, tmp_path / 'run', changes, 'toys.Line')
  WaitForStep(chief, tmp_path / 'run', 10)
  chief.kill()
  log = Finish(other, os.EX_TEMPFAIL, seconds=60)
  assert 'Worker 1 stops, since another worker has died or lost its connection' in log


def test_a_mesh_saves_when_the_chief_alone_asks(tmp_path, start):
  logdir, flags = tmp_path / 'run', ('--workers=2', '--mesh=data:2')
  changes = {'task.train.summary_interval_steps': 1}  # For which weights are copied.
  log = Finish(start(logdir, changes, 'parallel_toys.HookedLine', *flags))
  assert 'Restarting' not in log and 'Gloo' not in log
  assert checkpoints.Steps(logdir / 'train') == [3, 6]


def ListeningAddresses(process):
  """Those of all servers in the namespace of `process`."""
  found = set()
  for name in 'tcp', 'tcp6':
    table = pathlib.Path(f'/proc/{process.pid}/net/{name}')
    for line in table.read_text().splitlines()[1:] if table.exists() else ():
      _, local, _, state, *_ = line.split()
      if state == '0A':
        found.add(socket.inet_ntoa(bytes.fromhex(local.partition(':')[0][-8:])[::-1]))
  return found


def test_slurm_tasks_on_two_hosts_find_and_lose_each_other(tmp_path, start, hosts):
  logdir, changes = tmp_path / 'run', _LONG | {'task.train.max_steps': 10**6}
  job = {'SLURM_JOB_ID': '7', 'SLURM_STEP_NUM_TASKS': '2'}
  job['SLURM_STEP_NODELIST'] = '10.0.0.[1-2]'
  chief, other = tasks = [
    start(
      *(logdir, changes, 'toys.Line', '--mesh=data:2,fsdp:2'),
      host=host,
      SLURM_PROCID=str(i),
      SLURMD_NODENAME=f'10.0.0.{i + 1}',
      **job,
    )
    for i, host in enumerate(hosts)
  ]
  WaitForStep(chief, logdir, 20)
  assert list(map(ListeningAddresses, tasks)) == [{'10.0.0.1'}, {'10.0.0.2'}]
  subprocess.run([*hosts[1], 'ip', 'link', 'set', 'eth0', 'down'], check=True)
  for task in chief, other:
    assert 'has died or lost its connection' in Finish(task, os.EX_TEMPFAIL, 90)
  last = checkpoints.Steps(logdir / 'train')[-1]
  toys.Trained(tmp_path / 'one', _LONG | {'task.train.max_steps': last})
  toys.AssertClose(toys.Weights(logdir), toys.Weights(tmp_path / 'one'), 1e-4)
