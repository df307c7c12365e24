"""Flags that several commands share, and what they open."""

import argparse
import contextlib
import glob
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lingo import config, errors, machine
from lingo.cli import printing
from lingo.config import overrides

# Flags that stand for an override: the path, the type and the help of each.
_SHORTHANDS: dict[str, tuple[str, type, str]] = {
  'max_steps': ('task.train.max_steps', int, 'the step at which training ends'),
  'epochs': (
    'task.train.epochs',
    float,
    'fit the run and its schedule to so many passes',
  ),
  'seed': ('task.random_seed', int, 'seeds the weights, dropout and data order'),
  'microbatches': (
    'task.train.plan.microbatches',
    int,
    'accumulate over this many parts',
  ),
  'lanes': ('task.train.plan.lanes', int, 'run this many parts of a batch at once'),
  'replicas': (
    'task.train.plan.replicas',
    int,
    'split a batch among this many devices',
  ),
  'workers': ('task.train.plan.workers', int, 'split it among this many processes'),
  'stages': (
    'task.train.plan.stages',
    int,
    'pipeline the model over this many devices',
  ),
  'mesh': ('task.train.plan.mesh', str, 'shard it, as in fsdp:4,model:2; or none'),
}

# Flags that add a rewrite: the value and the help of each. All repeat.
_REWRITES = {
  'replace': ('SELECTOR=CLASS[,FIELD=VALUE...]', 'swap these layers for another class'),
  'precision': ('MODE', 'bf16-o1, bf16-o2, fp16-o1, fp16-o2 or float32'),
  'expand': ('SELECTOR', 'flatten these layers into their children'),
  'recompute': ('SELECTOR', "recompute these layers' activations for the gradient"),
  'recompute_checkpoints': ('SELECTOR', "in a stack, keep only these layers' outputs"),
  'outline': ('SELECTOR', 'trace those of these layers that are alike only once'),
  'loop': ('SELECTOR', 'run these layers of a stack as one loop, which compiles once'),
  'teacher': ('RUN_OR_NAME', 'distil from this run or pretrained model'),
}


def AddConfig(parser: argparse.ArgumentParser, shorthands: bool = True) -> None:
  """Adds the flags that choose and change a config."""
  parser.add_argument(
    '--model', help='a registered name, module.Class or file.py:Class'
  )
  parser.add_argument('--logdir', help='the run directory')
  AddChanges(parser)
  _AddTask(parser)
  AddShorthands(parser, _SHORTHANDS if shorthands else ())
  group = parser.add_argument_group(
    'rewrites', 'Each adds to task.rewrites; `none` removes.'
  )
  for name, (value, description) in _REWRITES.items() if shorthands else ():
    group.add_argument(f'--{name}', action='append', metavar=value, help=description)


