"""Counts what is skipped, dropped or cut, and gathers bad files to report together.

Reading code calls `Skip`, `Drop`, `Cut`, `Note` and `Fault`. They reach the innermost
`Collecting` block, which a `RecordInput` opens around its hooks and a `Frontend` around
`PredictWindow`.
"""

import contextlib
import contextvars
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from lingo import errors

_MOST_FAULTS_SHOWN = 20
_MOST_NOTES = 8
_HIGH_UNKNOWN_RATE = 0.01
_BLANK = 'skipped', 'blank'
_Item = TypeVar('_Item')
_Result = TypeVar('_Result')

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Tally:
  """What happened in one reading.

  Attributes:
    losses: For each (verb, reason), how many there were, and where the first was.
    notes: How the files were understood.
    records: How many records were read.
    tokens: How many tokens they gave.
    unknown: How many of those were the unknown token.
    where: The record in hand, as (file, line), which is the default place of a loss.
  """

  losses: dict[tuple[str, str], tuple[int, str]] = dataclasses.field(
    default_factory=dict
  )
  notes: list[str] = dataclasses.field(default_factory=list)
  records: int = 0
  tokens: int = 0
  unknown: int = 0
  where: tuple[object, ...] = ()
  _faults: list[str] = dataclasses.field(default_factory=list)
  _num_faults: int = 0

  def Describe(self, blanks: bool = True) -> str:
    """Returns a text such as 'cut 2 (too long; first at a.txt:7)', or ''."""
    return ', '.join(
      f'{verb} {count:,} ({reason}{f"; first at {where}" if where else ""})'
      for (verb, reason), (count, where) in self.losses.items()
      if blanks or (verb, reason) != _BLANK
    )

  def Warn(self, name: object) -> None:
    """Logs the losses, except blank lines, and a high rate of unknown tokens."""
    if described := self.Describe(blanks=False):
      _log.warning('%s: %s.', name, described)
    if self.unknown > _HIGH_UNKNOWN_RATE * self.tokens:
      _log.warning(
        '%s: %.1f%% of the tokens are unknown to the vocabulary. Is that of another '
        'language, script or case, or too small?',
        name,
        100 * self.unknown / self.tokens,
      )

  @property
  def has_faults(self) -> bool:
    return bool(self._faults)

  def RaiseFaults(self) -> None:
    faults, count = self._faults, self._num_faults
    self._faults, self._num_faults = [], 0
    if count:
      raise Faults(faults, count) if count > 1 else errors.DataError(faults[0])

  def Add(self, later: 'Tally') -> None:
    for key, (count, where) in later.losses.items():
      before, first = self.losses.get(key, (0, where))
      self.losses[key] = before + count, first
    self.notes = list(dict.fromkeys(self.notes + later.notes))[:_MOST_NOTES]
    self.records += later.records
    self.tokens += later.tokens
    self.unknown += later.unknown

  def ToJson(self) -> dict[str, Any]:
    losses = [[*key, *value] for key, value in self.losses.items()]
    counts = [self.records, self.tokens, self.unknown]
    return {'losses': losses, 'notes': self.notes, 'counts': counts}

  @classmethod
  def FromJson(cls, stored: dict[str, Any]) -> 'Tally':
    losses = {(verb, why): (n, where) for verb, why, n, where in stored['losses']}
    return cls(losses, stored['notes'], *stored['counts'])


class Faults(errors.DataError):
  """Several bad files or records."""

  def __init__(self, shown: list[str], count: int) -> None:
    super().__init__(shown, count)
    self.shown, self.count = shown, count

  def __str__(self) -> str:
    more = self.count - len(self.shown)
    lines = [f'The data has {self.count:,} faults:', *self.shown]
    return '\n  '.join(lines + [f'and {more:,} more.'] * bool(more))


_current: contextvars.ContextVar[Tally | None] = contextvars.ContextVar(
  'tally', default=None
)


@contextlib.contextmanager
def Collecting(tally: Tally | None = None) -> Iterator[Tally]:
  """Counts in a tally, and raises its faults at the end. Do not yield inside it."""
  tally = tally or Tally()
  token = _current.set(tally)
  try:
    yield tally
  except errors.DataError as e:
    if not tally.has_faults:
      raise
    Fault(e)
  finally:
    _current.reset(token)
  tally.RaiseFaults()


@contextlib.contextmanager
def Reporting(name: object) -> Iterator[Tally]:
  """`Collecting`, with a warning about the losses at the end."""
  with Collecting() as tally:
    yield tally
  tally.Warn(name)


@contextlib.contextmanager
def Ignoring() -> Iterator[None]:
  """For a first pass over files, whose losses and faults the next pass meets again."""
  token = _current.set(Tally())
  try:
    yield
  finally:
    _current.reset(token)


def Skip(reason: str, where: str = '', count: int = 1) -> None:
  """Counts a file or record that is not read. A reason names no single record."""
  _Count('skipped', reason, where, count)


def SkipBlank(count: int = 1) -> None:
  """Counts a line with nothing on it, which deserves no warning."""
  if count and (tally := _current.get()):
    tally.losses[_BLANK] = tally.losses.get(_BLANK, (0, ''))[0] + count, ''


def Drop(reason: str, where: str = '', count: int = 1) -> None:
  """Counts a sound example that the model cannot use."""
  _Count('dropped', reason, where, count)


def Cut(reason: str, where: str = '', count: int = 1) -> None:
  """Counts an example that loses a part."""
  _Count('cut', reason, where, count)


def _Count(verb: str, reason: str, where: str, count: int) -> None:
  if count and (tally := _current.get()):
    before, first = tally.losses.get((verb, reason), (0, ''))
    first = first or where or ':'.join(map(str, tally.where))
    tally.losses[verb, reason] = before + count, first


def Tokens(ids: Any, tokenizer: Any) -> None:
  """Counts tokens, and those that the vocabulary lacks."""
  if tally := _current.get():
    tally.tokens += len(ids)
    tally.unknown += CountUnknown(ids, tokenizer)


def CountUnknown(ids: Any, tokenizer: Any) -> int:
  unk_id = tokenizer.unk_id
  n = ids.count(unk_id) if isinstance(ids, list) else np.sum(np.equal(ids, unk_id))
  # GPT-2 has one special token for every use.
  return int(n) if n and unk_id != tokenizer.eos_id else 0


def Note(fact: str) -> None:
  """Records how a file was understood, for the summary."""
  tally = _current.get()
  if tally and fact not in tally.notes and len(tally.notes) < _MOST_NOTES:
    tally.notes.append(fact)


def Fault(error: errors.DataError | str) -> None:
  """Reports a bad file or record, by name. Outside `Collecting` it raises at once."""
  if (tally := _current.get()) is None:
    raise errors.DataError(error) if isinstance(error, str) else error
  shown, count = (
    (error.shown, error.count) if isinstance(error, Faults) else ([str(error)], 1)
  )
  new = [message for message in shown if message not in tally._faults]
  tally._num_faults += count - len(shown) + len(new)
  tally._faults = [*tally._faults, *new][:_MOST_FAULTS_SHOWN]


def Unreadable(error: OSError) -> None:
  """Such a file is not skipped: the cache would keep it out once it had become readable."""
  Fault(errors.CannotRead(error.filename, error))


def Each(fn: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
  """Returns `fn` of every item, or raises one DataError for all that raised one."""
  results = []
  with Collecting():
    for item in items:
      try:
        results.append(fn(item))
      except errors.DataError as e:
        Fault(e)
  return results
