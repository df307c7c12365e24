"""Trains an experiment under several settings, and ranks the results."""

import argparse
import json
import os
import shlex
from typing import Any

from lingo import errors, stores
from lingo.cli import flags, printing
from lingo.config import overrides

_OWN_FLAGS = ('logdir', 'grid', 'range', 'trials', 'metric', 'json')


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  repeats: dict[str, Any] = {'action': 'append', 'default': []}
  parser.add_argument(
    '--grid', metavar='KEY=A,B', help='values to try; repeats', **repeats
  )
  parser.add_argument(
    '--range',
    metavar='KEY=LOW:HIGH[:log]',
    help='a range to search; repeats',
    **repeats,
  )
  parser.add_argument(
    '--trials', type=int, help='default: the whole grid, or 20 with a range'
  )
  parser.add_argument(
    '--metric', help='ranks the trials; default: task.eval.best_metric'
  )
  flags.AddJson(parser)


def _TrainFlags(args: argparse.Namespace) -> list[str]:
  given = {k: v for k, v in vars(args).items() if k not in _OWN_FLAGS and v is not None}
  if 'datadir' in given:
    given['datadir'] = stores.Absolute(given['datadir'])
  return [
    f'--{name}={value}'
    for name, values in given.items()
    for value in (values if isinstance(values, list) else [values])
  ]


def Run(args: argparse.Namespace) -> None:
  from lingo.model import experiment
  from lingo.runtime import tables
  from lingo.runtime.sweeps import sweep

  if not (args.model and args.logdir):
    raise errors.ConfigError('Give --model and --logdir.')
  search = sweep.Sweep(
    args.logdir, _TrainFlags(args), args.grid, args.range, args.trials, args.metric
  )
  first = overrides.Collect(
    search.space.Next([])
  )  # A misspelt key would fail every trial.
  experiment.ResolveExperiment(args.model, flags.Overrides(args) + first, args.datadir)
  search.Run()
  ranking = search.Ranking()
  best = ranking[0]
  command = None
  if best['status'] == 'done' and best.get('best') is not None:
    settings = (f'--set={k}={v}' for k, v in best['settings'].items())
    folder = os.path.join(args.logdir, best['trial'])
    command = shlex.join(
      ['lingo', 'train', f'--logdir={folder}', *_TrainFlags(args), *settings]
    )
  if args.json:
    print(json.dumps({'trials': ranking, 'best_command': command}))
  else:
    header = [
      'trial',
      *best['settings'],
      'status',
      f'best {best.get("metric", "")}',
      'at step',
    ]
    rows = [
      [
        r['trial'],
        *r['settings'].values(),
        r['status'],
        *(printing.Cell(r.get(k)) for k in ('best', 'best_step')),
      ]
      for r in ranking
    ]
    print(tables.Table([header, *rows]), end='')
    if command:
      print(f'\nThe best:\n  {command}')
  if not command:
    raise errors.RunError(
      f'No trial finished with a score. See the logs in {args.logdir}.'
    )
