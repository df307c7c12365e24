"""Scores a run's model on a data set."""

import argparse

from lingo import errors
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser, dataset: str = 'dev') -> None:
  flags.AddCheckpoint(parser)
  parser.add_argument('--dataset', default=dataset, help=f'default: {dataset}')
  parser.add_argument(
    '--follow', action='store_true', help='score new checkpoints until the run ends'
  )
  flags.AddChanges(parser)
  flags.AddJson(parser)


def Run(args: argparse.Namespace, decoding: bool = False) -> None:
  from lingo.model import experiment

  if args.follow and args.checkpoint:
    raise errors.ConfigError('Give either --follow or --checkpoint.')
  session = flags.OpenSession(args)
  experiment.Dataset(session.config, args.dataset)
  for step in session.Follow(decoding) if args.follow else [session.step]:
    scores = (session.Decode if decoding else session.Evaluate)(args.dataset)
    flags.PrintMetrics({'step': step} | scores, args.json)
