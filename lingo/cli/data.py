"""Prints the examples of any step, and figures about the input."""

import argparse
import itertools
import json
import pathlib
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from lingo import config, errors
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  flags.AddPretrained(parser)
  parser.add_argument('--dataset', default='train', help='default: train')
  parser.add_argument(
    '--step', type=int, default=0, help='from 0; in other data sets, a batch'
  )
  parser.add_argument(
    '--batches', type=int, default=200, help='how many the figures cover (200)'
  )
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.data import report

  if args.step < 0 or args.batches < 1:
    raise errors.ConfigError('--step cannot be negative, and --batches is at least 1.')
  experiment, assets = flags.OpenConfig(args)
  # A copy, so that a vocabulary learned here is never left in a run directory.
  with tempfile.TemporaryDirectory() as folder:
    if assets and assets.is_dir():
      shutil.copytree(assets, folder, dirs_exist_ok=True)
    with config.UseAssets(pathlib.Path(folder)):
      if args.dataset.lower() == 'train':
        generator, state, left = _TrainInput(experiment, args.step)
      else:
        generator, state, left = _EvalInput(experiment, args.dataset), None, None
    described = report.Describe(
      generator, args.step, min(args.batches, left or args.batches), state
    )
    described['summary'] = generator.Summary()
  print(json.dumps(described) if args.json else '\n'.join(_Lines(described)))


def _TrainInput(experiment: config.Params, step: int) -> tuple[Any, Any, int | None]:
  """Returns the input at `step`, the state it has there, and the steps it has left."""
  from lingo.model import experiment as experiment_lib
  from lingo.model import stages as stages_lib

  experiment_lib.Dataset(experiment, 'train')
  stages = stages_lib.ResolveStages(experiment)
  # Stages with the same input read on as one.
  firsts = [next(g) for _, g in itertools.groupby(stages, lambda s: s.task.input)]
  state = None
  for stage, later in itertools.zip_longest(firsts, firsts[1:]):
    generator = stage.task.input.Instantiate()
    generator.Fit()
    is_last = later is None or step < later.start
    if state is not None or not is_last:
      # A state that passes from one input to another can only be found by replay.
      steps = (step if is_last else later.start) - stage.start
      for delivery in itertools.islice(
        generator.TrainBatches(stage.start, state), steps
      ):
        state = delivery.state
    if is_last:
      break
    if later.task.input.file_datasource != stage.task.input.file_datasource:
      state = None
  return generator, state, later.start - step if later else None


def _EvalInput(experiment: config.Params, name: str) -> Any:
  from lingo import core
  from lingo.model import experiment as experiment_lib
  from lingo.model import stages

  params = stages.Seeded(experiment_lib.Dataset(experiment, name), experiment)
  assets = config.AssetsDir()
  if experiment.input and not (assets and any(assets.iterdir())):
    stages.ResolveStages(experiment)[0].task.input.Instantiate().Fit()
  with core.SetEval(True):
    return params.Instantiate()


def _Lines(described: dict[str, Any]) -> Iterator[str]:
  for index, example in enumerate(described['examples']):
    where = (
      f'  {example["origin"]}  (source {example["source"]})'
      if 'origin' in example
      else ''
    )
    yield f'Row {example.get("row", index)}{where}'
    for name, value in example['features'].items():
      first, *rest = str(value).removesuffix('\n').split('\n')
      yield f'  {name}: {first}'
      yield from (' ' * (len(name) + 4) + line for line in rest)
  if described['summary']:
    yield '\nRead ' + '\n'.join(described['summary'])
  if 'batches' not in described:
    return
  yield f'\nOver {described["batches"]} batches from step {described["step"]}:'
  for source, share in described['shares'].items():
    yield f'  share of {source}: {share:.1%}'
  for name, n in described.get('lengths', {}).items():
    yield f'  length of {name}: {n["min"]} to {n["max"]}, mean {n["mean"]:.1f}'
  if 'shapes' in described:
    yield '  shapes: ' + ', '.join(f'{rows}x{n}' for rows, n in described['shapes'])
    yield f'  padding waste: {described["padding_waste"]:.1%}'
  if 'unknown_rate' in described:
    yield f'  unknown tokens: {described["unknown_rate"]:.3%}'
