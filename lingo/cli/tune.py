"""Times the execution plans on this machine, and prints the flags for the fastest."""

import argparse
import functools
import json
import shlex
from typing import Any

from lingo import errors, machine
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  flags.AddPretrained(parser, frozen=False)
  parser.add_argument('--steps', type=int, default=5, help='the steps of each turn')
  parser.add_argument(
    '--memory',
    type=flags.Size,
    metavar='SIZE',
    help='find the fastest plan that trains within this, as in 4GiB',
  )
  parser.add_argument(
    '--reserve',
    type=flags.Size,
    metavar='SIZE',
    help="the part of --memory that is not the model's; default: what a process takes, "
    'or 0 on a GPU',
  )
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.model import stages
  from lingo.runtime import tables
  from lingo.runtime.analysis import probe, tuning

  flags.RequirePositive(args, 'steps')
  experiment, assets = flags.OpenConfig(args)
  stage = stages.ResolveStages(experiment)[-1]
  if args.memory is not None:
    return probe.WithAssets(assets, lambda: _Fit(args, stage))
  if args.reserve is not None:
    raise errors.ConfigError('--reserve goes with --memory.')

  def Time() -> list[tuning.Timing]:
    batch = probe.SampleBatch(stage, is_real=flags.HasData(args))
    return tuning.TimePlans(stage, batch, args.steps)

  timings = probe.WithAssets(assets, Time)
  best = f'--lanes={timings[0].plan["lanes"]} '
  best += f'--set task.train.plan.xla={timings[0].plan["xla"]}'
  if args.json:
    plans = [t.plan | {'ms': round(1000 * t.seconds, 2)} for t in timings]
    print(json.dumps({'flags': best, 'plans': plans}))
    return
  rows: list[Any] = [('xla', 'lanes', 'ms a step', 'GFLOP/s')]
  for plan, seconds, flops in timings:
    figures = f'{1000 * seconds:.1f}', f'{flops / seconds / 1e9:.1f}'
    rows.append((str(plan['xla']), str(plan['lanes']), *figures))
  print(f'{tables.Table(rows)}\nThe fastest: {best}')


def _Fit(args: argparse.Namespace, stage: Any) -> None:
  from lingo.runtime import tables
  from lingo.runtime.analysis import fitting, footprint

  own = stage.task.train.plan
  bench = footprint.Bench(functools.partial(flags.OpenConfig, args))
  search = fitting.Search(bench, flags.HasData(args), args.memory, args.reserve)
  trials, report = search.Run(args.steps)
  best = trials[0].plan
  words = best.flags + ['--microbatches=1'] * (
    own.microbatches > best.microbatches == 1
  )
  words += ['--lanes=1'] * (own.lanes > 1)
  words += ['--set', 'task.train.plan.xla=True'] * (own.xla is not True)
  gaps = report and {
    'outputs': report.outputs.relative,
    'gradients': report.gradients.relative,
  }
  if args.json:
    plans = [
      {
        'flags': shlex.join(x.plan.flags),
        'bytes': x.bytes,
        'ms': x.seconds and round(1000 * x.seconds, 2),
      }
      for x in trials
    ]
    found = {'flags': shlex.join(words), 'reserve': search.reserve, 'verified': gaps}
    print(json.dumps(found | {'plans': plans}))
    return
  rows: list[Any] = [('memory', 'ms a step', 'flags')]
  for x in trials:
    ms = f'{1000 * x.seconds:.1f}' if x.seconds else 'too large'
    rows.append((machine.ShowBytes(x.bytes), ms, shlex.join(x.plan.flags) or '(none)'))
  print(tables.Table(rows), end='')
  print(
    f'Memory is an estimate, of which {machine.ShowBytes(search.reserve)} is the reserve.'
  )
  if gaps:
    print(
      f'Verified: the outputs differ by {gaps["outputs"]:.1g} of their size, and the '
      f'gradients by {gaps["gradients"]:.1g}.'
    )
  print(f'The fastest that fits: {shlex.join(words)}')
