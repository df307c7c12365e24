"""Answers each line of standard input with a line; a line break in it is shown as \\n."""

import argparse
import io
import sys
from collections.abc import Iterator

from lingo import errors
from lingo.cli import flags

_OPTIONS = {
  'task': 'in a model of several tasks, the one that answers',
  'batch_size': 'how many lines run at once',
  'max_length': 'the most tokens to produce',
  'beam_size': 'search: how many hypotheses are kept',
  'alpha': 'search: the exponent of the length penalty',
  'n_best': 'search: print so many results, each after its score',
  'temperature': 'sampling: divides the logits; 0 takes the likeliest token',
  'top_k': 'sampling: choose among so many of the likeliest tokens',
  'top_p': 'sampling: choose among the fewest tokens that have this probability',
  'seed': 'sampling: the seed',
  'system': 'chat: the system message',
  'source_prefix': "text to text: what goes before each line, as in 'summarize: '",
  'language': 'Whisper: the code of what is spoken',
  'translate': 'Whisper: True gives an English translation',
}


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddCheckpoint(parser, task=False)
  parser.add_argument(
    'lines', nargs='*', help='inputs to use instead of standard input'
  )
  for name, description in _OPTIONS.items():
    parser.add_argument(f'--{name}', help=description)
  parser.add_argument(
    '--raw', action='store_true', help='print line breaks as they are'
  )
  parser.epilog = '--logdir may also be an export.'


def _StandardInput() -> Iterator[str]:
  if isinstance(sys.stdin, io.TextIOWrapper):
    sys.stdin.reconfigure(encoding='utf-8', errors='surrogateescape', newline='\n')
  for number, line in enumerate(sys.stdin, 1):
    if '\0' in line or any('\udc80' <= c <= '\udcff' for c in line):
      raise errors.DataError(
        f'Line {number} of the input is not UTF-8. Convert it with iconv.'
      )
    yield line.removeprefix('\ufeff').rstrip('\r\n')


def Run(args: argparse.Namespace) -> None:
  from lingo import runtime

  predictor = runtime.Predictor(args.logdir, checkpoint=args.checkpoint)
  options = {k: getattr(args, k) for k in _OPTIONS if getattr(args, k) is not None}
  if not args.lines and sys.stdin.isatty():
    options['interactive'] = True
  for result in predictor.Stream(args.lines or _StandardInput(), **options):
    print(
      result if args.raw else result.replace('\r', '\\r').replace('\n', '\\n'),
      flush=True,
    )
