"""Compiles the step for a mesh that is not there, and reports its memory and traffic."""

import argparse
import json
from typing import Any

from lingo import errors, fs, machine
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  parser.add_argument(
    '--out',
    metavar='DIR',
    help='also write the step as StableHLO, with a runner; this allocates the weights',
  )
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.model import stages
  from lingo.runtime.analysis import compilation, probe
  from lingo.runtime.state import live_model
  from lingo.runtime.train import limits

  out = None if args.out is None else fs.LocalPath(args.out, '--out')
  if out and fs.IsOccupied(out):
    raise errors.ConfigError(f'{out} is not empty. Choose a new --out.')
  experiment, assets = flags.OpenConfig(args)
  stage = stages.ResolveStages(experiment)[-1]

  def Compile() -> dict[str, Any]:
    if out:
      limits.CheckMemory(live_model.LiveModel(stage), training=True)
    compiled = compilation.Compilation(stage, is_portable=bool(out))
    if out:
      compiled.Write(out)
    return compiled.Report()

  report = probe.WithAssets(assets, Compile)
  if args.json:
    print(json.dumps(report))
    return
  _Print(report)
  if out:
    print(
      f'\nTo replay and time the step where JAX is installed: python {out}/replay.py'
    )


def _Print(report: dict[str, Any]) -> None:
  from lingo.runtime import tables

  def Size(count: int) -> str:
    return machine.ShowBytes(count).rjust(10)

  mesh = ','.join(f'{axis}:{size}' for axis, size in report['mesh'].items())
  print(
    f'{report["parameters"]:,} parameters and {report["batch_rows"]:,} rows on {mesh}: '
    f'{report["flops"]:.3g} FLOPs a step.\n'
  )
  parts = 'state', 'input', 'temporary', 'total'
  memory = [(part, Size(report[f'{part}_bytes_per_device'])) for part in parts]
  print(tables.Table([('memory', 'on each device'), *memory]))
  traffic = [
    (k, x['count'], Size(x['bytes'])) for k, x in report['collectives'].items()
  ]
  print(
    tables.Table([('collective', 'a step', 'results on each device'), *traffic]), end=''
  )
