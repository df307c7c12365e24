"""Reads a set of files as records, and holds some of them out."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from lingo import errors
from lingo.data import files, formats, tally

_MOST_HELD_OUT = 5000
_LONGEST_RUN = 50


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


def ReadRecords(
  file_set: files.FileSet, keep_blank_lines: bool = False
) -> Iterator[Record]:
  """Yields the records of the files, in order."""
  options = file_set.options
  if options.span != (0, 1):
    records = _Span(file_set)
  elif options.holdout:
    records = _Holdout(file_set)
  else:
    records = _All(file_set)
  if keep_blank_lines or file_set.file_type != 'text':
    return records
  return _WithoutBlanks(records)


def _WithoutBlanks(records: Iterator[Record]) -> Iterator[Record]:
  for record in records:
    if _IsBlank(record):
      tally.SkipBlank()
    else:
      yield record


def _IsBlank(record: Record) -> bool:
  return isinstance(record.value, str) and not record.value.strip()


def _All(file_set: files.FileSet) -> Iterator[Record]:
  if file_set.file_type not in files.FILE_TYPES:
    raise errors.ConfigError(
      f'`file_type`: {file_set.file_type!r} is unknown.'
      + errors.Suggest(file_set.file_type, files.FILE_TYPES)
    )
  for group in file_set.Match():
    paths = [file_set.Path(name) for name in group]
    try:
      for line, value in formats.Read(file_set.file_type, paths, file_set.options):
        yield Record(value, group[0], line)
    except errors.DataError as e:
      tally.Fault(e)


def _Span(file_set: files.FileSet) -> Iterator[Record]:
  """Yields a contiguous share: of the characters of text, or else of the records."""
  is_text = file_set.file_type == 'text'
  with tally.Ignoring():
    total = sum(len(r.value) + 1 if is_text else 1 for r in _All(file_set))
  first, stop = (int(fraction * total) for fraction in file_set.options.span)
  end = 0
  for record in _All(file_set):
    start, end = end, end + (len(record.value) + 1 if is_text else 1)
    if start >= stop:
      return
    if first <= start and end <= stop:
      yield record
    elif end > first:
      text = record.value[max(0, first - start) : stop - start]
      yield record._replace(value=text, is_cut=end > stop)


def _Holdout(file_set: files.FileSet) -> Iterator[Record]:
  """Yields one side of a split into short, evenly spaced runs and the rest."""
  options = file_set.options
  with tally.Ignoring():
    total = sum(not _IsBlank(record) for record in _All(file_set))
  if total < 2:  # Too little to share out, so it serves both sides.
    yield from _All(file_set)
    return
  wanted = min(max(1, round(total * options.holdout)), _MOST_HELD_OUT, total - 1)
  # Runs keep the context of running text; ten or more of them cover a sorted file.
  runs = max(min(wanted, 10), math.ceil(wanted / _LONGEST_RUN))
  held: set[int] = set()
  for run in range(runs):
    kept_before = (total - wanted) * (2 * run + 1) // (2 * runs)
    held.update(
      kept_before + i for i in range(wanted * run // runs, wanted * (run + 1) // runs)
    )
  index = -1
  for record in _All(file_set):
    index += not _IsBlank(record)
    if (index in held) == options.read_holdout:
      yield record
