"""What the commands that take a run's steps again have in common."""

import argparse
import json
import math
from typing import Any

from lingo import errors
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


def RequirePositive(args: argparse.Namespace, *names: str) -> None:
  for name, value in flags.Given(args, names).items():
    if value < 1:
      raise errors.ConfigError(f'--{name} must be at least 1; got {value}.')


def PrintJson(data: Any) -> None:
  """A number that is not finite is null, as in `metrics.jsonl`."""

  def Strict(x: Any) -> Any:
    if isinstance(x, dict):
      return {key: Strict(value) for key, value in x.items()}
    if isinstance(x, list | tuple):
      return list(map(Strict, x))
    return None if isinstance(x, float) and not math.isfinite(x) else x

  print(json.dumps(Strict(data)))


def Printable(text: str, most: int = 200) -> str:
  """Returns users' text as one line that a terminal only shows."""
  shown = ''.join(x if x.isprintable() else repr(x)[1:-1] for x in text[:most])
  return shown + '...' * (len(text) > most)
