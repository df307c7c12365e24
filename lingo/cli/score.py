"""Prints each line's log probability. A tab makes a pair: the second text after the first."""

import argparse
import json

from lingo.cli import flags, lines


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddPredictor(parser)
  lines.AddArguments(parser)
  parser.add_argument('--batch_size', help='how many lines run at once')
  parser.add_argument(
    '--source_prefix', help='text to text: what goes before each source'
  )
  parser.add_argument(
    '--json', action='store_true', help='print log_prob, tokens and is_greedy as JSON'
  )


def Run(args: argparse.Namespace) -> None:
  options = flags.Given(args, ['task', 'batch_size', 'source_prefix'])
  options |= {'interactive': True} if lines.IsTyped(args) else {}
  for score in flags.OpenPredictor(args)._Each('Score', lines.Read(args), options):
    print(
      json.dumps(score._asdict()) if args.json else f'{score.log_prob:.4f}', flush=True
    )
