"""Prints the settings in which runs differ, beside their best and last metrics."""

import argparse
import json

from lingo.cli import flags, printing


def AddArguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('runs', nargs='+', metavar='RUN', help='run directories')
  parser.add_argument(
    '--metric', help="NAME or DATASET/NAME; default: each run's best_metric"
  )
  parser.add_argument('--plot', metavar='F.png', help='draw the curves')
  parser.add_argument(
    '--x', choices=['steps', 'time'], default='steps', help="the plot's axis"
  )
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.runtime import tables
  from lingo.runtime.analysis import comparison

  curves = [comparison.Curve.Read(run, args.metric) for run in args.runs]
  keys = comparison.DifferingSettings(curves)
  columns = {c.name: {k: c.settings.get(k) for k in keys} | c.Summary() for c in curves}
  if args.json:
    print(json.dumps(columns))
  else:
    rows = [
      [k, *(printing.Cell(c[k]) for c in columns.values())]
      for k in columns[curves[0].name]
    ]
    print(tables.Table([['', *columns], *rows]), end='')
  if args.plot:
    comparison.Plot(curves, 'step' if args.x == 'steps' else 'seconds', args.plot)
