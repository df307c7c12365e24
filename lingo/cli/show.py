"""Prints the resolved config of an experiment or a run."""

import argparse
import json

from lingo.cli import flags
from lingo.config import stored


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo import config
  from lingo.model import stages
  from lingo.runtime import live_model

  experiment, assets = flags.OpenConfig(args)
  with config.UseAssets(assets):
    for stage in stages.ResolveStages(
      experiment
    ):  # Finds overrides that have no effect.
      live_model.LiveModel(stage)
  print(
    json.dumps(stored.ToJson(experiment)) if args.json else experiment.ToText().rstrip()
  )
