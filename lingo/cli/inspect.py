"""Prints a model's layers, with their parameters and bytes, without allocating them."""

import argparse
import json
from typing import Any

from lingo import config, machine
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  flags.AddPretrained(parser)
  parser.add_argument(
    '--depth', type=int, help='leave out layers nested deeper than this'
  )
  parser.add_argument('--weights', action='store_true', help='list the weights instead')
  parser.add_argument(
    '--ops',
    action='store_true',
    help="count the training step's ops by dtype instead; this allocates the weights",
  )
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.model import stages
  from lingo.runtime import tables
  from lingo.runtime.parallel.mesh import sharding
  from lingo.runtime.state import live_model, sizes

  experiment, assets = flags.OpenConfig(args)
  if args.ops:
    return _PrintOps(stages.ResolveStages(experiment)[-1], assets, args)
  with config.UseAssets(assets):
    model = live_model.LiveModel(stages.ResolveStages(experiment)[-1])
  root, *layers = sizes.LayerTree(model)
  pipeline = _AddPlacement(model, [root, *layers], assets)
  shares = sharding.Report(model) if sharding.Shape(model) else {}
  if args.depth is not None:
    layers = [layer for layer in layers if layer['path'].count('.') < args.depth]
  if args.json:
    weights = {path: list(weight.shape) for path, weight in model.weights.items()}
    print(json.dumps(root | {'layers': layers, 'weights': weights} | pipeline | shares))
  elif args.weights:
    print(sizes.VariableTable(model), end='')
  else:
    header: tuple[str, ...] = (
      'path',
      'class',
      'parameters',
      'weights',
      'optimizer state',
    )
    header += ('stage', 'device') if pipeline else ()
    print(tables.Table([header, *map(_Row, [*layers, root])]), end='')
    if pipeline:
      _PrintStages(pipeline['stages'])
  if shares and not args.json:
    _PrintShares(shares, root)


def _PrintShares(shares: dict[str, Any], whole: dict[str, Any]) -> None:
  """Prints each weight that the mesh splits, and what one device holds in all."""
  from lingo.runtime import tables

  def Axis(name: str | None, by: str | None) -> str:
    return '-' if not by else by if by == 'fsdp' else f'{name}/{by}'

  def Axes(entry: dict[str, Any]) -> str:
    axes = zip(entry['axes'], entry['split_over'], strict=True)
    return f'[{", ".join(Axis(name, by) for name, by in axes)}]'

  split = {k: x for k, x in shares['layout'].items() if any(x['split_over'])}
  mine = shares['per_device']
  rest = {key: n - sum(x[key] for x in split.values()) for key, n in mine.items()}
  mesh = ','.join(f'{axis}:{size}' for axis, size in shares['mesh'].items())
  rows = [
    (f'on each device of {mesh}', 'layout', 'shape', 'weights', 'optimizer state'),
    *((path, Axes(x), x['share'], *_Sizes(x)) for path, x in split.items()),
    ('other weights', 'replicated', '', *_Sizes(rest)),
    ('total per device', '', '', *_Sizes(mine)),
    ('without a mesh', '', '', *_Sizes(whole)),
  ]
  print('\n' + tables.Table(rows), end='')


def _AddPlacement(
  model: Any, layers: list[dict[str, Any]], assets: Any
) -> dict[str, Any]:
  """Adds to each layer where it runs; returns the totals of the stages, if there are any."""
  from lingo.runtime.analysis import probe
  from lingo.runtime.parallel import plan
  from lingo.runtime.parallel.pipeline import layout, report

  plan.Check(model)
  if not layout.IsPlaced(model):
    return {}
  found = probe.WithAssets(assets, lambda: layout.Plan(model))
  places = report.LayerPlaces(found)
  for layer in layers:
    layer |= places.get(layer['path'], {'stage': [], 'device': []})
  return {'stages': report.Stages(model, found)}


def _PrintStages(stages: list[dict[str, Any]]) -> None:
  from lingo.runtime import tables

  header = ('stage', 'device', 'parameters', 'weights', 'optimizer state', 'work')
  rows = [
    (s['stage'], _Listed(s['device']), s['parameters'], *_Sizes(s), f'{s["work"]:4.0%}')
    for s in stages
  ]
  print('\n' + tables.Table([header, *rows]), end='')


def _PrintOps(stage: Any, assets: Any, args: argparse.Namespace) -> None:
  from lingo.runtime import tables
  from lingo.runtime.analysis import op_counts, probe
  from lingo.runtime.state import live_model

  def Count() -> op_counts.Counts:
    batch = probe.SampleBatch(stage, is_real=flags.HasData(args))
    return op_counts.CountOps(probe.Loaded(live_model.LiveModel(stage)), batch)

  counts = probe.WithAssets(assets, Count)
  if args.json:
    print(json.dumps(counts))
    return
  found = [(phase, *item) for phase, ops in counts.items() for item in ops.items()]
  dtypes = sorted({dtype for *_, calls in found for dtype in calls})
  rows = [(phase, op, *(n.get(d, 0) for d in dtypes)) for phase, op, n in found]
  print(tables.Table([('phase', 'op', *dtypes), *rows]), end='')


def _Row(layer: dict[str, Any]) -> tuple[Any, ...]:
  name = layer['path'] or 'total'
  places = (_Listed(layer[key]) for key in ('stage', 'device') if key in layer)
  return name, layer['class'], layer['parameters'], *_Sizes(layer), *places


def _Sizes(entry: dict[str, Any]) -> list[str]:

  return [
    machine.ShowBytes(entry[key]).rjust(10)
    for key in ('weight_bytes', 'optimizer_bytes')
  ]


def _Listed(numbers: list[int]) -> str:
  return ','.join(map(str, numbers))
