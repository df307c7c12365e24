"""Starts a run from the weights in a Lingvo checkpoint, matched by Lingvo's names.

python -m lingo.tools.import_lingvo_checkpoint OLD_LOGDIR --model=NAME --logdir=DIR
"""

import argparse
import logging
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lingo import errors, fs, startup

_AVERAGE = '/ExponentialMovingAverage'
# A weight's name. Those left out are a GradNormTracker's, and so the learner's state.
_WEIGHT = re.compile(r'.*/(?!log_mean(_squared)?/|total_(weight|rejections)/)[^/]+/var')

_log = logging.getLogger('lingo.tools')


def _Prefix(path: str) -> str:
  """Lingvo's `checkpoint` file holds absolute paths, so go by the files' names."""
  from lingo.runtime.storage import checkpoints

  local = fs.LocalPath(path, 'A checkpoint')
  if not local.is_dir():
    return re.sub(r'\.(index|meta|data-\d+-of-\d+)$', '', str(local))
  folder = local / 'train' if (local / 'train').is_dir() else local
  if not (steps := checkpoints.Steps(folder)):
    raise errors.DataError(f'{folder} holds no ckpt-<step>.index. Give a prefix.')
  return str(checkpoints.Prefix(folder, steps[-1]))


def _Renamed(
  saved: Collection[str], wanted: Collection[str], rules: list[Any]
) -> dict[str, str]:
  """Returns each saved name by the name that it has in the model."""
  names = {name: name for name in saved}
  for pattern, replacement in rules:
    try:
      changed = {re.sub(pattern, replacement, new): old for new, old in names.items()}
    except re.error as e:
      raise errors.ConfigError(f'--rename {pattern} {replacement}: {e}.') from None
    if changed == names or len(changed) < len(names):
      fault = 'changes no name' if changed == names else 'gives two variables one name'
      raise errors.ConfigError(f'--rename {pattern} {replacement} {fault}.')
    names = changed
  there, here = ({name.split('/')[0] for name in group} for group in (names, wanted))
  if len(there) == len(here) == 1:  # The tasks' own names need not agree.
    (root,) = here
    return {f'{root}/{new.partition("/")[2]}': old for new, old in names.items()}
  return names


def _Match(weights: Mapping[str, Any], args: argparse.Namespace) -> dict[str, Any]:
  """Returns the saved value of each weight, by path."""
  from lingo.core import arrays, loading

  prefix = _Prefix(args.checkpoint)
  specs = arrays.OpenBundle(prefix)
  if not (saved := [name for name in specs if _WEIGHT.fullmatch(name)]):
    raise errors.DataError(
      f"{prefix} has no variable named like 'task/layer/w/var'. Lingvo writes such names "
      'with tf.train.Saver, but not in its object-based ckpt_V2 format.'
    )
  has_averages = any(name + _AVERAGE in specs for name in saved)
  if args.ema and not has_averages:
    raise errors.DataError(f'{prefix} holds no averaged weights: drop --ema.')
  if has_averages and not args.ema:
    _log.info(
      "Lingvo's evaluator would read this checkpoint's averages, as --ema does."
    )
  names = _Renamed(saved, [w.name for w in weights.values()], args.rename)
  suffix = _AVERAGE if args.ema else ''
  source = {new: specs.get(old + suffix, specs[old]) for new, old in names.items()}
  wanted, fix = (
    {k: w.name for k, w in weights.items()},
    'Use --rename, or --allow_partial.',
  )
  unused = [old for new, old in names.items() if new not in set(wanted.values())]
  extra = f'Not in the model: {errors.Listed(unused)}. ' if unused else ''
  found = loading.Match(
    weights, source, prefix, extra + fix, names=wanted, partial=args.allow_partial
  )
  if unused and not args.allow_partial:
    raise errors.ConfigError(f'{prefix} does not fit the model. {extra}{fix}')
  if unused:
    _log.warning(extra)
  return found


def Run(args: argparse.Namespace) -> None:
  startup.ImportTensorFlow()
  from lingo.config import overrides
  from lingo.runtime import run as run_lib
  from lingo.runtime.state.train_state import TrainState
  from lingo.runtime.storage import checkpoints
  from lingo.runtime.train import preparation

  run = run_lib.Run(args.logdir, args.model, overrides.Collect(args.set), args.datadir)
  if checkpoints.Steps(run.directory.train):
    raise errors.ConfigError(
      f'{args.logdir} already has checkpoints. Choose a new --logdir.'
    )
  weights = run.Build(run.stages[0]).weights
  imported = _Match(weights, args)
  with run.directory.Locked():
    preparation.Prepare(run, allow_changes=False)
    model = run.Build(run.stages[0])
    model.Load(TrainState.OfWeights(model.InitialWeights() | imported), training=False)
    position = run_lib.Position(model, 0, {'assets': run.info.assets})
    prefix = checkpoints.Add(run.directory.train, position.ToCheckpoint())
  print(f'Imported {len(imported)} of {len(weights)} weights as {prefix}.')


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  add = parser.add_argument
  add('checkpoint', help="A checkpoint's prefix, or a log directory for its newest.")
  add(
    '--model', required=True, help='A registered name, module.Class or file.py:Class.'
  )
  add('--logdir', required=True, help='The new run directory.')
  add('--datadir', help='The folder of the data files.')
  add('--set', action='append', default=[], metavar='KEY=VALUE', help='An override.')
  add('--ema', action='store_true', help='Take the averaged weights.')
  add(
    '--rename',
    action='append',
    default=[],
    nargs=2,
    metavar=('REGEX', 'REPLACEMENT'),
    help="Applied to the checkpoint's names, in order.",
  )
  add(
    '--allow_partial', action='store_true', help='Go on if some weights do not match.'
  )
  args = parser.parse_args(argv)
  return startup.RunCommand(lambda: Run(args))


if __name__ == '__main__':
  sys.exit(Main())
