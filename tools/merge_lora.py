"""Adds a run's LoRA adapters into its weights, and writes the result as a new run.

python -m lingo.tools.merge_lora --logdir=run --out=merged
"""

import argparse
import sys
from collections.abc import Sequence

from lingo import startup


def Run(args: argparse.Namespace) -> None:
  startup.ImportTensorFlow()
  from lingo import runtime

  print(runtime.MergeLoraInRun(args.logdir, args.out, checkpoint=args.checkpoint))


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  parser.add_argument('--logdir', required=True, help='The run. It is left as it is.')
  parser.add_argument('--out', required=True, help='The folder for the new run.')
  parser.add_argument('--checkpoint', default='latest', help='Or best, or a step.')
  args = parser.parse_args(argv)
  return startup.RunCommand(lambda: Run(args))


if __name__ == '__main__':
  sys.exit(Main())
