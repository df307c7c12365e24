"""Times the execution plans on this machine, and prints the flags for the fastest."""

import argparse
import json
from typing import Any

from lingo import errors
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  flags.AddPretrained(parser, frozen=False)
  parser.add_argument('--steps', type=int, default=5, help='the steps of each turn')
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.model import stages
  from lingo.runtime import tables
  from lingo.runtime.analysis import probe, tuning

  if args.steps < 1:
    raise errors.ConfigError(f'--steps must be at least 1; got {args.steps}.')
  experiment, assets = flags.OpenConfig(args)
  stage = stages.ResolveStages(experiment)[-1]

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
