"""Gives weight 0 to the examples from some lines, and leaves every batch as it was."""

import bisect
import dataclasses
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lingo import core, errors
from lingo.data import base_input, contents, examples

_SPAN = r'\s*\d{1,18}\s*(?:-\s*\d{1,18}\s*)?'
_LINES = re.compile(rf'(.+):({_SPAN}(?:,{_SPAN})*)(?:,\s*)?')

_log = logging.getLogger(__name__)


def Parse(text: Any) -> tuple[str, list[range]]:
  """Splits `FILE:LINES`, as in `train.en:3,10-12`. FILE alone is all of its lines."""
  if not (isinstance(text, str) and text):
    raise errors.ConfigError(f'task.train.without takes FILE:LINES; got {text!r}.')
  if not (found := _LINES.fullmatch(text)):
    return text, [range(1, sys.maxsize)]
  bounds = [list(map(int, span.split('-'))) for span in found[2].split(',')]
  if not all(1 <= x[0] <= x[-1] for x in bounds):
    raise errors.ConfigError(
      f'--without={text}: lines count from 1, and a range runs upwards, as in 3,10-12.'
    )
  return found[1], [range(x[0], x[-1] + 1) for x in bounds]


class Exclusion:
  """The lines that `task.train.without` lists, in the files of these training inputs."""

  def __init__(
    self, listed: Sequence[str], sources: Iterable[base_input.BaseInputGenerator]
  ) -> None:
    if not isinstance(listed, list | tuple):
      raise errors.ConfigError(f'task.train.without must be a list; got {listed!r}.')
    self._lines: dict[str, list[range]] = {}
    self._idle: list[str] = []
    tables = [
      (part, source._Open(part, is_eval=False))
      for outer in (sources if listed else ())
      for source in outer._RecordInputs()
      for part in source.parts
    ]
    for text in listed:
      self._Add(text, tables)

  def _Add(self, text: str, tables: list[tuple[Any, examples.TableExamples]]) -> None:
    file, spans = Parse(text)
    if not tables:
      raise errors.ConfigError(
        f'--without={text}: only a RecordInput knows the file and line of an example.'
      )
    named = [
      (part.Path(group[0]), rows, number)
      for part, rows in tables
      for number, group in enumerate(rows.groups)
      if any(_Names(file, name, part.Path(name)) for name in group)
    ]
    paths = sorted({path for path, *_ in named})
    if not paths:
      known = {name for _, rows in tables for group in rows.groups for name in group}
      raise errors.ConfigError(
        f'--without takes FILE:LINES, as in train.txt:3,10-12, and training reads no file '
        f'{file!r}.{errors.Suggest(file, known)}'
      )
    if len(set(map(os.path.normpath, paths))) > 1:
      raise errors.ConfigError(
        f'--without={text} could mean {errors.Listed(paths)}. Give the whole path.'
      )
    idle = [x for x in spans if not any(_Holds(rows, i, x) for _, rows, i in named)]
    if idle == spans:
      raise errors.ConfigError(_NoExamples(text))
    self._idle += (f'{file}:{x.start}' + f'-{x[-1]}' * (len(x) > 1) for x in idle)
    for path in paths:
      self._lines.setdefault(path, []).extend(spans)

  def WarnOfIdleLines(self) -> None:
    if self._idle:
      _log.warning(_NoExamples(errors.Listed(self._idle)))

  def Reads(self, made_of: contents.Contents) -> bool:
    """Whether a batch has anything from these files."""
    return any(item.path in self._lines for item in made_of.items)

  def Apply(self, delivery: base_input.Delivery) -> base_input.Delivery:
    if not (self._lines and (made_of := delivery.contents)):
      return delivery
    gone = frozenset(
      item
      for item in made_of.items
      if any(item.line in span for span in self._lines.get(item.path, ()))
    )
    if not gone:
      return delivery
    if not CanRebuild(delivery):
      raise errors.ConfigError(
        '--without cannot make this batch again. The input must change its batches only in '
        '_FinishBatch or _PreprocessInputBatch, as a function of the batch and the step.'
      )
    return dataclasses.replace(
      delivery,
      batch=made_of.Without(gone),
      part=None,
      contents=dataclasses.replace(made_of, excluded=gone),
    )


def CanRebuild(delivery: base_input.Delivery) -> bool:
  """Whether its `contents` give its batch, which a subclass may have changed since."""
  if not (made_of := delivery.contents):
    return False
  given = delivery.part.whole() if delivery.part else delivery.batch
  return dict(_Bytes(given)) == dict(_Bytes(made_of.Without(made_of.excluded)))


def _Bytes(batch: core.NestedMap) -> Iterator[tuple[str, Any]]:
  for key, value in batch.FlattenItems():
    x = np.asarray(value)
    yield key, x.tolist() if x.dtype == object else x.tobytes()


def _Names(given: str, name: str, path: str) -> bool:
  whole = os.path.abspath(os.path.expanduser(given))
  return name == given or os.path.abspath(path) == whole or path.endswith(f'/{given}')


def _Holds(rows: examples.TableExamples, file: int, lines: range) -> bool:
  """Whether one of these lines gave an example. Rows are in the order of reading."""
  numbers = {name: i for i, name in enumerate(rows.names)}

  def Place(row: int) -> tuple[int, int]:
    name, _, line = rows.Origin(row, 0).rpartition(':')
    return numbers[name], int(line)

  start, stop = ((numbers[rows.names[file]], x) for x in (lines.start, lines.stop))
  row = bisect.bisect_left(range(len(rows)), start, key=Place)
  return row < len(rows) and Place(row) < stop


def _NoExamples(where: str) -> str:
  return (
    f'--without: no training example comes from {where}. Such lines are past the end, '
    'held out, skipped or dropped.'
  )
