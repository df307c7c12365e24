"""Finds the first step at which two runs differ, the cause, and the first tensor."""

import argparse
import dataclasses
from collections.abc import Iterator
from typing import Any

from lingo import errors
from lingo.cli import flags, printing

_MOST_LINES = 40


def AddArguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('runs', nargs=2, metavar='RUN', help='two run directories')
  parser.add_argument(
    '--datadir',
    action='append',
    default=[],
    help='if the data has moved, its folder: once for both runs, or once for each',
  )
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.runtime.analysis import bisection

  if len(args.datadir) > 2:
    raise errors.ConfigError('Give --datadir once for both runs, or once for each.')
  verdict = bisection.Bisect(args.runs, (2 * (args.datadir or [None]))[:2])
  if args.json:
    causes, first = verdict.causes, verdict.difference
    cause = None if verdict.step is None else ' or '.join(causes) or 'unknown'
    brief = {'cause': cause, 'tensor': first and first.tensor}
    printing.PrintJson(dataclasses.asdict(verdict) | brief)
  else:
    print(
      '\n'.join(printing.Printable(line, 300) for line in _Lines(verdict, args.runs))
    )


def _Lines(verdict: Any, runs: list[str]) -> Iterator[str]:
  step, same = verdict.step, verdict.same_until
  if step is None:
    yield (
      f'The runs are the same up to step {same}.'
      if same is not None
      else ('The runs cannot be replayed as they were, and have no record in common.')
    )
    return
  if step == 0:
    yield 'The runs differ in their initial weights.'
  elif step - 1 == (same or 0):
    yield f'The runs first differ at step {step}.'
  else:
    yield (
      f'The runs first differ in steps {(same or 0) + 1} to {step}. Their records say no '
      'more, and replays cannot, since those are not what the runs did.'
    )
  if not verdict.causes:
    yield (
      'The cause is not in what the runs have kept. Look for an edited checkpoint, a hook, a '
      'random op with state, or code of which they have no copy.'
    )
  for i, cause in enumerate(verdict.causes):
    yield f'{"Or else" if i else "The cause is"} {cause}:'
    lines = verdict.differences[cause]
    yield from (f'  {line}' for line in lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
      yield '  ... (--json has them all)'
    for run, x in zip(runs, verdict.records if cause == 'data' else (), strict=False):
      if x:
        yield f'  In {run}, {x["file"]}:{x["line"]} is: {x["text"]}'
  if others := [
    k for k, x in verdict.differences.items() if x and k not in verdict.causes
  ]:
    yield f'What else differs has no effect up to there: {", ".join(others)}.'
  if verdict.layer is not None:
    yield f'The first layer that differs is {verdict.layer or "the task itself"}.'
  if verdict.difference:
    yield f'The first tensor is {verdict.difference}.'
