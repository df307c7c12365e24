"""Writes a run's model with its vocabulary: as a SavedModel, or for another library."""

import argparse

from lingo import errors
from lingo.cli import flags

_ENGINES = 'ctranslate2', 'litert'


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddCheckpoint(parser)
  parser.add_argument('--out', required=True, help='the folder to write')
  parser.add_argument(
    '--format',
    choices=['savedmodel', 'huggingface', *_ENGINES],
    default='savedmodel',
    help='default: savedmodel',
  )
  parser.add_argument(
    '--quantize',
    choices=['int8'],
    help='ctranslate2 and litert: store weights in 8 bits',
  )
  parser.add_argument(
    '--adapter',
    action='store_true',
    help="huggingface: write LoRA's weights as a PEFT adapter, and do not merge them",
  )


def Run(args: argparse.Namespace) -> None:
  checkpoint = args.checkpoint or 'latest'
  if args.quantize and args.format not in _ENGINES:
    raise errors.ConfigError(
      '--quantize needs --format=ctranslate2 or --format=litert.'
    )
  if args.format == 'huggingface':
    from lingo.tasks import pretrained

    print(
      pretrained.Export(
        args.logdir, args.out, checkpoint=checkpoint, adapter=args.adapter
      )
    )
  elif args.adapter:
    raise errors.ConfigError('--adapter needs --format=huggingface.')
  elif args.format in _ENGINES:
    from lingo.runtime import run
    from lingo.tasks.deployment import exporting

    opened = run.Run(args.logdir, overrides=flags.Overrides(args))
    print(exporting.Write(opened, args.out, args.format, checkpoint, args.quantize))
  else:
    print(flags.OpenSession(args).Export(args.out))
