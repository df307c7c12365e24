"""Processes that convert shards beside the one that needs them.

TensorFlow does not survive a fork once it has run an op. So one new process imports
it, and then forks the rest. Each builds the input again from its stored config.
"""

import contextlib
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any

from lingo import config, core, errors, machine
from lingo.config import sources, stored
from lingo.data import files

_BYTES_EACH = 1 << 30
_LOWEST_PRIORITY = 19
_MAIN = (
  'from lingo import startup; startup.ImportTensorFlow(); '
  'from lingo.data import helpers; helpers.Serve()'
)


def Count() -> int:
  """Returns how many processes convert, this one included."""
  if (given := os.environ.get('LINGO_CONVERTERS', '')).isdecimal() and int(given):
    return int(given)
  if given:
    raise errors.ConfigError(f'LINGO_CONVERTERS must be 1 or more, not {given!r}.')
  return max(1, min(machine.CoreCount(), machine.MemoryBytes() // 2 // _BYTES_EACH))


def Start(
  source: Any, part: files.FileSet, is_eval: bool, job: dict[str, Any], is_urgent: bool
) -> Callable[[], Any]:
  """Starts helpers for one part of a `RecordInput`, and returns what stops them.

  They also stop when the input is collected, or this process ends in any way.
  """
  if (count := Count() - 1) < 1:
    return lambda: None
  params = stored.ToJson(source.params)
  order = {
    'params': params,
    'sources': stored.UserSources(params),
    'assets': source._assets and str(source._assets),
    'settings': source._settings,
    'part': source.parts.index(part),
    'is_eval': is_eval,
    'count': count,
    'niceness': 0 if is_urgent else _LOWEST_PRIORITY,
    'job': job,
  }
  log = tempfile.TemporaryFile()  # noqa: SIM115
  with tempfile.TemporaryFile('w+') as file:
    json.dump(order, file)
    file.seek(0)
    process = subprocess.Popen(
      [sys.executable, '-P', '-c', _MAIN, str(file.fileno())],
      stdin=subprocess.PIPE,
      stdout=log,
      stderr=subprocess.DEVNULL,
      pass_fds=[file.fileno()],
      start_new_session=True,
      env=os.environ
      | {
        'PYTHONPATH': os.pathsep.join(map(os.path.abspath, sys.path)),
        'CUDA_VISIBLE_DEVICES': '',
        'TOKENIZERS_PARALLELISM': 'false',
      },
    )
  return weakref.finalize(source, _Stop, process, log)


def _Stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
  process.kill()
  process.communicate()  # The others end when this closes their input.
  with log:
    log.seek(0)
    if reason := log.readline().decode(errors='replace').strip().rstrip('.'):
      errors.NoticeOnce(
        f'This input is converted on one core. In a new process: {reason}.'
      )


def Serve() -> None:
  with open(int(sys.argv[1])) as file:
    order = json.load(file)
  report = os.dup(1)
  os.dup2(2, 1)
  os.nice(order['niceness'])
  for _ in range(order['count'] - 1):
    if not os.fork():
      break
  threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
  try:
    _Help(order)
  except Exception as e:
    with contextlib.suppress(OSError):
      os.write(report, f'{e}\n'.encode(errors='replace'))
  os._exit(0)


def _Help(order: dict[str, Any]) -> None:
  assets = order['assets'] and pathlib.Path(order['assets'])
  with config.UseAssets(assets), core.SetEval(order['is_eval']):
    params = stored.FromJson(
      order['params'], lambda name: sources.ResolveWith(order['sources'], name)
    )
    source = params.Instantiate()
  source._settings = order['settings']  # A script's classes have other names here.
  source._Shards(source.parts[order['part']], order['is_eval']).Help(order['job'])
