"""Runs lm-evaluation-harness, with its own flags, on `--model_args logdir=RUN`."""

import argparse
import importlib
import sys

from lingo import errors

TAKES_ANY_FLAGS = True


def Run(args: argparse.Namespace) -> None:
  importlib.import_module('lingo.tasks.harness')  # That registers the model.
  before, sys.argv = sys.argv, ['lingo harness', '--model=lingo', *args.flags]
  try:
    errors.ImportExtra('lm_eval.__main__', 'harness').cli_evaluate()
  finally:
    sys.argv = before
