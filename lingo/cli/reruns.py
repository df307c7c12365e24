"""What the commands that take a run's steps again have in common."""

import argparse
from typing import Any

from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('--logdir', required=True, help='the run directory')
  parser.add_argument(
    '--saved_code',
    action='store_true',
    help="run the copy of your code that the run has kept, not today's",
  )
  parser.add_argument('--model', help='the experiment, if its config cannot be stored')
  flags.AddChanges(parser)
  flags.AddShorthands(parser, ['microbatches', 'lanes', 'replicas', 'stages', 'mesh'])
  flags.AddJson(parser)


def Open(args: argparse.Namespace, recall: bool = True) -> Any:
  from lingo.runtime.analysis import rerun

  changes = flags.Overrides(args)
  return rerun.Rerun(
    args.logdir, args.model, changes, args.datadir, args.saved_code, recall
  )
