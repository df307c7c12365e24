"""Sources that name files."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from lingo import config, errors, stores
from lingo.config import params as params_lib
from lingo.data import base_source, files, formats
from lingo.data import patterns as patterns_lib
from lingo.data.base_source import Feed, Turns


class _FileSource(base_source.DataSource):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'file_type',
      '',
      f'One of {", ".join(formats.KNOWN)}. If empty, each extension decides.',
    )
    p.Define('encoding', 'utf-8', 'Of text that has no byte-order mark.')
    p.Define('columns', None, "Columns, keys or arrays to read. Default: the input's.")
    p.Define(
      'has_header',
      True,
      'Whether a table names its columns. If False, `columns` names them in order, '
      "or picks some by number, as in ['#2', '#1']. "
      'None means that it does if a row holds those names.',
    )
    p.Define(
      'span',
      (0.0, 1.0),
      'Reads only this contiguous share of the characters of text, or of other records.',
    )
    p.Define('holdout', 0.0, 'Leaves out this share of the records, 5,000 at most.')
    p.Define('read_holdout', False, 'Reads what `holdout` leaves out, and no more.')
    p.Define(
      'holdout_in_runs',
      None,
      'Whether `holdout` takes runs of neighbours, not single records. None means that '
      'it does in plain text.',
    )
    params_lib.Formerly(p, 'holdout_in_runs', True)
    p.Define(
      'holdout_files',
      0,
      'If set, `holdout` takes its share from each of so many first files, and no other '
      'file is read for it.',
    )
    p.Define(
      'readers',
      formats.UsersReaders(),
      'The functions of your own formats, so that opening a run registers them again.',
    )
    params_lib.Formerly(p, 'readers', [])
    p.Define(
      'legacy_reading',
      False,
      "For runs that began so: all files have the first pattern's type, `.json` is "
      'text, parallel files pair in sorted order, and rows above a header are skipped.',
    )
    params_lib.Formerly(p, 'legacy_reading', True)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if not (len(p.span) == 2 and 0 <= p.span[0] < p.span[1] <= 1):
      raise self._Error(f'`span` is a start and a larger end from 0 to 1, not {p.span}')
    if not 0 <= p.holdout < 1 or (p.read_holdout and not p.holdout):
      raise self._Error(f'`holdout` is a share between 0 and 1, not {p.holdout}')
    if p.holdout_files < 0:
      raise self._Error(f'`holdout_files` cannot be {p.holdout_files}')
    if p.holdout and tuple(p.span) != (0, 1):
      raise self._Error('set `span` or `holdout`, not both')

  def _Error(self, message: str) -> errors.ConfigError:
    return errors.ConfigError(f'{type(self).__name__}: {message}.')

  def _Split(self, field: str, value: Any) -> list[Any]:
    """Returns the entries of a list, or of a comma list."""
    if isinstance(value, str | os.PathLike):
      entries = map(str.strip, patterns_lib.Split(os.fspath(value), ','))
      value = list(filter(None, entries))
    if not value or not isinstance(value, list | tuple):
      raise self._Error(f'`{field}` must name at least one file, but is {value!r}')
    return list(value)

  def _Part(self, field: str, value: Any) -> files.FileSet:
    p = self.params
    if isinstance(value, list | tuple) and all(
      isinstance(entry, str | os.PathLike) for entry in value
    ):
      value = ','.join(map(os.fspath, value))
    entries = self._Split(field, value)
    if not all(isinstance(entry, str) for entry in entries):
      raise self._Error(f'`{field}` must hold strings, but has {value!r}')
    types, patterns = zip(*map(patterns_lib.SplitType, entries), strict=True)
    named = sorted(set(filter(None, [p.file_type, *types])))
    if len(named) > 1:
      raise self._Error(f'{value!r} is given the types {" and ".join(named)}')
    columns = p.columns.split(',') if isinstance(p.columns, str) else p.columns
    options = files.ReadOptions(
      file_type=named[0] if named else '',
      encoding=p.encoding,
      columns=tuple(columns or ()),
      has_header=p.has_header,
      span=(float(p.span[0]), float(p.span[1])),
      holdout=p.holdout,
      read_holdout=p.read_holdout,
      holdout_in_runs=p.holdout_in_runs,
      holdout_files=p.holdout_files,
      legacy_reading=p.legacy_reading,
    )
    return files.FileSet(patterns, options)

  def _Parts(self, field: str) -> tuple[files.FileSet, ...]:
    entries = self._Split(field, self.params.Get(field))
    parts = [self._Part(field, entry) for entry in entries]
    # In 'tfrecord:a,b' the type is that of both.
    first = parts[0].options
    return tuple(
      part if part.options.file_type else dataclasses.replace(part, options=first)
      for part in parts
    )


class SimpleDataSource(_FileSource):
  """Files that are shuffled together or, with `weights`, mixed pattern by pattern."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('file_pattern', '', 'A glob, a comma list of globs, or a list.')
    p.Define('weights', None, "If set, each pattern's share of the examples.")
    return p

  def Feeds(self, turns: Turns = int) -> list[Feed]:
    p = self.params
    if p.weights is None:
      return [
        Feed(self, turns, (self._Part('file_pattern', p.file_pattern),), filters=('',))
      ]
    parts = self._Parts('file_pattern')
    weights = base_source.CheckWeights(self, p.weights, len(parts))
    return [Feed(self, turns, parts, weights, filters=('',) * len(parts))]


class ChainingDataSource(_FileSource):
  """Reads each pattern to its end, then the next, and then starts again."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('file_patterns', [], 'In the order of reading.')
    return p

  def Feeds(self, turns: Turns = int) -> list[Feed]:
    parts = self._Parts('file_patterns')
    return [Feed(self, turns, parts, filters=('',) * len(parts))]


class WithinBatchMixingDataSource(_FileSource):
  """Mixes the examples of several patterns in each batch, marked by `source_id`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('file_patterns', [], 'One for each source.')
    p.Define('weights', [], "Each pattern's share of the examples.")
    return p

  def Feeds(self, turns: Turns = int) -> list[Feed]:
    parts = self._Parts('file_patterns')
    weights = base_source.CheckWeights(self, self.params.weights, len(parts))
    return [Feed(self, turns, parts, weights, filters=('',) * len(parts))]


class PrefixedDataSource(SimpleDataSource):
  """A `SimpleDataSource` whose patterns are in one folder."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('file_pattern_prefix', '', 'The folder that goes before each pattern.')
    return p

  def Feeds(self, turns: Turns = int) -> list[Feed]:
    return _Prefixed(super().Feeds(turns), self.params.file_pattern_prefix)


class PrefixedDataSourceWrapper(base_source.DataSource):
  """Puts a folder before each pattern of any source."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('base_datasource', None, 'The Params of a source.')
    p.Define('file_pattern_prefix', '', 'The folder that goes before each pattern.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._CreateSub('base_datasource', [self.params.base_datasource])

  def Feeds(self, turns: Turns = int) -> list[Feed]:
    return _Prefixed(self.sub[0].Feeds(turns), self.params.file_pattern_prefix)


def _Prefixed(feeds: Sequence[Feed], prefix: str | None) -> list[Feed]:
  def Prefix(part: files.FileSet) -> files.FileSet:
    patterns = tuple(
      '|'.join(stores.Join(prefix or '', side) for side in patterns_lib.Split(p, '|'))
      for p in part.patterns
    )
    return part if part.root else dataclasses.replace(part, patterns=patterns)

  return [dataclasses.replace(f, parts=tuple(map(Prefix, f.parts))) for f in feeds]
