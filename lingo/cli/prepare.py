"""Converts and checks all of an experiment's data, ahead of training."""

import argparse
import contextlib
import json
import tempfile

from lingo import errors
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  flags.AddJson(parser)
  parser.epilog = (
    'With --logdir, a vocabulary that is learned stays there for training.'
  )


def Run(args: argparse.Namespace) -> None:
  from lingo.runtime.run import Run
  from lingo.runtime.train import preparation

  if not (args.model or args.logdir):
    raise errors.ConfigError('Give --model, or the --logdir of a run.')
  with contextlib.ExitStack() as stack:
    logdir = args.logdir or stack.enter_context(tempfile.TemporaryDirectory())
    run = Run(logdir, args.model, flags.Overrides(args), args.datadir)
    summaries = preparation.ConvertAll(run)
  if args.json:
    print(json.dumps(summaries))
    return
  for name, lines in summaries.items():
    print(f'{name}: ' + '\n  '.join(lines or ['there is nothing to convert']))
