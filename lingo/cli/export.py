"""Writes a run's model as a SavedModel, with its vocabulary."""

import argparse

from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddCheckpoint(parser)
  parser.add_argument('--out', required=True, help='the folder to write')


def Run(args: argparse.Namespace) -> None:
  print(flags.OpenSession(args).Export(args.out))
