"""Measures what surrounds the step: the loop's cost, start-up, and growth with the work."""

import argparse
import functools
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import corpus

import lingo

_QUIET = ['task.eval.interval_steps=0']


def Overhead(folder: pathlib.Path, turns: int = 5, steps: int = 100) -> dict:
  """`Session.Train`, with its input, log and last save, against its compiled function."""
  lingo.TuneProcess()
  import tensorflow as tf

  session = lingo.Session(
    'lm.text.Tiny', folder / 'run', datadir=folder, overrides=_QUIET
  )
  session.Train(2)
  trainer = session._trainer
  batch = next(
    session._run.TrainInput(trainer.position.model.stage).TrainBatches()
  ).batch
  inputs = trainer._step.Inputs(0, batch).Transform(tf.convert_to_tensor).Flatten()
  bare, whole = [], []
  for _ in range(turns):
    start = time.perf_counter()
    for _ in range(steps):
      trainer._step.function.last(*inputs).numpy()
    bare.append(time.perf_counter() - start)
    session.Train(session.step + steps)
    whole.append(time.perf_counter() - start - bare[-1])
  ratios = [round(100 * (w / b - 1), 1) for w, b in zip(whole, bare, strict=True)]
  return {
    'bare ms': round(1000 * statistics.median(bare) / steps, 1),
    'session ms': round(1000 * statistics.median(whole) / steps, 1),
    'percent over, by turn': ratios,
  }


def _Train(folder: pathlib.Path, steps: int, *settings: str, **env: str) -> dict:
  """Runs the command in a new run directory, and times its first step and the rest."""
  logdir = pathlib.Path(tempfile.mkdtemp(dir=folder))
  command = [sys.executable, '-m', 'lingo', 'train', '--model=lm.text.Tiny']
  command += [f'--logdir={logdir}', f'--datadir={folder}', f'--max_steps={steps}']
  command += [f'--set={setting}' for setting in (*_QUIET, *settings)]
  start = time.monotonic()
  job = subprocess.Popen(
    command,
    stdout=subprocess.DEVNULL,
    stderr=subprocess.PIPE,
    text=True,
    env=os.environ | env,
  )
  marks = [time.monotonic() for line in job.stderr if line.startswith('step ')]
  _, status, usage = os.wait4(job.pid, 0)
  if status:
    raise SystemExit(f'{command} failed.')
  return {
    'first step s': round(marks[0] - start, 1),
    'later steps ms': round(1000 * (marks[-1] - marks[0]) / (steps - 1), 1),
    'peak MiB': usage.ru_maxrss // 1024,
  }


def Start(folder: pathlib.Path) -> dict:
  return {
    run: _Train(folder, 2)['first step s'] for run in ('first', 'second', 'third')
  }


def Growth(folder: pathlib.Path) -> dict:
  train = functools.partial(_Train, folder, LINGO_COMPILE_CACHE='0')
  return {
    'base': train(30, 'NUM_LAYERS=2'),
    '10x depth': train(10, 'NUM_LAYERS=20'),
    '10x batch': train(10, 'NUM_LAYERS=2', 'BATCH_SIZE=160'),
    '10x steps': train(300, 'NUM_LAYERS=2'),
  }


def Main() -> None:
  measures = {'start': Start, 'growth': Growth, 'overhead': Overhead}
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--measures', nargs='+', choices=measures, default=list(measures))
  for name in parser.parse_args().measures:
    with tempfile.TemporaryDirectory() as scratch:
      os.environ['LINGO_CACHE'] = f'{scratch}/cache'
      corpus.Write(pathlib.Path(scratch))
      print(json.dumps({name: measures[name](pathlib.Path(scratch))}), flush=True)


if __name__ == '__main__':
  Main()
