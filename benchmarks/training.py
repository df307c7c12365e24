"""A timed run of `lingo train`, for the benchmarks of time to quality."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile


def Train(model: str, datadir: str, *settings: str, **env: str) -> dict:
  """Returns the last dev loss, and the time from the start of training to the last step.

  That time includes tracing and compiling.
  """
  with tempfile.TemporaryDirectory() as logdir:
    command = [sys.executable, '-m', 'lingo', 'train', f'--model={model}']
    command += [f'--logdir={logdir}', f'--datadir={datadir}']
    command += [f'--set={setting}' for setting in settings]
    subprocess.run(command, stdout=subprocess.DEVNULL, env=os.environ | env, check=True)
    lines = pathlib.Path(logdir, 'metrics.jsonl').read_text().splitlines()
  last = {record['dataset']: record for record in map(json.loads, lines)}
  return {
    'seconds': last['train']['seconds'],
    'dev loss': round(last['dev']['loss'], 4),
  }
