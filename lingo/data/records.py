"""Reads a set of files as records, and holds some of them out."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from lingo import errors
from lingo.data import files, formats, order, patterns, readers, tally  # noqa: F401
from lingo.text import lines

_MOST_HELD_OUT = 5000
_LONGEST_RUN = 50
_FOREIGN = (
  '.7z',
  '.avro',
  '.docx',
  '.lz4',
  '.ods',
  '.orc',
  '.pdf',
  '.xls',
  '.xlsx',
  '.zip',
)


class Record(NamedTuple):
  """A line, a tuple of parallel lines, a dict of columns or arrays, or bytes."""

  value: Any
  file: str  # As the pattern matched it.
  line: int  # From 1. In a binary file, the record's number.
  is_cut: bool = False  # A line of text that goes on past the end of `span`.

  def Texts(self) -> list[str]:
    """Returns the strings that it holds."""
    values = tuple(self.value.values()) if isinstance(self.value, dict) else self.value
    if not isinstance(values, tuple):
      values = (values,)
    return [value for value in values if isinstance(value, str)]

  def Document(self, joiner: str) -> str:
    """Returns its strings as one, and counts the values that this leaves out."""
    if isinstance(self.value, str):
      return self.value
    if isinstance(self.value, dict):
      try:
        if document := joiner.join(self.value.values()):
          return document
      except TypeError:  # Not all are strings, which is rare.
        pass
    values = self.value.values() if isinstance(self.value, dict) else self.Texts()
    others = [value for value in values if not isinstance(value, str | None)]
    if not (texts := self.Texts()) and (others or not values):
      raise ValueError('holds no text.')
    if others:
      tally.Cut('a column is not text')
    return joiner.join(texts)


def ReadRecords(
  file_set: files.FileSet, keep_blank_lines: bool = False
) -> Iterator[Record]:
  """Yields the records of the files, in order."""
  options = file_set.options
  records: Iterator[Record]
  if options.holdout_files and options.holdout and len(file_set.Typed()) > 1:
    units = Units(file_set)
    records = itertools.chain.from_iterable(ReadRecords(x, True) for x in units)
  elif options.span != (0, 1):
    records = _Span(file_set)
  elif options.holdout:
    records = _Holdout(file_set)
  else:
    records = _All(file_set)
  if file_set.window:
    records = _Window(records, *file_set.window)
  return records if keep_blank_lines else _WithoutBlanks(records)


def Units(file_set: files.FileSet) -> list[files.FileSet]:
  """Returns the smallest sets of its files whose records depend on no other file."""
  options, typed = file_set.options, file_set.Typed()
  if options.holdout and options.holdout_in_runs is None:
    # Only running text has a context to keep.
    options = dataclasses.replace(options, holdout_in_runs=_IsText(file_set))
  whole = dataclasses.replace(options, holdout=0.0, read_holdout=False)
  if options.span != (0, 1) or (options.holdout and not options.holdout_files):
    return [dataclasses.replace(file_set, options=options, only=tuple(typed))]
  if options.holdout:
    count = options.holdout_files
    typed = typed[:count] if options.read_holdout else typed
    return [
      dataclasses.replace(file_set, options=options if i < count else whole, only=(x,))
      for i, x in enumerate(typed)
    ]
  # Where a file is one record, a folder's go together.
  runs = itertools.groupby(
    enumerate(typed),
    lambda x: os.path.dirname(x[1][1][0]) if x[1][0] == 'bytes' else x[0],
  )
  return [
    dataclasses.replace(file_set, options=whole, only=tuple(x for _, x in run))
    for _, run in runs
  ]


def Measure(file_set: files.FileSet) -> int:
  """Returns how much there is for `span` or `holdout` to share out."""
  with tally.Ignoring():
    if file_set.options.holdout:
      return sum(not _IsBlank(record) for record in _All(file_set))
    is_text = _IsText(file_set)
    return sum(len(r.value) + 1 if is_text else 1 for r in _All(file_set))


def _Window(
  records: Iterator[Record], start: int, stop: int | None
) -> Iterator[Record]:
  with tally.Ignoring():  # The window before has counted these.
    next(itertools.islice(records, start, start), None)
  yield from itertools.islice(records, stop and stop - start)


def _WithoutBlanks(records: Iterator[Record]) -> Iterator[Record]:
  for record in records:
    if isinstance(record.value, str) and _IsBlank(record):
      tally.SkipBlank()
    else:
      yield record


def _IsBlank(record: Record) -> bool:
  return isinstance(record.value, str) and not record.value.strip()


def _All(file_set: files.FileSet) -> Iterator[Record]:
  formats.Get(file_set.file_type)
  for file_type, group in file_set.Typed():
    paths = [file_set.Path(name) for name in group]
    try:
      for line, value in formats.Get(file_type).read(paths, file_set.options):
        yield Record(value, group[0], line)
    except errors.DataError as e:
      tally.Fault(_Advised(e, paths))


def _Advised(error: errors.DataError, paths: list[str]) -> errors.DataError:
  """Adds, to an error about encoding, the setting that mends it."""
  if not isinstance(error, lines.EncodingError):
    return error
  for path in paths:
    if patterns.Ending(path) in _FOREIGN:
      return errors.DataError(
        f'{path}: lingo does not read this format. Unpack or export it as text, CSV, '
        'JSON Lines or Parquet; or add the format with lingo.data.RegisterFormat.'
      )
  guess = 'utf-16-le' if 'zero byte' in str(error) else 'cp1252'
  return errors.DataError(
    f'{error} Or name its encoding, as in --set ENCODING={guess} (a data source has '
    'the field `encoding`, and a tool the flag --encoding).'
  )


def _IsText(file_set: files.FileSet) -> bool:
  return all(file_type == 'text' for file_type, _ in file_set.Typed())


def _Span(file_set: files.FileSet) -> Iterator[Record]:
  """Yields a contiguous share: of the characters of text, or else of the records."""
  is_text = _IsText(file_set)
  end, total = file_set.place or (0, Measure(file_set))
  first, stop = (int(fraction * total) for fraction in file_set.options.span)
  for record in _All(file_set) if end <= stop else ():
    start, end = end, end + (len(record.value) + 1 if is_text else 1)
    if start >= stop:
      return
    if first <= start and end <= stop:
      yield record
    elif end > first:
      text = record.value[max(0, first - start) : stop - start]
      yield record._replace(value=text, is_cut=end > stop)


def _Holdout(file_set: files.FileSet) -> Iterator[Record]:
  """Yields one side of a split into evenly spread records and the rest."""
  options = file_set.options
  before, total = file_set.place or (0, Measure(file_set))
  if (
    total < 2
  ):  # Too little to share out. If that is all there is, it serves both sides.
    if not (options.holdout_files and options.read_holdout):
      yield from _All(file_set)
    return
  most = max(1, _MOST_HELD_OUT // (options.holdout_files or 1))
  wanted = min(max(1, round(total * options.holdout)), most, total - 1)
  in_runs = options.holdout_in_runs
  if in_runs is None:
    in_runs = _IsText(file_set)
  held = (_Runs if in_runs else _Singles)(total, wanted)
  index = before - 1
  for record in _All(file_set):
    index += not _IsBlank(record)
    if (index in held) == options.read_holdout:
      yield record


def _Runs(total: int, wanted: int) -> set[int]:
  runs = max(min(wanted, 10), math.ceil(wanted / _LONGEST_RUN))
  held: set[int] = set()
  for run in range(runs):
    kept_before = (total - wanted) * (2 * run + 1) // (2 * runs)
    held.update(
      kept_before + i for i in range(wanted * run // runs, wanted * (run + 1) // runs)
    )
  return held


def _Singles(total: int, wanted: int) -> set[int]:
  """One from each stretch, at a varying place: a fixed one could follow a cycle."""
  edges = [total * i // wanted for i in range(wanted + 1)]
  return {a + order.Key('holdout', a) % (b - a) for a, b in itertools.pairwise(edges)}