def AddShorthands(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
  for name in names:
    path, kind, description = _SHORTHANDS[name]
    value = 'AXIS:N,...' if kind is str else 'N'
    parser.add_argument(
      f'--{name}', type=kind, metavar=value, help=f'{description} ({path})'
    )


def AddChanges(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('--datadir', help='the folder of the data files')
  parser.add_argument(
    '--set',
    action='append',
    default=[],
    metavar='KEY=VALUE',
    help='set a field (task.train.max_steps=100) or an attribute (NUM_LAYERS=6); repeats',
  )


def _AddTask(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('--task', help='of several tasks, use only this one (task.only)')


def AddCheckpoint(parser: argparse.ArgumentParser, task: bool = True) -> None:
  """Adds the flags that choose a trained model."""
  if task:
    _AddTask(parser)
  parser.add_argument('--logdir', help='the run directory')
  AddPretrained(parser)
  parser.add_argument('--model', help='with --pretrained: the recipe that reads data')
  parser.set_defaults(needs_model=True)
  parser.add_argument(
    '--checkpoint', help='latest (the default), best, a step or a path'
  )


def AddPretrained(parser: argparse.ArgumentParser, frozen: bool = True) -> None:
  """For a command that only reads a model. With `frozen`, it takes no training step."""
  parser.add_argument(
    '--pretrained',
    metavar='NAME_OR_FOLDER',
    help='in place of --logdir: a Hugging Face model, as it was published',
  )
  parser.set_defaults(frozen=frozen)


@contextlib.contextmanager
def Resolved(args: argparse.Namespace) -> Iterator[argparse.Namespace]:
  """Yields the flags with a temporary run directory in the place of --pretrained."""
  if getattr(args, 'pretrained', None) is None:
    if getattr(args, 'needs_model', False) and (args.logdir is None or args.model):
      raise errors.ConfigError(
        'Give the --logdir of a run, or --pretrained. --model goes only with the latter.'
      )
    yield args
    return
  for name in 'logdir', 'checkpoint', 'follow':
    if getattr(args, name, None):
      raise errors.ConfigError(f'Give either --pretrained or --{name}.')
  from lingo.tasks import pretrained

  given = getattr(args, 'set', [])
  attributes = [text for text in given if overrides.Override.Parse(text).is_attribute]
  folder = tempfile.mkdtemp(prefix='lingo-')
  try:
    pretrained.MakeRun(
      args.pretrained,
      folder,
      model=args.model,
      datadir=getattr(args, 'datadir', None) or ('.' if 'dataset' in args else None),
      attributes=attributes,
      like=getattr(args, 'input', None) if 'dataset' in args else None,
      frozen=args.frozen,
    )
    fields = [text for text in given if text not in attributes]
    changes = {'logdir': folder, 'model': None, 'set': fields}
    yield argparse.Namespace(**vars(args) | changes)
  finally:
    if not glob.glob(f'{glob.escape(folder)}/decoder_*'):  # Those are results.
      shutil.rmtree(folder, ignore_errors=True)


def HasData(args: argparse.Namespace) -> bool:
  """Whether the flags lead to real data."""
  return bool(args.datadir or (args.logdir and not getattr(args, 'pretrained', None)))


def AddEager(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    '--eager',
    action='store_true',
    help='run layers on real values, as breakpoint() needs',
  )


def Size(text: str) -> int:
  try:
    return machine.ParseBytes(text, 'This')
  except errors.ConfigError as e:
    raise argparse.ArgumentTypeError(str(e)) from None


def AddJson(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('--json', action='store_true', help='print JSON')


def Overrides(args: argparse.Namespace) -> list[overrides.Override]:
  given = {path: getattr(args, name, None) for name, (path, *_) in _SHORTHANDS.items()}
  shorthands = {path: value for path, value in given.items() if value is not None}
  if (task := getattr(args, 'task', None)) is not None:
    shorthands['task.only'] = task
  if trackers := getattr(args, 'track', None):
    shorthands['task.train.track'] = [name for name in trackers if name != 'none']
  changes = overrides.Collect(getattr(args, 'set', [])) + overrides.Collect(shorthands)
  # A field of a rewrite can be set only once its flag has added that rewrite.
  late = [o for o in changes if o.key.startswith('task.rewrites[')]
  return [o for o in changes if o not in late] + _RewriteOverrides(args) + late


def _RewriteOverrides(args: argparse.Namespace) -> list[overrides.Override]:
  found = []
  for name in _REWRITES:
    values = getattr(args, name, None) or []
    if name == 'replace':
      pairs = (value.partition('=') for value in values)
      found += [
        overrides.Override(f'--replace {key}', value) for key, _, value in pairs
      ]
    elif values:
      value = values[-1] if name in ('precision', 'teacher') else ','.join(values)
      found.append(overrides.Override(f'--{name}', value))
  return found


def WithoutRewrites(args: argparse.Namespace) -> argparse.Namespace:
  """Returns `args` without the flags that add or change a rewrite."""
  kept = [text for text in args.set if not text.startswith('task.rewrites[')]
  return argparse.Namespace(**vars(args) | dict.fromkeys(_REWRITES) | {'set': kept})


def OpenConfig(args: argparse.Namespace) -> tuple[config.Params, Any]:
  """Returns the config that `AddConfig`'s flags name, and its assets folder or None."""
  from lingo.model import experiment
  from lingo.runtime import run

  if args.logdir:
    opened = run.Run(args.logdir, args.model, Overrides(args), args.datadir)
    return opened.config, opened.directory.assets
  if not args.model:
    raise errors.ConfigError('Give --model, or the --logdir of a run.')
  return experiment.ResolveExperiment(args.model, Overrides(args), args.datadir), None


def OpenSession(args: argparse.Namespace) -> Any:
  """Returns a `Session` at the checkpoint that `AddCheckpoint`'s flags name."""
  from lingo import runtime

  session = runtime.Session(
    logdir=args.logdir,
    datadir=getattr(args, 'datadir', None),
    overrides=Overrides(args),
    eager=getattr(args, 'eager', False),
  )
  if args.checkpoint:
    session.Restore(args.checkpoint)
  return session


def AddPredictor(parser: argparse.ArgumentParser) -> None:
  """Adds the flags that choose a run, an export or a published model to answer with."""
  AddCheckpoint(parser, task=False)
  parser.add_argument(
    '--task', help='in a model of several tasks, the one that answers'
  )
  parser.add_argument(
    '--trust_code',
    action='store_true',
    help='run the frontend or tokenizer that an export brings along',
  )
  # Weights that stay in bfloat16 are widened anew for every token.
  parser.set_defaults(frozen=None)
  parser.epilog = '--logdir may also be an export.'


def OpenPredictor(args: argparse.Namespace, xla: bool = False) -> Any:
  from lingo import runtime

  return runtime.Predictor(
    args.logdir, checkpoint=args.checkpoint, trust_code=args.trust_code, xla=xla
  )


def Given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
  """Returns the values of those flags that were given."""
  return {k: getattr(args, k) for k in names if getattr(args, k) is not None}


def RequirePositive(args: argparse.Namespace, *names: str) -> None:
  for name, value in Given(args, names).items():
    if value < 1:
      raise errors.ConfigError(f'--{name} must be at least 1; got {value}.')


def PrintMetrics(values: Mapping[str, float], as_json: bool) -> None:
  if as_json:
    printing.PrintJson(dict(values))
    return
  width = max(map(len, values), default=0)
  for name, value in values.items():
    print(
      f'{name:{width}}  {value if isinstance(value, int) else f"{value:.6g}"}',
      flush=True,
    )
