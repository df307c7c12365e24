"""Turns a set of files into a cached table of examples."""

import contextlib
import hashlib
import inspect
import json
import logging
import marshal
import os
import pathlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lingo import errors
from lingo.data import cache, examples, files, records, tally
from lingo.data import features as features_lib

_LARGE = 50 << 20  # Bytes that take long enough to deserve a notice.

_log = logging.getLogger(__name__)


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


class Converter:
  """Applies one input's conversion to any set of files, once.

  Args:
    read: Gives the records of files.
    convert: Gives the examples of a record.
    features: What those examples hold.
    max_length: The longest example, or None.
    cut: Whether a longer one is cut, not dropped.
    key: Everything else on which the examples depend, fit for JSON.
    tokenizer: That of the features that hold tokens, if any.
  """

  def __init__(
    self,
    read: Callable[[files.FileSet], Iterable[records.Record]],
    convert: Callable[[records.Record], Iterable[features_lib.Example]],
    features: cache.Features,
    max_length: int | None,
    cut: bool,
    key: Any,
    tokenizer: Any = None,
  ) -> None:
    self._tokenizer = tokenizer
    self._token_names = [k for k, f in features.items() if f.is_tokens and tokenizer]
    self._read, self._convert, self._features = read, convert, features
    self._limits = {
      name: limit
      for name, f in features.items()
      if f.is_sequence and (limit := f.pad_to or max_length)
    }
    self._cut = cut and bool(self._limits)
    self._key = [key, repr(features), self._limits, self._cut]
    self._opened: dict[files.FileSet, examples.TableExamples] = {}

  def Open(self, part: files.FileSet) -> examples.TableExamples:
    if part not in self._opened:
      self._opened[part] = self._Open(part)
    return self._opened[part]

  def _Open(self, part: files.FileSet) -> examples.TableExamples:
    typed = part.Typed()
    groups = [group for _, group in typed]
    names = [group[0] for group in groups]
    # The names count too: a label may be the name of a folder.
    described = [self._key, repr(part.options), typed, part.Digests()]
    key = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]
    table = cache.OpenTable(key, self._features, lambda c: self._Rows(part, names, c))
    if not len(table):
      cause = table.tally.Describe(blanks=False) or 'it is empty, or the share read is'
      raise errors.DataError(
        f'{",".join(map(part.Path, part.patterns))} gives no examples: {cause}.'
      )
    table.tally.Warn(part)
    return examples.TableExamples(table, groups)

  def _Rows(
    self, part: files.FileSet, names: list[str], counted: tally.Tally
  ) -> Iterator[tuple[features_lib.Example, int, int]]:
    paths = filter(os.path.isfile, map(part.Path, names))
    if sum(map(os.path.getsize, paths)) > _LARGE:
      _log.info('Converting %s. This happens once.', part)
    numbers = {name: i for i, name in enumerate(names)}
    for record in self._read(part):
      counted.records += 1
      counted.where = record.file, record.line
      try:
        for example in self._convert(record):
          if fitted := self._Fitted(example):
            yield fitted, numbers[record.file], record.line
      except errors.ConfigError:
        raise
      except ValueError as e:
        tally.Fault(f'{part.Path(record.file)}:{record.line}: {e}')
      counted.where = ()

  def _Fitted(self, example: features_lib.Example) -> features_lib.Example | None:
    if example.keys() != self._features.keys():
      raise errors.ConfigError(
        f'An example has the features {sorted(example)}, but _Features declares '
        f'{sorted(self._features)}.'
      )
    for name in self._token_names:
      tally.Tokens(example[name], self._tokenizer)
    if all(len(example[name]) <= n for name, n in self._limits.items()):
      return example
    limits = ', '.join(f'{name} {limit}' for name, limit in self._limits.items())
    if not self._cut:
      tally.Drop(f'too long for {limits}')
      return None
    tally.Cut(f'too long for {limits}')
    return example | {k: example[k][:n] for k, n in self._limits.items()}
