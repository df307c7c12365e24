"""Replays the steps between a run's checkpoints, and compares every bit."""

import argparse
import dataclasses

from lingo import errors
from lingo.cli import flags, printing, reruns


def AddArguments(parser: argparse.ArgumentParser) -> None:
  reruns.AddArguments(parser)
  which = parser.add_mutually_exclusive_group()
  which.add_argument(
    '--sample',
    type=int,
    default=3,
    metavar='N',
    help='audit the newest checkpoint and others at random, so many in all (3)',
  )
  which.add_argument('--all', action='store_true', help='audit every checkpoint')
  which.add_argument('--step', type=int, help='audit this checkpoint alone')


def Run(args: argparse.Namespace) -> int:
  from lingo.runtime.analysis import audit

  flags.RequirePositive(args, 'sample')
  with reruns.Open(args, recall=False) as rerun:
    every = audit.Intervals(rerun)
    chosen = every if args.all else audit.Sample(every, args.sample)
    if args.step is not None and not (
      chosen := [x for x in every if x[1] == args.step]
    ):
      steps = ', '.join(str(step) for _, step in every)
      raise errors.ConfigError(f'--step must be one of these checkpoints: {steps}.')
    findings = [audit.Check(rerun, interval) for interval in chosen]
  failed = next((x for x in findings if not x.ok), None)
  if args.json:
    printing.PrintJson(
      {
        'ok': not failed,
        'step': failed and failed.step,
        'tensor': failed and failed.first and failed.first.tensor,
        'intervals': [{'ok': x.ok} | dataclasses.asdict(x) for x in findings],
        'unchecked': [step for start, step in every if (start, step) not in chosen],
        'caveats': rerun.caveats,
      }
    )
    return int(bool(failed))
  for x in findings:
    result = x.damage or f'all {x.tensors:,} tensors have the same bits.'
    if x.first:
      result = (
        f'{x.differing:,} of {x.tensors:,} tensors differ. The first is {x.first}.'
      )
    print(f'{"start" if x.start is None else x.start} -> {x.step}: {result}')
  if failed:
    print(f'FAILED: checkpoint {failed.step} does not follow from what came before it.')
    if len(rerun.caveats) > bool(rerun.departure):
      print('The warnings above may be why.')
  else:
    print(f'Passed: {len(chosen)} of {len(every)} checkpoints were audited.')
  return int(bool(failed))
