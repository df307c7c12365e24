"""Lists the registered experiments."""

import argparse
import inspect
import json

from lingo import config
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.runtime import tables

  summaries = {
    name: inspect.cleandoc(cls.__doc__ or '').partition('\n')[0]
    for name, cls in config.GetAllRegisteredClasses().items()
  }
  print(
    json.dumps(summaries) if args.json else tables.Table(summaries.items()).rstrip()
  )
