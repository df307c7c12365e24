"""Checks an experiment against its golden, and names the first layer that moved."""

import argparse

from lingo import config, errors


def AddArguments(parser: argparse.ArgumentParser) -> None:
  which = parser.add_mutually_exclusive_group(required=True)
  which.add_argument('--model', help='a registered name, module.Class or file.py:Class')
  which.add_argument('--all', action='store_true', help='every registered experiment')
  parser.add_argument(
    '--dir',
    default='tests/goldens',
    help='the folder of goldens (default: %(default)s)',
  )
  parser.add_argument(
    '--update', action='store_true', help='rewrite goldens that are missing or differ'
  )
  parser.add_argument(
    '--set',
    action='append',
    default=[],
    metavar='KEY=VALUE',
    help='see what this override would move; repeats',
  )


def Run(args: argparse.Namespace) -> int:
  from lingo.testing import experiments

  if args.set and args.update:
    raise errors.ConfigError(
      'A golden records the experiment as it is defined: drop --set or --update.'
    )
  status = 0
  for name in list(config.GetAllRegisteredClasses()) if args.all else [args.model]:
    try:
      written = experiments.CheckExperiment(
        name, args.dir, overrides=args.set, update=args.update
      )
      print(f'{name}: {f"written to {args.dir}" if written else "matches"}', flush=True)
    except AssertionError as e:
      print(e, flush=True)
      status = 1
  return status
