"""Decodes a data set, and writes the outputs and their scores in the run."""

import argparse
import logging
import os

from lingo.cli import eval as eval_command


def AddArguments(parser: argparse.ArgumentParser) -> None:
  eval_command.AddArguments(parser, dataset='test')


def Run(args: argparse.Namespace) -> None:
  eval_command.Run(args, decoding=True)
  folder = os.path.join(args.logdir, f'decoder_{args.dataset.lower()}')
  logging.getLogger(__name__).info(f'The outputs are in {folder}.')
