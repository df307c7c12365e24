"""Takes a step of a run again, and shows its examples' losses and its layers' sizes."""

import argparse
import collections
import math
import shlex
from collections.abc import Iterator
from typing import Any

from lingo import errors
from lingo.cli import flags, printing, reruns

_SIZES = 'activation', 'gradient', 'update'


def AddArguments(parser: argparse.ArgumentParser) -> None:
  reruns.AddArguments(parser)
  which = parser.add_mutually_exclusive_group(required=True)
  which.add_argument('--step', type=int, help='from 1, as in the log and metrics.jsonl')
  which.add_argument(
    '--spikes',
    nargs='?',
    const=':',
    metavar='FIRST:LAST',
    help='find the steps: in the whole run, or among these',
  )
  parser.add_argument('--most', type=int, default=3, help='spikes to examine (3)')
  parser.add_argument(
    '--top',
    type=int,
    default=10,
    help='examples and layers to print (10); JSON has all',
  )
  parser.add_argument(
    '--out', help='write a branch here that stands just before --step'
  )


def Run(args: argparse.Namespace) -> None:
  from lingo.runtime.analysis import replay

  flags.RequirePositive(args, 'step', 'most', 'top')
  if args.out and not args.step:
    raise errors.ConfigError('--out goes with --step.')
  with reruns.Open(args) as rerun:
    if args.step:
      reports = [result := replay.Step(rerun, args.step, args.out)]
    else:
      first, last = _Steps(args.spikes, rerun.lineage)
      found, reports = replay.Spikes(rerun, first, last, args.most)
      result = {'first': first, 'last': last, 'steps': list(found), 'spikes': reports}
  matches = rerun.departure is None if rerun.compared else None
  if args.json:
    printing.PrintJson(result | {'matches_records': matches, 'caveats': rerun.caveats})
    return
  if not args.step:
    listed = ', '.join(map(str, found))
    print(
      f'Spikes in steps {first} to {last}: {listed or "none"}.' + '\n' * bool(found)
    )
  for report in reports:
    print('\n'.join(_Lines(report, args, rerun.lineage)) + '\n')
  if matches:
    print(
      f"The replay has the run's own metrics, bit for bit, at {rerun.compared} steps."
    )
  elif reports:
    print(
      f'The replay departs from the run at step {rerun.departure}.'
      if rerun.compared
      else 'The run has no record of these steps to check the replay against.'
    )


def _Steps(text: str, lineage: Any) -> tuple[int, int]:
  first, colon, last = text.partition(':')
  if not (colon and all(x.isdecimal() for x in (first, last) if x)):
    raise errors.ConfigError(f'--spikes takes two steps, as in 100:500, not {text!r}.')
  found = int(first or lineage.spans[0].start + 1), int(last or lineage.last_step)
  if not 1 <= found[0] <= found[1] <= lineage.last_step:
    raise errors.ConfigError(
      f'--spikes needs steps from 1 to {lineage.last_step}, which the run has taken.'
    )
  return found


def _Lines(
  report: dict[str, Any], args: argparse.Namespace, lineage: Any
) -> Iterator[str]:
  from lingo.runtime import tables

  usual, examples = report['ordinary'], report['examples']
  yield f'Step {report["step"]}: {_Headline(report)}.'
  yield (
    f'Step {usual["step"]}, an ordinary one: {_Headline(usual)}.'
    if usual
    else 'No ordinary step is near it.'
  )
  if report['not_finite']:
    yield f'It was not finite, and changed nothing. {report["not_finite"]}'
  rows: list[Any] = [('loss', 'weight', f'{len(examples)} examples', '')]
  for x in examples[: args.top]:
    place = f'{x["file"]}:{x["line"]}' if x['file'] else f'row {x["row"]}'
    loss = _Number(x['loss']) + ' *' * x['stands_out']
    rows.append(
      (loss, f'{x["weight"]:g}', *map(printing.Printable, (place, x['text'])))
    )
  yield '\n' + tables.Table(rows)
  rows = [(f'{len(report["layers"])} layers', *_SIZES)]
  for x in sorted(report['layers'], key=_Change, reverse=True)[: args.top]:
    cells = (
      _Number(x[k])
      + (
        f' ({_Number(x["ordinary"][k])})' if x[k] is not None and x['ordinary'] else ''
      )
      for k in _SIZES
    )
    rows.append((x['path'] or '(all)', *cells))
  yield tables.Table(
    rows
  ) + "Those that changed most are first, with the ordinary step's in brackets." * bool(
    usual
  )
  lines = collections.defaultdict(set)
  for x in (x for x in examples if x['stands_out'] and x['file']):
    lines[x['file']].add(x['line'])
  if lines:
    step, saved = report['step'] - 1, report['from_step']
    # From a checkpoint if there is one, or else from the step before, which is replayed.
    home = lineage.homes.get(saved, lineage.directory)
    parent = args.out or f'{home.name}@{step if saved is None else saved}'
    without = [
      f'--without={k}:{",".join(map(str, sorted(x)))}' for k, x in lines.items()
    ]
    command = shlex.join(['lingo', 'train', f'--from={parent}', *without])
    yield '\nTo train without the examples that stand out (*), run:'
    yield f'  {printing.Printable(command, len(command))} --logdir=NEW'


def _Headline(step: dict[str, Any]) -> str:
  norm = step['metrics'].get('grad_norm/all')
  return f'loss {_Number(step["loss"])}, gradient norm {_Number(norm)}'


def _Change(layer: dict[str, Any]) -> float:
  """The largest factor between a size and the ordinary step's, as its logarithm."""
  found = [0.0]
  for name in (k for k in _SIZES if layer[k] is not None):
    now, usual = layer[name], (layer['ordinary'] or {}).get(name)
    if not math.isfinite(now):
      return math.inf
    if now and usual and min(now, usual) > 1e-7:  # Less is only rounding.
      found.append(abs(math.log(now / usual)))
  return max(found)


def _Number(x: float | None) -> str:
  return '-' if x is None else f'{x:.4g}'
