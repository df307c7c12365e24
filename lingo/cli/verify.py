"""Runs a model with and without its rewrites on one batch, and compares the two."""

import argparse
import dataclasses
from typing import Any

from lingo import machine
from lingo.cli import flags, printing

_MOST_LAYERS_SHOWN = 12


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  flags.AddPretrained(parser, frozen=False)
  parser.add_argument('--steps', type=int, default=5, help='how many steps to time')
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> int:
  from lingo.model import stages
  from lingo.runtime.analysis import probe, verification

  flags.RequirePositive(args, 'steps')
  experiment, assets = flags.OpenConfig(args)
  stage = stages.ResolveStages(experiment)[-1]
  # What the flags add is tested. If they add nothing, all the task's rewrites are.
  unflagged, _ = flags.OpenConfig(flags.WithoutRewrites(args))
  given = stages.ResolveStages(unflagged)[-1].task.rewrites
  if all(p in given for p in stage.task.rewrites):
    given = []

  def Verify() -> verification.Report:
    batch = probe.SampleBatch(stage, is_real=flags.HasData(args))
    return verification.Verify(stage, batch, given, args.steps)

  report = probe.WithAssets(assets, Verify)
  if args.json:
    printing.PrintJson({'ok': report.ok} | dataclasses.asdict(report))
  else:
    _Print(report)
  return 0 if report.ok else 1


def _Print(report: Any) -> None:
  from lingo.runtime import tables

  print(f'Layers touched: {len(report.layers)}')
  for path in report.layers[:_MOST_LAYERS_SHOWN]:
    print(f'  {path or "(root)"}')
  if len(report.layers) > _MOST_LAYERS_SHOWN:
    print('  ... (--json lists them all)')
  rows: list[Any] = [('', 'largest difference', 'relative', 'allowed', 'in')]
  for name, d in (('outputs', report.outputs), ('gradients', report.gradients)):
    allowed = 'any' if d.allowed is None else f'{d.allowed:g}'
    rows.append((name, f'{d.largest:.3g}', f'{d.relative:.3g}', allowed, d.worst))
  print(f'\n{tables.Table(rows)}')
  costs = report.before, report.after
  rows = [
    ('', 'before', 'after'),
    ('parameters', *(f'{c.parameters:,}' for c in costs)),
  ]
  for name, field in (('peak memory', 'peak'), ('  temporaries', 'temporary')):
    sizes = (
      machine.ShowBytes(getattr(c.memory, field)) if c.memory else 'unknown'
      for c in costs
    )
    rows.append((name, *sizes))
  rows.append(('step time', *(f'{1000 * c.step_seconds:.1f} ms' for c in costs)))
  print(tables.Table(rows))
  if methods := dict.fromkeys(c.memory.method for c in costs if c.memory):
    print(
      f'Memory is that of the forward and backward pass, by {" and ".join(methods)}.'
    )
  if not all(c.memory for c in costs):
    print('Without XLA, the allocator may count only large tensors, or none.')
  print(
    'The rewrites keep their contract.' if report.ok else 'FAILED: the results differ.'
  )
