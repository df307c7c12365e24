"""Trains an experiment, or resumes the run in --logdir."""

import argparse
import json

from lingo import errors
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  parser.add_argument(
    '--allow_changes',
    action='store_true',
    help='resume although the config, data or vocabulary has changed',
  )
  parser.add_argument(
    '--profile',
    type=_Span,
    metavar='START:STOP',
    help='trace these steps for TensorBoard',
  )
  parser.add_argument(
    '--from',
    dest='parent',
    metavar='RUN@STEP',
    help='make --logdir a branch of that run, with its optimizer and data position',
  )
  parser.add_argument(
    '--track',
    action='append',
    metavar='TRACKER',
    help='log to mlflow or wandb, or none (task.train.track); repeats',
  )
  flags.AddEager(parser)
  flags.AddJson(parser)


def _Span(text: str) -> tuple[int, int]:
  start, _, stop = text.partition(':')
  if not (start.isdecimal() and stop.isdecimal()):
    raise argparse.ArgumentTypeError(f'expected two steps, as in 10:20, not {text!r}')
  return int(start), int(stop)


def Run(args: argparse.Namespace) -> None:
  from lingo import runtime
  from lingo.runtime import tables
  from lingo.runtime.parallel.workers import cluster
  from lingo.runtime.storage import history

  if not args.logdir:
    raise errors.ConfigError('Give --logdir, the folder for the run.')
  team = cluster.Join()  # Before the user's code can run an op.
  session = runtime.Session(
    args.model,
    args.logdir,
    datadir=args.datadir,
    overrides=flags.Overrides(args),
    allow_changes=args.allow_changes,
    parent=args.parent,
    eager=args.eager,
  )
  latest = session.Train(profile=args.profile)
  if not team.is_chief:
    return
  if args.json:
    print(
      json.dumps(
        {'step': session.step} | {k: history.Finite(v) for k, v in latest.items()}
      )
    )
    return
  print(f'{args.logdir} is at step {session.step}.')
  for dataset, values in latest.items():
    if dataset != 'train':
      print(f'{dataset}:  {tables.Metrics(values)}')
