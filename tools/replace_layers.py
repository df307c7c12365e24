"""Replaces layers in a trained run, and writes the result as a new run.

python -m lingo.tools.replace_layers --logdir=run --out=fused \\
    --replace=MultiHeadedAttention=FusedAttention
"""

import argparse
import sys
from collections.abc import Sequence

from lingo import startup


def Run(args: argparse.Namespace) -> None:
  startup.ImportTensorFlow()
  from lingo import runtime
  from lingo.rewrites import shorthands

  replaces = map(shorthands.ParseReplace, args.replace)
  print(
    runtime.ReplaceInRun(args.logdir, args.out, *replaces, checkpoint=args.checkpoint)
  )


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  parser.add_argument('--logdir', required=True, help='The run. It is left as it is.')
  parser.add_argument('--out', required=True, help='The folder for the new run.')
  parser.add_argument('--checkpoint', default='latest', help='Or best, or a step.')
  parser.add_argument(
    '--replace',
    action='append',
    required=True,
    metavar='SELECTOR=CLASS[,FIELD=VALUE...]',
    help='The layers, and their new class. Repeats.',
  )
  args = parser.parse_args(argv)
  return startup.RunCommand(lambda: Run(args))


if __name__ == '__main__':
  sys.exit(Main())
