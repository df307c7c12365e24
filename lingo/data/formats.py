"""The registry of file formats. `readers.py` fills it with lingo's own."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

from lingo import errors
from lingo.data import columns, tally
from lingo.text import lines

Numbered = Iterator[tuple[int, Any]]  # Each record, after its line or number.
_Reader = TypeVar('_Reader', bound=Callable[[BinaryIO], Iterable[Any]])


@dataclasses.dataclass(frozen=True)
class ReadOptions:
  """How files become records. The fields are those of a file source's `Params`.

  Attributes:
    piece: If set, one of those that the format's `split` gave.
  """

  file_type: str = ''
  encoding: str = 'utf-8'
  columns: tuple[str, ...] = ()
  has_header: bool | None = True
  span: tuple[float, float] = (0.0, 1.0)
  holdout: float = 0.0
  read_holdout: bool = False
  holdout_in_runs: bool | None = None
  holdout_files: int = 0
  legacy_reading: bool = False
  piece: lines.Piece | None = None


@dataclasses.dataclass(frozen=True)
class Format:
  """How one type of file is read.

  Attributes:
    read: Takes one file, or one group of parallel files.
    has_columns: Whether its records are dicts.
    split: Cuts a large file into pieces that can be read apart, or returns none.
    users_reader: What `RegisterFormat` was given.
  """

  read: Callable[[Sequence[str], ReadOptions], Numbered]
  endings: tuple[str, ...] = ()
  has_columns: bool = False
  split: Callable[[str, ReadOptions], list[lines.Piece]] = lambda *_: []
  users_reader: Any = None


KNOWN: dict[str, Format] = {}


def Get(name: str) -> Format:
  if name not in KNOWN:
    raise errors.ConfigError(
      f'`file_type`: {name!r} is unknown.{errors.Suggest(name, KNOWN, 99)}'
    )
  return KNOWN[name]


def ByEnding(ending: str) -> str | None:
  return next((name for name, x in KNOWN.items() if ending in x.endings), None)


def TableEndings() -> list[str]:
  """Returns the endings of the formats whose records have columns."""
  return [e for x in KNOWN.values() if x.has_columns for e in x.endings]


def UsersReaders() -> list[Any]:
  return [x.users_reader for x in KNOWN.values() if x.users_reader]


def RegisterFormat(name: str, endings: Sequence[str]) -> Callable[[_Reader], _Reader]:
  """Adds a format to those that every source reads, and every recipe looks for.

  Decorate a function that takes an open binary file, already decompressed, and yields a
  dict for each record. A ValueError is reported with the file and the record's number.

  Args:
    name: For `file_type`, and to go before a pattern as in `name:*.dat`.
    endings: Such as `['.xml']`.
  """
  if not (
    re.fullmatch(r'\w+', name) and all(re.fullmatch(r'\.[a-z\d_]+', x) for x in endings)
  ):
    raise errors.ConfigError(
      f"A format needs a plain name, and a list of lower-case endings such as ['.xml']; "
      f'got {name!r} and {endings!r}.'
    )

  def Register(reader: _Reader) -> _Reader:
    for other in {name, *map(ByEnding, endings)} & KNOWN.keys():
      # A file that is imported again, as in a notebook, replaces its own.
      if other != name or not KNOWN[name].users_reader:
        raise errors.ConfigError(f'The format {other!r} has that name or ending.')

    def Read(paths: Sequence[str], options: ReadOptions) -> Numbered:
      return columns.Chosen(paths[0], _Records(reader, paths[0]), name, options.columns)

    KNOWN[name] = Format(Read, tuple(endings), True, users_reader=reader)
    return reader

  return Register


def _Records(reader: Callable[[BinaryIO], Iterable[Any]], path: str) -> Numbered:
  number = 0
  with lines.OpenBytes(path) as file:
    try:
      for number, record in enumerate(reader(file), 1):
        if not isinstance(record, dict):
          raise errors.ConfigError(
            f'{reader.__name__} must yield dicts, not a {type(record).__name__}.'
          )
        yield number, record
    except errors.UserError:
      raise
    except ValueError as e:
      tally.Fault(f'{path}:{number + 1}: {e}')
