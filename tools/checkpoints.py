"""Lists or averages the checkpoints of a run."""

import argparse
import pathlib
import sys
from collections.abc import Sequence

from lingo import errors, fs, startup


def _List(args: argparse.Namespace) -> None:
  from lingo.core import arrays
  from lingo.runtime import tables
  from lingo.runtime.storage import checkpoints, history, run_directory

  run = run_directory.RunDirectory(args.logdir)
  run.ReadInfo()
  records = [r for r in history.ReadRecords(run.metrics) if r.get('dataset') != 'train']
  rows = []
  for step in checkpoints.Steps(run.train):
    prefix = checkpoints.Prefix(run.train, step)
    try:
      found = checkpoints.Open(prefix)
      for tensor in found.tensors.values():
        tensor.read()
      stage = str(found.stage)
    except arrays.DamagedError:
      stage = 'damaged'
    size = sum(f.stat().st_size for f in run.train.glob(f'{prefix.name}.*'))
    scores = [
      f'{r["dataset"]} {name} {value:.4g}'
      for r in records
      for name, value in r.items()
      if r['step'] == step and isinstance(value, float) and name != 'seconds'
    ]
    rows.append((step, stage, size, ', '.join(scores)))
  print(tables.Table([('step', 'stage', 'bytes', 'scores'), *rows]), end='')


def _Average(args: argparse.Namespace) -> None:
  import tensorflow as tf

  from lingo.runtime.state import saved as saved_lib
  from lingo.runtime.storage import assets, checkpoints, run_directory

  run = run_directory.RunDirectory(args.logdir)
  saved = checkpoints.Steps(run.train)
  steps = sorted(set(args.steps)) if args.steps else saved[-max(1, args.last) :]
  if not steps or set(steps) - set(saved):
    raise errors.UserError(
      f'{args.logdir} has checkpoints of these steps only: {saved}.'
    )
  out = fs.LocalPath(args.out, '--out')
  if pathlib.Path(f'{out}.index').exists() or out.is_dir():
    raise errors.UserError(
      f'{out} exists. --out takes a new prefix, such as run/average.'
    )
  totals: dict[str, tf.Tensor] = {}
  stages: set[int] = set()
  for step in steps:
    last = run.OpenCheckpoint(step)
    if len(stages := stages | {last.stage}) > 1:
      raise errors.UserError(f'The steps {steps} belong to different stages.')
    weights = saved_lib.StateOf(last).ExactWeights(averaged=True)
    for key, value in weights.items():
      if value.dtype.is_floating:
        totals[key] = totals.get(key, 0) + tf.cast(value.read(), tf.float64)
  weights |= {
    k: tf.cast(total / len(steps), weights[k].dtype) for k, total in totals.items()
  }
  notes = last.notes | {'assets': assets.TrainedWith(last)}
  checkpoints.Write(out, checkpoints.Checkpoint(last.step, weights, notes))
  print(f'Averaged the steps {steps}. Use it with --checkpoint={args.out}')


def _Run(args: argparse.Namespace) -> None:
  startup.ImportTensorFlow()
  args.run(args)


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    prog='python -m lingo.tools.checkpoints', description=__doc__
  )
  commands = parser.add_subparsers(required=True)
  listing = commands.add_parser('list', help='verify each, and show its scores')
  average = commands.add_parser('average', help='write the mean of several')
  for command, run in (listing, _List), (average, _Average):
    command.add_argument('--logdir', required=True, help='the run directory')
    command.set_defaults(run=run)
  average.add_argument('--out', required=True, help='the prefix to write')
  average.add_argument('--last', type=int, default=5, help='how many of the newest (5)')
  average.add_argument('--steps', type=int, nargs='+', help='these steps instead')
  args = parser.parse_args(argv)
  return startup.RunCommand(lambda: _Run(args))


if __name__ == '__main__':
  sys.exit(Main())
