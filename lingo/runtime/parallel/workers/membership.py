"""Which job this process is a worker of, as TF_CONFIG or Slurm tells."""

import json
import os
import re
from typing import NamedTuple

from lingo import errors

_FIRST_PORT, _PORTS = 20000, 10000  # Below those that the system hands out.
_TRAINERS = ('chief', 'master', 'worker')


class Job(NamedTuple):
  """A worker's place among the others.

  Attributes:
    chief: The address of worker 0.
    own: This worker's. With port 0, it takes any that is free.
    local_index: Its number among the workers of its machine, if that is known.
  """

  index: int = 0  # type: ignore[assignment]
  count: int = 1  # type: ignore[assignment]
  chief: str = ''
  own: str = ''
  local_index: int = 0


def Find(with_slurm: bool = False) -> Job:
  return _OfTfConfig() or (_OfSlurm() if with_slurm else None) or Job()


def IsEvaluator() -> bool:
  """Whether TF_CONFIG makes this process the one that only scores checkpoints."""
  return _ReadTfConfig()[1] is None


def Addresses() -> list[str]:
  """Those of TF_CONFIG's workers, the chief's first."""
  return _ReadTfConfig()[0]


def _OfTfConfig() -> Job | None:
  addresses, index = _ReadTfConfig()
  if index is None:
    return Job()
  return (
    Job(index, len(addresses), addresses[0], addresses[index]) if addresses else None
  )


def _ReadTfConfig() -> tuple[list[str], int | None]:
  """Returns the workers' addresses and this one's index, which an evaluator lacks."""
  text = os.environ.get('TF_CONFIG', '').strip()
  try:
    given = json.loads(text or '{}')
    jobs = {name: x for name, x in (given.get('cluster') or {}).items() if x != []}
    if not jobs:
      return [], 0
    tasks = [(job, i) for job in _TRAINERS for i, _ in enumerate(jobs.get(job, []))]
    task = given['task']['type'], int(given['task']['index'])
    index = None if task[0] == 'evaluator' else tasks.index(task)
    is_valid = jobs.keys() <= {*_TRAINERS, 'evaluator'} and all(
      isinstance(found, list) and all(':' in address for address in found)
      for found in jobs.values()
    )
  except (ValueError, LookupError, TypeError, AttributeError):
    is_valid = False
  if not is_valid:
    raise errors.ConfigError(
      'TF_CONFIG must list workers (and at most a chief and an evaluator, but no parameter '
      'server) and name this one among them, as in {"cluster": {"worker": ["a:2222", '
      f'"b:2222"]}}, "task": {{"type": "worker", "index": 0}}}}. It is {text[:300]}'
    )
  return [jobs[job][i] for job, i in tasks], index


def _OfSlurm() -> Job | None:
  """Only `srun` sets these: a batch script itself is a job of one process."""
  env = os.environ
  if 'SLURM_STEP_NODELIST' not in env:
    return None
  try:
    index, count = int(env['SLURM_PROCID']), int(env['SLURM_STEP_NUM_TASKS'])
    number = 16 * int(env['SLURM_JOB_ID']) + int(env.get('SLURM_STEP_ID', 0))
    port = int(env.get('LINGO_PORT', _FIRST_PORT + number % _PORTS))
    own, local_index = f'{env["SLURMD_NODENAME"]}:0', int(env.get('SLURM_LOCALID', 0))
  except (KeyError, ValueError) as e:
    raise errors.ConfigError(
      f"One of Slurm's variables, or LINGO_PORT, is missing or no number: {e}."
    ) from None
  # The first of `gpu[03-07,12],big1` is gpu03.
  hosts = re.sub(r'\[(\w+)[^\]]*\]', r'\1', env['SLURM_STEP_NODELIST'])
  chief = f'{hosts.partition(",")[0]}:{port}'
  return Job(index, count, chief, own if index else chief, local_index)


def OwnGpus(job: Job, count: int) -> list[int]:
  """Returns its `count` among GPUs that all workers of a machine see; else nothing."""
  visible = os.environ.get('CUDA_VISIBLE_DEVICES', '').split(',')
  return list(range(len(visible)))[job.local_index * count :][:count] * (
    len(visible) > count
  )
