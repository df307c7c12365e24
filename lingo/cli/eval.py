"""Scores a run's model on a data set."""

import argparse
import logging

from lingo import errors
from lingo.cli import flags

_log = logging.getLogger(__name__)


def AddArguments(parser: argparse.ArgumentParser, default: str = 'dev') -> None:
  flags.AddCheckpoint(parser)
  parser.add_argument('--dataset', help=f'default: {default}')
  parser.add_argument(
    '--input', metavar='FILE', help='read this, as that data set is read'
  )
  parser.add_argument(
    '--out',
    metavar='FILE',
    help="write here, and not in the run: eval's scores as JSON; decode's outputs one a "
    'line or, to a .jsonl, with their inputs',
  )
  parser.add_argument(
    '--follow', action='store_true', help='score new checkpoints until the run ends'
  )
  flags.AddChanges(parser)
  flags.AddShorthands(parser, ['mesh', 'workers'])
  flags.AddEager(parser)
  flags.AddJson(parser)


def Run(args: argparse.Namespace, decoding: bool = False) -> None:
  from lingo.model import experiment
  from lingo.runtime.parallel import plan
  from lingo.runtime.parallel.workers import membership

  if args.follow and args.checkpoint:
    raise errors.ConfigError('Give either --follow or --checkpoint.')
  if args.follow and args.out:
    raise errors.ConfigError('Give either --follow or --out.')
  session = flags.OpenSession(args)
  dataset = args.dataset
  if dataset is None:
    has_test = 'test' in experiment.Datasets(session.config)
    dataset = 'test' if decoding and has_test else 'dev'
    if args.input and dataset not in experiment.Datasets(session.config):
      dataset = 'train'
    if decoding and not has_test and not args.input:
      _log.info('This run has no test set, so the dev set is decoded.')
  experiment.Dataset(session.config, dataset)
  has_mesh = plan.HasMesh(session.config.task.train.plan)
  job = membership.Find(with_slurm=True) if has_mesh else membership.Job()
  if args.follow and job.count > 1:
    raise errors.ConfigError(
      '--follow runs on one machine. On a cluster, score one checkpoint at a time, or '
      'set task.eval.interval_steps.'
    )
  is_chief = job.index == 0
  for step in session.Follow(decoding) if args.follow else [session.step]:
    scores = (session.Decode if decoding else session.Evaluate)(
      dataset, file=args.input, out=args.out
    )
    if is_chief:
      flags.PrintMetrics({'step': step} | scores, args.json)
