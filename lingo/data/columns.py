"""Picks the wanted columns from records that are dicts."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from lingo import errors
from lingo.data import tally


def Fold(name: str) -> str:
  """Returns a column's name without its case, padding or style of spacing."""
  return '_'.join(re.split(r'[\s_-]+', name.strip().strip('"').casefold()))


def Key(column: str, keys: Collection[str]) -> str | None:
  """Returns the key that is spelled so, or else the only one that is alike."""
  if column in keys:
    return column
  alike = [key for key in keys if Fold(key) == Fold(column)]
  return alike[0] if len(alike) == 1 else None


def Names(record: dict[str, Any]) -> list[str]:
  """Returns its keys and, as in `translation.en`, those one level inside."""
  inner = (f'{k}.{x}' for k, v in record.items() if isinstance(v, dict) for x in v)
  return [*record, *inner]


def Select(record: dict[str, Any], columns: Sequence[str]) -> dict[str, Any]:
  """Returns these columns, or all if there are none. A dot reaches into a struct."""
  if not columns or tuple(record) == columns:
    return record
  try:
    return {column: record[column] for column in columns}
  except KeyError:
    pass
  found = {}
  for column in columns:
    try:
      found[column] = _Value(record, column)
    except KeyError:
      hint = errors.Suggest(column, Names(record))
      raise ValueError(f'there is no key {column!r}.{hint}') from None
  return found


def _Value(record: Any, column: str) -> Any:
  if not isinstance(record, dict):
    raise KeyError(column)
  if (key := Key(column, record)) is not None:
    return record[key]
  first, _, rest = column.partition('.')
  if not rest:
    raise KeyError(column)
  return _Value(record[Key(first, record)], rest)


def Note(file_type: str, columns: Sequence[str]) -> None:
  tally.Note(f'{file_type} with keys {", ".join(columns) or "of any name"}')


def Chosen(
  path: str,
  numbered: Iterable[tuple[int, dict[str, Any]]],
  file_type: str,
  columns: Sequence[str],
  advice: str = '',
) -> Iterator[tuple[int, dict[str, Any]]]:
  """Yields the `columns` of each record, and reports those that lack one."""
  Note(file_type, columns)
  for index, (number, record) in enumerate(numbered):
    try:
      chosen = Select(record, columns)
    except ValueError as e:
      tally.Fault(f'{path}:{number}: {e}{advice}')
      if not index:  # Every record would say the same.
        return
    else:
      yield number, chosen
