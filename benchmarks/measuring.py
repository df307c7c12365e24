"""What the benchmarks share. It imports no lingo, so a peer's Python can use it."""

import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import time

LINGO = [sys.executable, '-m', 'lingo']
DATA = pathlib.Path(__file__).absolute().parents[2] / 'shared/data'


def Timed(fn, *args) -> tuple[float, float]:
  """Returns the seconds that a call takes: on the clock, and of CPU time."""
  wall, cpu = time.perf_counter(), time.process_time()
  fn(*args)
  return time.perf_counter() - wall, time.process_time() - cpu


def PeakBytes() -> int:
  """The largest resident size that this process has had."""
  return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def Train(model: str, datadir: str, *settings: str, **env: str) -> dict:
  """Returns the last dev loss, and the time from the start of training to the last step.

  That time includes tracing and compiling.
  """
  with tempfile.TemporaryDirectory() as logdir:
    command = [*LINGO, 'train', f'--model={model}']
    command += [f'--logdir={logdir}', f'--datadir={datadir}']
    command += [f'--set={setting}' for setting in settings]
    subprocess.run(command, stdout=subprocess.DEVNULL, env=os.environ | env, check=True)
    lines = pathlib.Path(logdir, 'metrics.jsonl').read_text().splitlines()
  last = {record['dataset']: record for record in map(json.loads, lines)}
  return {
    'seconds': last['train']['seconds'],
    'dev loss': round(last['dev']['loss'], 4),
  }
