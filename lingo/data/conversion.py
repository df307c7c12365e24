"""Turns records into examples, and says what those depend on."""

import contextlib
import hashlib
import inspect
import itertools
import json
import marshal
import pathlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lingo import errors
from lingo.data import features as features_lib
from lingo.data import files, formats, records, tables, tally

_COUNTED_AT_ONCE = 128
_CHARACTERS_AT_ONCE = 1 << 19


def _Imports(module: types.ModuleType, found: dict[Any, None]) -> dict[Any, None]:
  """Adds `module`, and the modules of reading code that it imports at any depth."""
  found[module] = None
  for other in filter(inspect.ismodule, vars(module).values()):
    if other not in found and other.__name__.startswith(('lingo.data.', 'lingo.text.')):
      _Imports(other, found)
  return found


def CodeDigest(*classes: type) -> str:
  """Returns a digest of the code behind these classes, so that an edit ends a cache."""
  digest = hashlib.sha256()
  paths = [
    pathlib.Path(inspect.getfile(m)) for m in _Imports(sys.modules[__name__], {})
  ]
  for cls in (base for leaf in classes for base in leaf.__mro__):
    digest.update(cls.__qualname__.encode())
    if cls.__module__.startswith(('lingo.core', 'lingo.config', 'builtins')):
      continue
    with contextlib.suppress(TypeError, OSError):
      if (path := pathlib.Path(inspect.getfile(cls))).is_file():
        module = inspect.getmodule(cls)
        modules = _Imports(module, {}) if module else {}
        paths += [path, *(pathlib.Path(inspect.getfile(m)) for m in modules)]
        continue
    for member in filter(inspect.isfunction, vars(cls).values()):  # From a notebook.
      digest.update(marshal.dumps(member.__code__, 2))
  for path in dict.fromkeys(paths):
    digest.update(path.read_bytes())
  return digest.hexdigest()


def _ReaderDigest(reader: Any) -> str:
  path = pathlib.Path(getattr(inspect.getmodule(reader), '__file__', None) or '')
  code = path.read_bytes() if path.is_file() else marshal.dumps(reader.__code__, 2)
  return hashlib.sha256(code).hexdigest()


def Key(part: files.FileSet, *more: Any) -> str:
  """Names what is made of these files. `more` must describe their content."""
  typed = part.Typed()  # The names count too: a label may be the name of a folder.
  readers = [formats.Get(name).users_reader for name in sorted({x for x, _ in typed})]
  code = [_ReaderDigest(reader) for reader in readers if reader]
  return Digest([repr(part.options), typed, code, *more])


class Bulk(NamedTuple):
  """A way to the same examples that is faster for taking many texts at once.

  Attributes:
    begin: Gives items of a record, each of which starts with its text.
    finish: Gives the examples of each item, which need no dropping or cutting.
  """

  begin: Callable[[records.Record], Iterable[Any]]
  finish: Callable[[list[Any]], Iterable[list[features_lib.Example]]]


class Converter:
  """One input's conversion, for any set of files.

  Args:
    read: Gives the records of files.
    convert: Gives the examples of a record.
    features: What those examples hold.
    max_length: The longest example, or None.
    cut: Whether a longer one is cut, not dropped.
    key: Everything else on which the examples depend, fit for JSON.
    tokenizer: That of the features that hold tokens, if any.
    bulk: If set, it takes the place of `convert`.
  """

  def __init__(
    self,
    read: Callable[[files.FileSet], Iterable[records.Record]],
    convert: Callable[[records.Record], Iterable[features_lib.Example]],
    features: tables.Features,
    max_length: int | None,
    cut: bool,
    key: Any,
    tokenizer: Any = None,
    bulk: Bulk | None = None,
  ) -> None:
    self._tokenizer, self._bulk = tokenizer, bulk
    self._token_names = [k for k, f in features.items() if f.is_tokens and tokenizer]
    self._read, self._convert, self.features = read, convert, features
    self._limits = {
      name: limit
      for name, f in features.items()
      if f.is_sequence and (limit := f.pad_to or max_length)
    }
    self._cut = cut and bool(self._limits)
    self.key = Digest([key, repr(features), self._limits, self._cut])

  def Rows(self, part: files.FileSet, counted: tally.Tally) -> tables.Rows:
    """Yields each example, with the number of its file and its line."""
    tokens: list[Any] = []  # They are counted many at a time.

    def Examples(record: records.Record) -> Iterator[features_lib.Example]:
      for example in self._convert(record):
        if example.keys() != self.features.keys():
          raise errors.ConfigError(
            f'An example has the features {sorted(example)}, but _Features declares '
            f'{sorted(self.features)}.'
          )
        tokens.extend(example[name] for name in self._token_names)
        if len(tokens) >= _COUNTED_AT_ONCE:
          self._Count(tokens, counted)
        if fitted := self._Fitted(example):
          yield fitted

    if not self._bulk:
      yield from self._Each(part, counted, Examples)
      self._Count(tokens, counted)
      return
    for chunk in _Chunks(self._Each(part, counted, self._bulk.begin)):
      finished = zip(self._bulk.finish([x[0] for x in chunk]), chunk, strict=True)
      rows = [
        (x, file, line) for examples, (_, file, line) in finished for x in examples
      ]
      self._Count([row[0][name] for name in self._token_names for row in rows], counted)
      yield from rows

  def _Each(
    self,
    part: files.FileSet,
    counted: tally.Tally,
    fn: Callable[[records.Record], Iterable[Any]],
  ) -> Iterator[tuple[Any, int, int]]:
    numbers = {group[0]: i for i, group in enumerate(part.Match())}
    for record in self._read(part):
      _, file, line, _ = record
      counted.records += 1
      counted.where = file, line
      try:
        for item in fn(record):
          yield item, numbers[file], line
      except errors.ConfigError:
        raise
      except ValueError as e:
        tally.Fault(f'{part.Path(file)}:{line}: {e}')
      counted.where = ()

  def _Count(self, tokens: list[Any], counted: tally.Tally) -> None:
    if tokens:
      is_list = isinstance(tokens[0], list)
      ids = list(itertools.chain(*tokens)) if is_list else np.concatenate(tokens)
      counted.tokens += len(ids)
      counted.unknown += tally.CountUnknown(ids, self._tokenizer)
      tokens.clear()

  def _Fitted(self, example: features_lib.Example) -> features_lib.Example:
    """Returns it within the limits, or empty."""
    if all(len(example[name]) <= n for name, n in self._limits.items()):
      return example
    limits = ', '.join(f'{name} {limit}' for name, limit in self._limits.items())
    if not self._cut:
      tally.Drop(f'too long for {limits}')
      return {}
    tally.Cut(f'too long for {limits}')
    return example | {k: example[k][:n] for k, n in self._limits.items()}


def _Chunks(
  rows: Iterable[tuple[Any, int, int]],
) -> Iterator[list[tuple[Any, int, int]]]:
  chunk, size = [], 0
  for row in rows:
    chunk.append(row)
    if (size := size + len(row[0][0]) + 100) >= _CHARACTERS_AT_ONCE:
      yield chunk
      chunk, size = [], 0
  if chunk:
    yield chunk


def Digest(described: Any) -> str:
  return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]
