"""Makes a source of the train, dev or test files in a user's folder."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from lingo import config, errors, stores
from lingo.data import arrow, columns, files, layouts, patterns, records, tally
from lingo.data.file_sources import SimpleDataSource

HOLDOUT = 0.05
_HOLDOUT_FILES = 4

# One ending, or the endings of line-aligned files such as ('.en', '.de').
Ending = str | tuple[str, ...]

_log = logging.getLogger(__name__)


def FindSplit(
  datadir: str | None,
  split: str,
  endings: Sequence[Ending],
  source: Callable[[list[str]], config.InstantiableParams] | None = None,
  any_name: bool = False,
  encoding: str = 'utf-8',
  others: Sequence[Ending] = (),
) -> config.InstantiableParams | None:
  """Returns a source for 'train', 'dev' or 'test': a file or its shards, compressed or not.

  Without a dev set, some training records are held out in its place. Without a test
  file there is no test set. When `datadir` is None, the first usual name is assumed.

  Args:
    datadir: The folder, or its URL.
    split: Which data set.
    endings: The kinds of file to look for, in order of preference.
    source: Makes the source from the names of the files that were found. Of shards it
      is given the first, and its `file_pattern` is then set to all.
    any_name: Whether the only other file of its kind may be the training file.
    encoding: Of text that has no byte-order mark.
    others: Kinds that serve where there is none of `endings`, such as `TableEndings()`.
  """

  def Make(found: layouts.Found) -> config.InstantiableParams:
    first = found.shards[0]
    if source:
      p = source(first)
    else:
      p = SimpleDataSource.Params().Set(file_pattern=patterns.Literal(first[0]))
    if len(found.shards) > 1:
      p.file_pattern = layout.Pattern(found)
    return p if encoding == 'utf-8' else p.Set(encoding=encoding)

  kinds, rest = (
    [(e,) if isinstance(e, str) else e for e in tier] for tier in (endings, others)
  )
  usual = [split + ending for ending in kinds[0]]
  if datadir is None:
    return Make(layouts.Found([usual]))
  layout = layouts.Layout(
    datadir, [kinds, [x for x in rest if x not in kinds]], any_name
  )
  found = layout.found
  _CheckWhole(datadir, layout)
  _Comment(layout, split)
  if split == 'test' or (split == 'dev' and found['dev']):
    return Make(found[split][0]) if found[split] else None
  # If there is no training file, the reader's error names the one that is expected.
  chosen = next(iter(found['train']), layouts.Found([[f'train{e}' for e in kinds[0]]]))
  train = Make(chosen)
  if found['dev']:
    return train
  unread = [
    name
    for name in layout.Files()
    if '.' in name and layouts.SplitOf(name.split('.')[0]) == 'dev'
    if [name] not in chosen.shards
  ]
  if split == 'dev' and unread:
    _log.warning(
      f'The dev set is held out from the training data, and {", ".join(unread)} is not '
      f'read. A dev set is called {" and ".join(usual)}.'
    )
  if len(chosen.shards) > 1:
    train.holdout_files = _HOLDOUT_FILES
  if (
    others and kinds[0] == ('.txt',) and patterns.Ending(chosen.shards[0][0]) != '.txt'
  ):
    train.holdout_in_runs = True  # As the same records would be in a text file.
  return train.Set(holdout=HOLDOUT, read_holdout=split == 'dev')


def _Comment(layout: layouts.Layout, split: str) -> None:
  """Tells of files that are passed over, and of shards that are missing."""
  whole = list(filter(layout.IsWhole, layout.found[split]))
  whole[1:] = [x for x in whole[1:] if x.shards[0][0] not in whole[0].shards[0]]
  if split != 'test' and len(whole) > 1:
    _log.warning(
      f'The {split} set is {whole[0]}, and {whole[1]} is not read. To read that instead, '
      f'move {whole[0]} away.'
    )
  for found in whole[:1]:
    names = [
      (os.path.dirname(x), re.search(r'\d-of-(\d+)', x)) for x, *_ in found.shards
    ]
    totals = {(folder, int(match[1])) for folder, match in names if match}
    if totals and sum(total for _, total in totals) != len(names):
      _log.warning(
        f'The {split} set has {len(names):,} shards, but their names speak of '
        f'{" and ".join(f"{n:,}" for _, n in sorted(totals))}. Is one missing, or stale?'
      )


def _CheckWhole(datadir: str, layout: layouts.Layout) -> None:
  """Half a dev set must not give way to a holdout."""
  if (found := layout.found['dev']) and not any(map(layout.IsWhole, found)):
    sides = next(x for x in found[0].shards if not all(map(layout.Has, x)))
    here = next(filter(layout.Has, sides))
    missing = next(name for name in sides if not layout.Has(name))
    stem = here.split('.')[0] + '.'
    alike = [
      name for name in layout.Files() if name.startswith(stem) and name not in sides
    ]
    raise errors.DataError(
      f'{datadir} has {here} but no {missing}'
      + (f', only {", ".join(alike)}. Rename its partner' if alike else '. Add it')
      + f', or move {here} away to hold out training data instead.'
    )


def FileKinds(datadir: str | None) -> set[str]:
  """Returns the endings of a folder's files, such as '.txt', whether compressed or not."""
  return set(map(patterns.Ending, stores.Children(datadir) if datadir else ()))


def Present(folder: str, name: str) -> str:
  """Returns the name of a file, with the ending of a compression if only that exists."""
  names = stores.Children(folder or '.')
  return next((x for x in names if patterns.Plain(x) == name), name)


def Files(source: config.InstantiableParams, datadir: str) -> files.FileSet:
  """Returns those of a source from `FindSplit`, with nothing held out."""
  (feed,) = source.Copy().Set(holdout=0.0, read_holdout=False).Instantiate().Feeds()
  return feed.Under(datadir).parts[0]


def HasFiles(source: config.InstantiableParams, datadir: str) -> bool:
  try:
    return bool(Files(source, datadir).Match())
  except errors.DataError:
    return False


def _FirstFile(source: config.InstantiableParams, datadir: str) -> files.FileSet:
  part = Files(source, datadir)
  return dataclasses.replace(part, only=tuple(part.Typed()[:1]))


def FirstRecord(
  source: config.InstantiableParams, datadir: str | None
) -> dict[str, Any]:
  """Returns it if it has columns. Whatever is wrong, the reader will say."""
  with contextlib.suppress(errors.DataError), tally.Ignoring():
    if datadir:
      record = next(records.ReadRecords(_FirstFile(source, datadir)), None)
      return record.value if record and isinstance(record.value, dict) else {}
  return {}


def Column(record: dict[str, Any], usual: Sequence[str]) -> str:
  """Returns the first of these names that a record has, or else the first."""
  return next((x for x in usual if columns.Key(x, columns.Names(record))), usual[0])


def FindClassNames(
  source: config.InstantiableParams, datadir: str | None, column: str
) -> list[str]:
  """Returns the names that the files give to the numbers in a column, if they do."""
  with contextlib.suppress(errors.DataError):
    if datadir and (part := _FirstFile(source, datadir)):
      ((file_type, (name, *_)),) = part.only
      if file_type in ('parquet', 'arrow'):
        return arrow.ClassNames(part.Path(name), file_type, column)
  return []
