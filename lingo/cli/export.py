"""Writes a run's model with its vocabulary: as a SavedModel, or for transformers."""

import argparse

from lingo import errors
from lingo.cli import flags


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddCheckpoint(parser)
  parser.add_argument('--out', required=True, help='the folder to write')
  parser.add_argument(
    '--format',
    choices=['savedmodel', 'huggingface'],
    default='savedmodel',
    help='default: savedmodel',
  )
  parser.add_argument(
    '--adapter',
    action='store_true',
    help="huggingface: write LoRA's weights as a PEFT adapter, and do not merge them",
  )


def Run(args: argparse.Namespace) -> None:
  if args.format == 'huggingface':
    from lingo.tasks import pretrained

    checkpoint = args.checkpoint or 'latest'
    print(
      pretrained.Export(
        args.logdir, args.out, checkpoint=checkpoint, adapter=args.adapter
      )
    )
  elif args.adapter:
    raise errors.ConfigError('--adapter needs --format=huggingface.')
  else:
    print(flags.OpenSession(args).Export(args.out))
