"""Runs an experiment with Lingvo's flags: python -m lingo.trainer --model=... --logdir=..."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from lingo import errors, startup
from lingo.cli import flags, main
from lingo.config import overrides as overrides_lib

_MODES = (
  'sync',
  'async',
  'inspect_model',
  'inspect_params',
  'inspect_evaler',
  'inspect_decoder',
  'write_inference_graph',
)
_TRAINERS = ('trainer', 'trainer_client')
_JOBS = (
  'controller, trainer, trainer_client, evaler_<set>, decoder_<set>, '
  'evaler_once_<set>@<step>, decoder_once_<set>@<step>'
)
_ONE_WORKER = 'This binary runs one worker on one device. See `lingo train --help`.'
_NO_TPU = 'This binary does not run on TPUs. Use --run_locally=cpu or gpu.'
# The values that lingo's behaviour matches, and what to do in the place of any other.
_FIXED: dict[str, tuple[tuple[str, ...], str]] = {
  'worker_gpus': (('0', '1'), _ONE_WORKER),
  'worker_replicas': (('1',), _ONE_WORKER),
  'worker_split_size': (('1',), _ONE_WORKER),
  'task': (('0',), _ONE_WORKER),
  'cluster_spec': (('',), _ONE_WORKER),
  'tf_master': (('',), _ONE_WORKER),
  'ps_replicas': (('0', '1'), 'There are no parameter servers: drop the flag.'),
  'tpu': (('',), _NO_TPU),
  'worker_tpus': (('0',), _NO_TPU),
  'model_task_name': (('',), 'A run trains all of its tasks: drop the flag.'),
  'use_eager': (
    ('false', '0'),
    'Steps are traced; to debug, use `lingo train --eager`.',
  ),
  'enable_asserts': (('true', '1'), 'Shape checks are always on: drop the flag.'),
  'enable_check_numerics': (('true', '1'), 'Every step is checked: drop the flag.'),
  'logtostderr': (('true', '1'), 'The log goes to standard error: redirect it.'),
  'alsologtostderr': (('true', '1'), 'The log goes to standard error: redirect it.'),
}


class _Scorer(NamedTuple):
  """An evaler or decoder job. With a `step`, it scores that checkpoint only."""

  decodes: bool
  dataset: str
  step: int | None


def _Parser() -> main.Parser:
  parser = main.Parser(
    prog='python -m lingo.trainer', description=__doc__, allow_abbrev=False
  )
  add = parser.add_argument
  add('--model', help='a registered name, module.Class or file.py:Class')
  add('--logdir', help='the run directory')
  add('--datadir', help='the folder of the data files')
  add('--run_locally', default='', help='cpu or gpu; default: a GPU if there is one')
  add(
    '--mode', default='async', help=f'{", ".join(_MODES)}; the first two are the same'
  )
  add('--job', default='', help=f'a comma list of: {_JOBS}')
  add('--model_params_override', default='', help="'key:value;key:value'")
  add('--model_params_file_override', default='', help='a file of `key : value` lines')
  add('--saver_max_to_keep', type=int, help='sets task.train.save_max_to_keep')
  add('--inference_graph_filename', default='inference', help="the export's name")
  add('--allow_changes', action='store_true', help='resume although the config changed')
  for name, (allowed, _) in _FIXED.items():
    add(f'--{name}', nargs='?', const='true', help=argparse.SUPPRESS)
    if allowed[0] in ('true', 'false'):
      add(
        f'--no{name}',
        dest=name,
        action='store_const',
        const='false',
        help=argparse.SUPPRESS,
      )
  return parser


def _CheckFlags(args: argparse.Namespace) -> None:
  for name, (allowed, instead) in _FIXED.items():
    if (value := getattr(args, name)) is not None and value.lower() not in allowed:
      raise errors.ConfigError(f'--{name}={value} is not supported. {instead}')
  if args.run_locally not in ('', 'cpu', 'gpu'):
    raise errors.ConfigError(
      f'--run_locally={args.run_locally} is not supported. Use cpu or gpu.'
    )
  if args.mode not in _MODES:
    instead = ' Open a lingo.Session in Python.' if args.mode == 'shell' else ''
    raise errors.ConfigError(
      f'--mode={args.mode} is not supported.{instead or errors.Suggest(args.mode, _MODES)}'
    )
  if args.model_params_override and args.model_params_file_override:
    raise errors.ConfigError(
      'Give --model_params_override or --model_params_file_override, not both.'
    )
  if not (args.logdir or args.mode.startswith('inspect')):
    raise errors.ConfigError('Give --logdir, the folder for the run.')


def _ParseJobs(text: str) -> tuple[bool, list[_Scorer]]:
  """Returns whether to train, and what to score."""
  jobs = [job.strip() for job in text.split(',') if job.strip()] or ['trainer']
  scorers = []
  for job in jobs:
    if found := re.fullmatch(
      r'(evaler|decoder)_(?:once_(\w+)@(\d+)|(?!once_)(\w+))', job
    ):
      kind, once, step, dataset = found.groups()
      scorers.append(
        _Scorer(
          kind == 'decoder', (once or dataset).lower(), int(step) if step else None
        )
      )
    elif job not in ('controller', *_TRAINERS):
      raise errors.ConfigError(f'--job={job} is not supported. The jobs are {_JOBS}.')
  trains = any(job in _TRAINERS for job in jobs)
  if not (trains or scorers):
    raise errors.ConfigError(
      '--job=controller has nothing to do alone, since the trainer saves its own '
      'checkpoints and summaries. Use --job=controller,trainer.'
    )
  return trains, scorers


def _ChooseDevice(args: argparse.Namespace) -> None:
  import tensorflow as tf

  gpus = tf.config.list_physical_devices('GPU')
  if not gpus and (args.run_locally == 'gpu' or args.worker_gpus == '1'):
    raise errors.ConfigError('TensorFlow finds no GPU. Use --run_locally=cpu.')
  if gpus and args.run_locally == 'cpu':
    tf.config.set_visible_devices([], 'GPU')


def _Overrides(args: argparse.Namespace) -> list[overrides_lib.Override]:
  from lingo import text

  found = overrides_lib.FromLingvoText(args.model_params_override, '\n;')
  if file := args.model_params_file_override:
    found = overrides_lib.FromLingvoText('\n'.join(text.ReadLines(file)))
  if args.saver_max_to_keep is not None:
    found += overrides_lib.Collect(
      {'task.train.save_max_to_keep': args.saver_max_to_keep}
    )
  return found


def _Inspect(mode: str, p: Any, assets: Any) -> None:
  from lingo import config
  from lingo.model import experiment, stages
  from lingo.runtime.state import live_model, sizes

  with config.UseAssets(assets):
    model = live_model.LiveModel(stages.ResolveStages(p)[-1])
  if mode == 'inspect_params':
    print(p.ToText(), end='')
  elif mode == 'inspect_model':
    print(sizes.VariableTable(model), end='')
  else:
    decodes = model.task.Decode.__qualname__ != 'BaseTask.Decode'
    print(
      ','.join(experiment.Datasets(p)) if decodes or mode == 'inspect_evaler' else ''
    )


def _WhileTraining(p: Any, scorers: list[_Scorer]) -> list[overrides_lib.Override]:
  """Returns the overrides that make the trainer do the work of `scorers` as it goes."""
  from lingo.model import experiment

  if not (periodic := [scorer for scorer in scorers if scorer.step is None]):
    return []
  e = p.task.eval
  names = [name for name in e.datasets if name.lower() in experiment.Datasets(p)]
  names += [scorer.dataset for scorer in periodic]
  changes = {'task.eval.datasets': list(dict.fromkeys(names))}
  if any(scorer.decodes for scorer in periodic) and not e.decode_interval_steps:
    changes['task.eval.decode_interval_steps'] = e.interval_steps
  return overrides_lib.Collect(changes)


def _Score(session: Any, scorer: _Scorer) -> None:
  scores = (session.Decode if scorer.decodes else session.Evaluate)(scorer.dataset)
  print(_Folder(scorer))
  flags.PrintMetrics({'step': session.step} | scores, as_json=False)


def _Folder(scorer: _Scorer) -> str:
  return f'{"decoder" if scorer.decodes else "eval"}_{scorer.dataset}'


def _RunJobs(session: Any, trains: bool, scorers: list[_Scorer]) -> None:
  periodic = [scorer for scorer in scorers if scorer.step is None]
  if trains:
    session.Train()
    print(f'{session.logdir} is at step {session.step}.')
    for scorer in periodic:
      if not (
        session.logdir / _Folder(scorer) / f'score-{session.step:08d}.txt'
      ).exists():
        _Score(session, scorer)
  elif periodic:
    for _ in session.Follow(decoding=all(scorer.decodes for scorer in periodic)):
      for scorer in periodic:
        _Score(session, scorer)
  for scorer in scorers:
    if scorer.step is not None:
      session.Restore(scorer.step)
      _Score(session, scorer)


def _Run(argv: Sequence[str]) -> None:
  args = _Parser().Parse(argv)
  _CheckFlags(args)
  trains, scorers = _ParseJobs(args.job) if args.mode in _MODES[:2] else (False, [])
  startup.TuneProcess()
  from lingo import runtime
  from lingo.model import experiment

  _ChooseDevice(args)
  args.set = _Overrides(args)
  p, assets = flags.OpenConfig(args)
  if args.mode.startswith('inspect'):
    _Inspect(args.mode, p, assets)
    return
  for scorer in scorers:
    experiment.Dataset(p, scorer.dataset)
  session = runtime.Session(
    args.model,
    args.logdir,
    datadir=args.datadir,
    overrides=args.set + (_WhileTraining(p, scorers) if trains else []),
    allow_changes=args.allow_changes,
  )
  if args.mode == 'write_inference_graph':
    name = args.inference_graph_filename.removesuffix('.pbtxt')
    print(session.Export(os.path.join(args.logdir, 'inference_graphs', name)))
  else:
    _RunJobs(session, trains, scorers)


def Main(argv: Sequence[str] | None = None) -> int:
  return startup.RunCommand(lambda: _Run(sys.argv[1:] if argv is None else argv))


if __name__ == '__main__':
  sys.exit(Main())
