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
import measuring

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
  command = [*measuring.LINGO, 'train', '--model=lm.text.Tiny']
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


def _InTurns(commands: dict, turns: int) -> dict:
  """Returns the seconds of each command, start to exit: at first, then a median."""
  times = {name: [] for name in commands}
  for _ in range(1 + turns):
    for name, command in commands.items():
      with tempfile.TemporaryDirectory() as empty:
        start = time.monotonic()
        subprocess.run(command, cwd=empty, capture_output=True, check=True)
        times[name].append(round(time.monotonic() - start, 2))
  return {
    name: {'first': first, 'later': statistics.median(rest), 'turns': rest}
    for name, (first, *rest) in times.items()
  }


def _OneStep(folder: pathlib.Path, logdir: object) -> list[str]:
  flags = f'--datadir={folder}', f'--logdir={logdir}', '--max_steps=1'
  return ['train', '--model=lm.text.Tiny', *flags]


def Start(folder: pathlib.Path, baseline: str | None) -> dict:
  """Trains, evaluates and saves a new run of one step."""
  pythons = {'lingo': sys.executable} | ({'baseline': baseline} if baseline else {})
  words = '-m', 'lingo', *_OneStep(folder, 'run')
  return _InTurns({name: [python, *words] for name, python in pythons.items()}, 5)


def Predict(folder: pathlib.Path) -> dict:
  run, export = folder / 'run', folder / 'export'
  for words in _OneStep(folder, run), ['export', f'--logdir={run}', f'--out={export}']:
    subprocess.run([*measuring.LINGO, *words], capture_output=True, check=True)
  commands = {
    'predict': [*measuring.LINGO, 'predict', f'--logdir={export}', 'abc'],
    'import tensorflow': [sys.executable, '-c', 'import tensorflow'],
    'as lingo imports it': [sys.executable, '-c', 'import lingo; lingo.TuneProcess()'],
  }
  return _InTurns(commands, 5)


def Depth(folder: pathlib.Path) -> dict:
  """Seconds from the command to the first step, in three turns."""

  def First(layers: int, keeps: bool) -> float:
    env = {} if keeps else {'LINGO_COMPILE_CACHE': '0'}
    return _Train(folder, 2, f'NUM_LAYERS={layers}', **env)['first step s']

  cases = [(layers, keeps) for keeps in (False, True) for layers in (4, 24)]
  for layers in 4, 24:
    First(layers, True)
  turns = [[First(*case) for case in cases] for _ in range(3)]
  names = [f'{n} layers, {"warm" if keeps else "no"} cache' for n, keeps in cases]
  return dict(zip(names, map(statistics.median, zip(*turns, strict=True)), strict=True))


def Growth(folder: pathlib.Path) -> dict:
  train = functools.partial(_Train, folder, LINGO_COMPILE_CACHE='0')
  return {
    'base': train(30, 'NUM_LAYERS=2'),
    '10x depth': train(10, 'NUM_LAYERS=20'),
    '10x batch': train(10, 'NUM_LAYERS=2', 'BATCH_SIZE=160'),
    '10x steps': train(300, 'NUM_LAYERS=2'),
  }


def Main() -> None:
  measures = {
    'start': lambda folder: Start(folder, args.baseline),
    'predict': Predict,
    'depth': Depth,
    'growth': Growth,
    'overhead': Overhead,
  }
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--measures', nargs='+', choices=measures, default=list(measures))
  parser.add_argument('--baseline', help='for start, the Python of another lingo')
  args = parser.parse_args()
  for name in args.measures:
    with tempfile.TemporaryDirectory() as scratch:
      os.environ['LINGO_CACHE'] = f'{scratch}/cache'
      corpus.Write(pathlib.Path(scratch))
      print(json.dumps({name: measures[name](pathlib.Path(scratch))}), flush=True)


if __name__ == '__main__':
  Main()
