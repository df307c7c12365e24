"""Prints the records of files as lingo reads them, one JSON value a line, or counts them.

python -m lingo.tools.print_records 'data/*.tfrecord' --limit=3
python -m lingo.tools.print_records train.csv --count
"""

import argparse
import itertools
import json
import sys
from collections.abc import Sequence
from typing import Any

from lingo import errors, startup


def _Features(record: bytes) -> Any:
  """Returns the features of a `tf.train.Example`, or the bytes if it is none."""
  import tensorflow as tf
  from google.protobuf import message

  try:
    features = tf.train.Example.FromString(record).features.feature
  except message.DecodeError:
    return record
  return {
    name: list(getattr(f, f.WhichOneof('kind') or 'bytes_list').value)
    for name, f in sorted(features.items())
  } or record


def Run(args: argparse.Namespace) -> None:
  if args.skip < 0 or (args.limit or 0) < 0:
    raise errors.UserError('--skip and --limit cannot be negative.')
  startup.ImportTensorFlow()
  from lingo.data import files, records, summary, tally

  options = files.ReadOptions(
    encoding=args.encoding, columns=tuple(args.column), has_header=not args.no_header
  )
  values = (
    _Features(r.value)
    if isinstance(r.value, bytes) and file_set.file_type != 'bytes' and not args.count
    else r.value
    for file_set in (files.FileSet.Parse(pattern, options) for pattern in args.patterns)
    for r in records.ReadRecords(file_set)
  )
  chosen = itertools.islice(itertools.islice(values, args.skip, None), args.limit)
  count = 0
  with tally.Reporting(','.join(args.patterns)):
    for value in chosen:
      count += 1
      if not args.count:
        print(json.dumps(value, ensure_ascii=False, default=summary.Summarize))
  if args.count:
    print(count)


def Main(argv: Sequence[str] | None = None) -> int:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  parser.add_argument(
    'patterns', nargs='+', help='Globs. Write TYPE:GLOB if the extension does not tell.'
  )
  parser.add_argument('--count', action='store_true', help='Prints only their number.')
  parser.add_argument('--skip', type=int, default=0, help='Records to pass over first.')
  parser.add_argument('--limit', type=int, help='The most records to read.')
  parser.add_argument('--column', action='append', default=[], help='One to read.')
  parser.add_argument('--no_header', action='store_true', help='For a table with none.')
  parser.add_argument('--encoding', default='utf-8', help='That of the files.')
  args = parser.parse_args(argv)
  return startup.RunCommand(lambda: Run(args))


if __name__ == '__main__':
  sys.exit(Main())
