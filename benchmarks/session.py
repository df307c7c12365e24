"""Measures what surrounds the step: the loop's cost, start-up, and growth with the work."""

import argparse
import functools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import corpus

import lingo

_QUIET = ['task.eval.interval_steps=0']


def Overhead(folder: pathlib.Path, steps: int = 1000, turn: int = 5) -> dict:
  """One call of `Session.Train`, checks and last save included, against its bare function.

  The machine drifts by more than they differ. So every few steps the loop is stopped,
  with its clock, for as many bare steps.
  """
  lingo.TuneProcess()
  import tensorflow as tf

  from lingo import runtime

  session = lingo.Session(
    'lm.text.Tiny', folder / 'run', datadir=folder, overrides=_QUIET
  )
  session.Train(2)
  step, bare = session._trainer.loop.step, []
  batch = next(session.task.input_generator.TrainBatches()).batch
  inputs = step.Inputs(0, batch).Transform(tf.convert_to_tensor).Flatten()

  class TakeTurns(runtime.Hook):
    def AfterStep(self, training: runtime.Training) -> None:
      if training.step % turn == 0:
        start = time.perf_counter()
        for _ in range(turn):
          step.function.last(*inputs).numpy()
        bare.append(time.perf_counter() - start)

  start = time.perf_counter()
  session.Train(session.step + steps, hooks=[TakeTurns()])
  whole = time.perf_counter() - start - sum(bare)
  start = time.perf_counter()
  session.Train(session.step + 1)
  return {
    'bare ms': round(1000 * sum(bare) / steps, 1),
    'session ms': round(1000 * whole / steps, 1),
    'percent over': round(100 * (whole / sum(bare) - 1), 1),
    'a call of one step s': round(time.perf_counter() - start, 2),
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
