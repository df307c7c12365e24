"""Reads a set of files as records, and holds some of them out."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from lingo import errors
from lingo.data import files, formats, order, patterns, tally
from lingo.text import lines

_MOST_HELD_OUT = 5000
_LONGEST_RUN = 50
_FOREIGN = '.7z .arrow .bz2 .docx .ods .parquet .pdf .tar .tgz .xls .xlsx .xz .zip .zst'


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
  if options.span != (0, 1):
    records = _Span(file_set)
  elif options.holdout:
    records = _Holdout(file_set)
  else:
    records = _All(file_set)
  return records if keep_blank_lines else _WithoutBlanks(records)


def _WithoutBlanks(records: Iterator[Record]) -> Iterator[Record]:
  for record in records:
    if _IsBlank(record):
      tally.SkipBlank()
    else:
      yield record


def _IsBlank(record: Record) -> bool:
  return isinstance(record.value, str) and not record.value.strip()


def _All(file_set: files.FileSet) -> Iterator[Record]:
  if file_set.file_type not in patterns.FILE_TYPES:
    raise errors.ConfigError(
      f'`file_type`: {file_set.file_type!r} is unknown.'
      + errors.Suggest(file_set.file_type, patterns.FILE_TYPES)
    )
  for file_type, group in file_set.Typed():
    paths = [file_set.Path(name) for name in group]
    try:
      for line, value in formats.Read(file_type, paths, file_set.options):
        yield Record(value, group[0], line)
    except errors.DataError as e:
      tally.Fault(_Advised(e, paths))


def _Advised(error: errors.DataError, paths: list[str]) -> errors.DataError:
  """Adds, to an error about encoding, the setting that mends it."""
  if not isinstance(error, lines.EncodingError):
    return error
  for path in paths:
    if path.lower().removesuffix('.gz').endswith(tuple(_FOREIGN.split())):
      return errors.DataError(
        f'{path}: lingo does not read this format. Unpack or export it as text, CSV, '
        'TSV or JSON Lines, which may be gzipped.'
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
  """Yields one side of a split into evenly spread records and the rest."""
  options = file_set.options
  with tally.Ignoring():
    total = sum(not _IsBlank(record) for record in _All(file_set))
  if total < 2:  # Too little to share out, so it serves both sides.
    yield from _All(file_set)
    return
  wanted = min(max(1, round(total * options.holdout)), _MOST_HELD_OUT, total - 1)
  in_runs = options.holdout_in_runs
  if in_runs is None:  # Only running text has a context to keep.
    in_runs = _IsText(file_set)
  held = (_Runs if in_runs else _Singles)(total, wanted)
  index = -1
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
