"""Prints each line's vector, as a JSON list."""

import argparse

from lingo.cli import flags, lines


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddPredictor(parser)
  lines.AddArguments(parser)
  parser.add_argument('--batch_size', help='how many lines run at once')


def Run(args: argparse.Namespace) -> None:
  options = flags.Given(args, ['task', 'batch_size'])
  options |= {'interactive': True} if lines.IsTyped(args) else {}
  for vector in flags.OpenPredictor(args)._Each('Embed', lines.Read(args), options):
    print(f'[{", ".join(map(str, vector))}]', flush=True)
