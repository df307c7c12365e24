"""The peak memory of four processes that train, are killed, resume and evaluate one model.

It needs 16 GB of memory, and 20 GB of disk. Linux only.
"""

import argparse
import json
import os
import pathlib
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import corpus
import measuring

_PROCESSES = 4
_GIB = 1 << 30


def _Flags(layers: int, width: int) -> list[str]:
  changes = {
    'NUM_LAYERS': layers,
    'MODEL_DIM': width,
    'BATCH_SIZE': _PROCESSES,
    'SEQ_LEN': 16,
    'task.train.optimizer': 'AdamW',
    'task.train.learning_rate': 1e-3,
    'task.train.ema_decay': 0.9,
    'task.train.save_interval_steps': 1,
    'task.train.save_max_to_keep': 1,
    'task.train.plan.stall_seconds': 600,
    'task.eval.interval_steps': 1,
  }
  flags = [f'--mesh=fsdp:{_PROCESSES}', '--recompute=TransformerLayer']
  return [
    '--model=lm.text.Tiny',
    *flags,
    *(f'--set={k}={x}' for k, x in changes.items()),
  ]


def _Job(name: str, arguments: list[str], kills: Callable[[], bool] = bool) -> int:
  """Runs a command in every process, and kills the last of them once `kills()`.

  Returns the highest peak.
  """
  held = [socket.create_server(('127.0.0.1', 0)) for _ in range(_PROCESSES)]
  cluster = {'worker': [f'127.0.0.1:{server.getsockname()[1]}' for server in held]}
  for server in held:
    server.close()
  running, peaks, statuses = {}, [0] * _PROCESSES, [0] * _PROCESSES
  start = time.monotonic()
  for i in range(_PROCESSES):
    config = json.dumps({'cluster': cluster, 'task': {'type': 'worker', 'index': i}})
    running[i] = subprocess.Popen(
      [*measuring.LINGO, *arguments],
      stdout=sys.stderr,
      env=os.environ | {'TF_CONFIG': config},
    )
  try:
    while running:
      for i, process in list(running.items()):
        if i == _PROCESSES - 1 and kills():
          os.kill(process.pid, signal.SIGKILL)
        pid, status, usage = os.wait4(process.pid, os.WNOHANG)
        if pid:
          peaks[i] = 1024 * usage.ru_maxrss
          statuses[i] = running.pop(i).returncode = os.waitstatus_to_exitcode(status)
      time.sleep(0.05)
  finally:
    for process in running.values():
      process.kill()
  report = {'peak GiB': [round(x / _GIB, 2) for x in peaks], 'statuses': statuses}
  report['seconds'] = round(time.monotonic() - start)
  print(json.dumps({'job': name} | report), flush=True)
  killed = [*[os.EX_TEMPFAIL] * (_PROCESSES - 1), -signal.SIGKILL]
  if statuses != (killed if kills() else [0] * _PROCESSES):
    raise SystemExit(f'The job {name!r} has failed.')
  return max(peaks)


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--layers', type=int, default=11)
  parser.add_argument('--width', type=int, default=2048)
  args = parser.parse_args()
  flags = _Flags(args.layers, args.width)
  plan = json.loads(
    subprocess.check_output([*measuring.LINGO, 'compile', *flags, '--json'])
  )
  state = _PROCESSES * plan['state_bytes_per_device']
  sizes = {
    'state': state,
    'predicted': plan['total_bytes_per_device'],
  }
  report = {f'{name} GiB': round(size / _GIB, 2) for name, size in sizes.items()}
  print(json.dumps({'parameters': plan['parameters']} | report), flush=True)
  with tempfile.TemporaryDirectory() as scratch:
    folder = pathlib.Path(scratch)
    corpus.Write(folder)
    (folder / 'dev.txt').write_text((folder / 'train.txt').read_text()[:100])
    logdir, saved = f'--logdir={folder}/run', folder / 'run/train/checkpoint'
    first = ['train', logdir, f'--datadir={folder}', '--max_steps=3', *flags]
    rarely = [f'--set=task.{x}interval_steps=3' for x in ('eval.', 'train.save_')]
    peak = max(
      _Job('train, evaluate, save, and be killed', first, saved.exists),
      _Job('resume, train, evaluate and save', ['train', logdir, *rarely]),
      _Job('lingo eval', ['eval', logdir]),
    )
  print(json.dumps({'peak over state': round(peak / state, 2)}))


if __name__ == '__main__':
  Main()
