"""The lines that a command answers: its arguments, a file, or standard input."""

import argparse
import io
import sys
from collections.abc import Iterable, Iterator

from lingo import errors


def AddArguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    'lines', nargs='*', help='inputs to use instead of standard input'
  )
  parser.add_argument('--input', metavar='FILE', help='the same, one a line')


def IsTyped(args: argparse.Namespace) -> bool:
  return not (args.lines or args.input) and sys.stdin.isatty()


def Read(args: argparse.Namespace) -> Iterable[str]:
  from lingo import text

  if args.lines and args.input:
    raise errors.ConfigError('Give either lines or --input.')
  return text.ReadLines(args.input) if args.input else args.lines or StandardInput()


def StandardInput() -> Iterator[str]:
  if isinstance(sys.stdin, io.TextIOWrapper):
    sys.stdin.reconfigure(encoding='utf-8', errors='surrogateescape', newline='\n')
  for number, line in enumerate(sys.stdin, 1):
    if '\0' in line or any('\udc80' <= c <= '\udcff' for c in line):
      raise errors.DataError(
        f'Line {number} of the input is not UTF-8. Convert it with iconv.'
      )
    yield line.removeprefix('\ufeff').rstrip('\r\n')
