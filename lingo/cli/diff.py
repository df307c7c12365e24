"""Prints how two experiments or run directories differ."""

import argparse
import json

from lingo import stores
from lingo.cli import flags
from lingo.config import stored


def AddArguments(parser: argparse.ArgumentParser) -> None:
  for name in 'AB':
    parser.add_argument(name, help='a run directory, or a name that --model takes')
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.model import experiment
  from lingo.runtime import tables
  from lingo.runtime.storage import changes, run_directory

  def Settings(name: str) -> dict[str, str]:
    if not stores.IsFolder(name):
      return changes.Flatten(stored.ToJson(experiment.ResolveExperiment(name)))
    return changes.Flatten(run_directory.RunDirectory(name).ReadStoredConfig())

  a, b = Settings(args.A), Settings(args.B)
  keys = list(changes.Differences(a, b))
  if args.json:
    print(json.dumps({key: [a.get(key), b.get(key)] for key in keys}))
  elif keys:
    rows = [(key, a.get(key, '-'), b.get(key, '-')) for key in keys]
    print(tables.Table([('', args.A, args.B), *rows]), end='')
  else:
    print('They have the same config.')
