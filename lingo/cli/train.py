"""Trains an experiment, or resumes the run in --logdir."""

import argparse
import json
import logging
import multiprocessing
from concurrent import futures
from typing import Any

from lingo import errors
from lingo.cli import flags
from lingo.config import overrides, stored

_EVALUATOR_SECONDS = 660  # As long as workers may take to join, and to see the run.


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  parser.add_argument(
    '--allow_changes',
    action='store_true',
    help='resume although the config, data or vocabulary has changed',
  )
  parser.add_argument(
    '--profile',
    type=_Span,
    metavar='START:STOP',
    help='trace these steps for TensorBoard',
  )
  parser.add_argument(
    '--from',
    dest='parent',
    metavar='RUN@STEP',
    help='make --logdir a branch of that run, with its optimizer and data position',
  )
  parser.add_argument(
    '--without',
    action='append',
    metavar='FILE:LINES',
    help='give these examples weight 0, as in train.en:3,10-12; repeats; `none` removes',
  )
  parser.add_argument(
    '--track',
    action='append',
    metavar='TRACKER',
    help='log to mlflow or wandb, or none (task.train.track); repeats',
  )
  flags.AddEager(parser)
  flags.AddJson(parser)


def _Span(text: str) -> tuple[int, int]:
  start, _, stop = text.partition(':')
  if not (start.isdecimal() and stop.isdecimal()):
    raise argparse.ArgumentTypeError(f'expected two steps, as in 10:20, not {text!r}')
  return int(start), int(stop)


def _Without(args: argparse.Namespace) -> list[overrides.Override]:
  """The flag adds to what the run, or its parent, already leaves out."""
  from lingo.runtime.storage import run_directory

  if not args.without:
    return []
  run = run_directory.RunDirectory(args.logdir)
  if args.parent and not run.exists:
    run = run_directory.RunDirectory(run_directory.SplitRun(args.parent)[0])
  listed = []
  if run.exists and 'none' not in args.without:
    train = run.ReadStoredConfig()['params']['task']['params']['train']['params']
    listed = stored.FromJson(train.get('without', []))
  listed = [x for x in dict.fromkeys([*listed, *args.without]) if x != 'none']
  return overrides.Collect({'task.train.without': listed})


def _Session(args: argparse.Namespace) -> Any:
  from lingo import runtime

  return runtime.Session(
    args.model,
    args.logdir,
    datadir=args.datadir,
    overrides=flags.Overrides(args) + _Without(args),
    allow_changes=args.allow_changes,
    parent=args.parent,
    eager=args.eager,
  )


def _Mesh(args: argparse.Namespace) -> str:
  logging.disable()
  return _Session(args).config.task.train.plan.mesh


def _JoinEarly(args: argparse.Namespace) -> None:
  """Workers without a mesh must join before the user's code can run an op.

  Only that code may know of a mesh, so a child process asks it.
  """
  from lingo.runtime.parallel import plan

  if (mesh := args.mesh) is None:
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context('fork')) as child:
      mesh = child.submit(_Mesh, args).result()
  plan.Join(mesh)


def _Evaluate(args: argparse.Namespace) -> None:
  """Does the work of TF_CONFIG's evaluator: `lingo eval --follow` on the run's sets."""
  from lingo import runtime
  from lingo.runtime.storage import run_directory

  run_directory.RunDirectory(args.logdir).Await(_EVALUATOR_SECONDS)
  session = runtime.Session(logdir=args.logdir)
  for step in session.Follow():
    for dataset in session.config.task.eval.datasets:
      flags.PrintMetrics({'step': step} | session.Evaluate(dataset), args.json)


def Run(args: argparse.Namespace) -> None:
  from lingo.runtime import tables
  from lingo.runtime.parallel import plan
  from lingo.runtime.parallel.workers import membership
  from lingo.runtime.storage import checkpoints, history

  if not args.logdir:
    raise errors.ConfigError('Give --logdir, the folder for the run.')
  if membership.IsEvaluator():
    return _Evaluate(args)
  if membership.Find().count > 1:
    _JoinEarly(args)
  session = _Session(args)
  latest = session.Train(profile=args.profile)
  team = plan.Join(session.config.task.train.plan.mesh)
  step = max(checkpoints.Steps(session.logdir / 'train'), default=0)
  if not team.is_chief:
    return
  if args.json:
    print(
      json.dumps({'step': step} | {k: history.Finite(v) for k, v in latest.items()})
    )
    return
  print(f'{args.logdir} is at step {step}.')
  for dataset, values in latest.items():
    if dataset != 'train':
      print(f'{dataset}:  {tables.Metrics(values)}')
