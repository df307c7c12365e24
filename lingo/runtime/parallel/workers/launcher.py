"""Starts a run's workers on this machine, watches them, and restarts them if one is lost."""

import contextlib
import json
import logging
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from lingo import config, errors, machine
from lingo.model import settings
from lingo.runtime import interrupts
from lingo.runtime.parallel import devices
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.storage import checkpoints, run_directory

_MOST_RESTARTS = 3  # In a row, with no new checkpoint.
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 3.0
WORKERS_PER_CORE = 8
_LOOPBACK = '127.0.0.1'

_log = logging.getLogger(__name__)

Worker = subprocess.Popen[bytes]


def MostWorkers() -> int:
  return WORKERS_PER_CORE * (os.cpu_count() or 1)


def Launch(
  directory: run_directory.RunDirectory,
  plan: config.Params,
  profile: tuple[int, int] | None,
) -> None:
  """Trains the prepared run in `directory`, whose lock the caller holds."""
  restarts, saved = 0, checkpoints.Steps(directory.train)[-1:]
  with interrupts.Deferred() as signals:
    while not signals:
      with _Started(plan, 'train', directory.path, *profile or ()) as workers:
        statuses = _Supervise(
          workers, signals, plan.stall_seconds, directory.RequireLease
        )
      if signals or set(statuses) == {0}:
        return
      _RaiseFailure(statuses)
      newest = checkpoints.Steps(directory.train)[-1:]
      restarts, saved, profile = restarts + 1 if newest == saved else 1, newest, None
      if restarts > _MOST_RESTARTS:
        raise errors.RunError(
          f'{_Describe(statuses)} {_MOST_RESTARTS} restarts have brought no new checkpoint.'
        )
      origin = f'step {saved[0]}' if saved else 'the beginning'
      _log.warning(f'{_Describe(statuses)} Restarting all workers from {origin}.')


def RunOnce(plan: config.Params, *arguments: object) -> None:
  """Has the plan's workers do what `arguments` tell `lingo.cli.worker`."""
  with interrupts.Deferred() as signals, _Started(plan, *arguments) as workers:
    statuses = _Supervise(workers, signals, plan.stall_seconds)
  if set(statuses) != {0}:
    _RaiseFailure(statuses)
    raise errors.RunError(_Describe(statuses))


def _RaiseFailure(statuses: Sequence[int | None]) -> None:
  for index, status in enumerate(statuses):
    if status in (1, 2):  # It would fail again in the same way.
      kind = errors.RunError if status == 1 else errors.UserError
      raise kind(f'Worker {index} has failed, for the reason above.')


@contextlib.contextmanager
def _Started(plan: config.Params, *arguments: object) -> Iterator[list[Worker]]:
  command = [sys.executable, '-m', 'lingo.cli.worker', plan.mesh or 'none']
  command += map(str, arguments)
  addresses = _FreeAddresses(plan.workers)
  workers: list[Worker] = []
  try:
    for index in range(plan.workers):
      # A worker ends when its input closes, so none outlives a killed launcher.
      worker = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        env=_Environment(addresses, index, _DevicesEach(plan)),
        start_new_session=True,  # Ctrl-C comes through the launcher, and so only once.
      )
      workers.append(worker)
      _Pin(worker, index, plan.workers)
    _log.info(f'Started workers: processes {", ".join(str(w.pid) for w in workers)}.')
    yield workers
  finally:
    for worker in workers:
      worker.kill()
      worker.communicate()


def _DevicesEach(plan: config.Params) -> int:
  shape = settings.MeshShape(plan.mesh)
  return math.prod(shape.values()) // plan.workers if shape else plan.replicas


def _FreeAddresses(count: int) -> list[str]:
  with contextlib.ExitStack() as stack:
    held = [
      stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(count)
    ]
    return [f'{_LOOPBACK}:{server.getsockname()[1]}' for server in held]


def _Environment(addresses: list[str], index: int, replicas: int) -> dict[str, str]:
  task = {'type': 'worker', 'index': index}
  env = os.environ | {
    'TF_CONFIG': json.dumps({'cluster': {'worker': addresses}, 'task': task}),
    'PYTHONPATH': os.pathsep.join(map(os.path.abspath, sys.path)),
    'no_grpc_proxy': _LOOPBACK,
  }
  for name in {'TF_NUM_INTRAOP_THREADS', 'TF_NUM_INTEROP_THREADS'} & env.keys():
    if env[name] == str(machine.CoreCount()):  # A quota, which the workers share.
      env[name] = str(max(1, machine.CoreCount() // len(addresses)))
  if count := devices.GpuCount():
    if count < (needed := len(addresses) * replicas):
      raise errors.ConfigError(f'The plan needs {needed} GPUs, and there are {count}.')
    visible = env.get('CUDA_VISIBLE_DEVICES')
    gpus = visible.split(',') if visible else list(map(str, range(count)))
    env['CUDA_VISIBLE_DEVICES'] = ','.join(gpus[index * replicas :][:replicas])
  return env


def _Pin(worker: Worker, index: int, count: int) -> None:
  """Gives a worker its share of the cores, by which TensorFlow sizes its thread pools."""
  if hasattr(os, 'sched_setaffinity'):
    cores = sorted(os.sched_getaffinity(0))
    if share := len(cores) // count:
      with contextlib.suppress(ProcessLookupError):
        os.sched_setaffinity(worker.pid, cores[index * share :][:share])


def _Supervise(
  workers: Sequence[Worker],
  signals: list[int],
  stall_seconds: float,
  check: Callable[[], None] = lambda: None,
) -> list[int | None]:
  """Waits for the job to end. Returns each exit status, or None for one that hangs on."""
  deadline, has_told = float('inf'), False
  while True:
    check()
    statuses = [worker.poll() for worker in workers]
    if None not in statuses or time.monotonic() > deadline:
      return statuses
    if ended := set(statuses) - {None}:
      # After a good end, or an interrupt, the chief may still be writing a checkpoint.
      is_orderly = ended <= {0, *(128 + number for number in interrupts.SIGNALS)}
      grace = stall_seconds if is_orderly else _GRACE_SECONDS
      deadline = min(deadline, time.monotonic() + grace)
    if signals and not has_told:
      has_told = True
      for worker in workers:
        worker.terminate()
    time.sleep(_POLL_SECONDS)


def _Describe(statuses: Sequence[int | None]) -> str:
  """Names the worker that was most likely lost first."""
  followers = (None, 0, cluster.LOST, -signal.SIGABRT)
  for index, status in enumerate(statuses):
    if status is not None and status not in followers:
      how = signal.strsignal(-status) if status < 0 else f'exit status {status}'
      return f'Worker {index} has died ({how}).'
  if None in statuses:
    return f'Worker {statuses.index(None)} has stalled.'
  return 'The workers have lost each other.'
