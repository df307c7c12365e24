"""Decodes a data set, and writes the outputs and their scores in the run."""

import argparse

from lingo.cli import eval as eval_command


def AddArguments(parser: argparse.ArgumentParser) -> None:
  eval_command.AddArguments(parser, default='test, or dev if there is none')


def Run(args: argparse.Namespace) -> None:
  eval_command.Run(args, decoding=True)
