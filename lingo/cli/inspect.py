"""Prints a model's layers, with their parameters and bytes, without allocating them."""

import argparse
import json
from typing import Any

from lingo import config
from lingo.cli import flags

_UNITS = ('B', 'KiB', 'MiB', 'GiB', 'TiB')


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  parser.add_argument(
    '--depth', type=int, help='leave out layers nested deeper than this'
  )
  parser.add_argument('--weights', action='store_true', help='list the weights instead')
  flags.AddJson(parser)


def Bytes(count: float) -> str:
  power = min(max(0, (int(count).bit_length() - 1) // 10), len(_UNITS) - 1)
  return f'{count / 1024**power:.{1 if power else 0}f} {_UNITS[power]}'


def Run(args: argparse.Namespace) -> None:
  from lingo.model import stages
  from lingo.runtime import inspection, live_model

  experiment, assets = flags.OpenConfig(args)
  with config.UseAssets(assets):
    model = live_model.LiveModel(stages.ResolveStages(experiment)[-1])
  root, *layers = inspection.LayerTree(model)
  if args.depth is not None:
    layers = [layer for layer in layers if layer['path'].count('.') < args.depth]
  if args.json:
    weights = {path: list(weight.shape) for path, weight in model.weights.items()}
    print(json.dumps(root | {'layers': layers, 'weights': weights}))
  elif args.weights:
    print(inspection.VariableTable(model), end='')
  else:
    header = ('path', 'class', 'parameters', 'weights', 'optimizer state')
    print(inspection.Table([header, *map(_Row, [*layers, root])]), end='')


def _Row(layer: dict[str, Any]) -> tuple[Any, ...]:
  sizes = (Bytes(layer[key]).rjust(10) for key in ('weight_bytes', 'optimizer_bytes'))
  return layer['path'] or 'total', layer['class'], layer['parameters'], *sizes
