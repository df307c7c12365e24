"""Finds the train, dev and test files in a user's folder by their usual names."""

import fnmatch
import glob
import logging
import os
from collections.abc import Callable, Iterator, Sequence

from lingo import config, errors
from lingo.data import files, patterns
from lingo.data.file_sources import SimpleDataSource

_STEMS = {
  'train': ['train'],
  'dev': ['dev', 'val', 'valid', 'validation'],
  'test': ['test', 'test*'],
}
_HOLDOUT = 0.05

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
) -> config.InstantiableParams | None:
  """Returns a source for 'train', 'dev' or 'test', gzipped or not.

  Without a dev file, some training records are held out in its place. Without a test
  file there is no test set. When `datadir` is None, the first usual name is assumed.

  Args:
    datadir: The folder.
    split: Which data set.
    endings: The kinds of file to look for, in order of preference.
    source: Makes the source from the names of the files that were found.
    any_name: Whether the only other file of its kind may be the training file.
    encoding: Of text that has no byte-order mark.
  """

  def Make(found: list[str]) -> config.InstantiableParams:
    if source:
      p = source(found)
    else:
      p = SimpleDataSource.Params().Set(file_pattern=patterns.Literal(found[0]))
    return p if encoding == 'utf-8' else p.Set(encoding=encoding)

  groups = [(e,) if isinstance(e, str) else e for e in endings]
  usual = [split + ending for ending in groups[0]]
  if datadir is None:
    return Make(usual)
  names = files.ListFolder(datadir)
  found = {s: _Candidates(names, s, groups) for s in _STEMS}
  _CheckWhole(datadir, names, found['dev'])
  if split != 'test' and len(rivals := _Whole(names, found[split])) > 1:
    chosen, other = (' and '.join(group) for group in rivals[:2])
    _log.warning(
      f'The {split} set is {chosen}, and {other} is not read. To read that instead, '
      f'move {chosen} away.'
    )
  if split == 'test' or (split == 'dev' and found['dev']):
    return Make(found[split][0]) if found[split] else None
  if any_name and not found['train']:
    taken = {name for s in ('dev', 'test') for group in found[s][:1] for name in group}
    found['train'] = _Only([name for name in names if name not in taken], groups)
  # If there is no training file, the reader's error names the one that is expected.
  train = Make(
    found['train'][0] if found['train'] else [f'train{e}' for e in groups[0]]
  )
  if found['dev']:
    return train
  unread = [n for n in names if '.' in n and n.lower().split('.')[0] in _STEMS['dev']]
  if split == 'dev' and unread:
    _log.warning(
      f'The dev set is held out from the training data, and {", ".join(unread)} is not '
      f'read. A dev set is called {" and ".join(usual)}.'
    )
  return train.Set(holdout=_HOLDOUT, read_holdout=split == 'dev')


def FileKinds(datadir: str | None) -> set[str]:
  """Returns the endings of a folder's files, such as '.txt', whether gzipped or not."""
  names = files.ListFolder(datadir) if datadir else []
  return set(map(patterns.Ending, names))


def Present(folder: str, name: str) -> str:
  """Returns the name of a file, with `.gz` if only that exists."""
  plain, zipped = (os.path.exists(os.path.join(folder, name + x)) for x in ('', '.gz'))
  return name + '.gz' * (zipped and not plain)


def _Whole(names: list[str], found: list[list[str]]) -> list[list[str]]:
  return [group for group in found if set(group) <= set(names)]


def _CheckWhole(datadir: str, names: list[str], found: list[list[str]]) -> None:
  """Half a dev set must not give way to a holdout."""
  if found and not _Whole(names, found):
    here = next(name for name in found[0] if name in names)
    missing = next(name for name in found[0] if name not in names)
    stem = here.split('.')[0] + '.'
    alike = [name for name in names if name.startswith(stem) and name not in found[0]]
    raise errors.DataError(
      f'{datadir} has {here} but no {missing}'
      + (f', only {", ".join(alike)}. Rename its partner' if alike else '. Add it')
      + f', or move {here} away to hold out training data instead.'
    )


def _Only(names: list[str], groups: list[tuple[str, ...]]) -> list[list[str]]:
  kinds = tuple(g[0] + zipped for g in groups if len(g) == 1 for zipped in ('', '.gz'))
  hidden = '.', '~$'  # An open spreadsheet has a lock file beside it.
  found = [n for n in names if n.lower().endswith(kinds) and not n.startswith(hidden)]
  return [found] if len(found) == 1 else []


def _Candidates(
  names: list[str], split: str, groups: list[tuple[str, ...]]
) -> list[list[str]]:
  """Returns the sets of files for a split, the best first. One may lack a side."""

  def Matches(stem: str, ending: str) -> Iterator[str]:
    for zipped in '', '.gz':
      pattern = f'{stem}{glob.escape(ending)}{zipped}'.lower()
      yield from (name for name in names if fnmatch.fnmatch(name.lower(), pattern))

  found: list[list[str]] = []
  for stem in _STEMS[split]:
    for group in groups:
      for ending in group if split == 'dev' else group[:1]:
        for name in Matches(stem, ending):
          base = name[: name.lower().rindex(ending.lower())]
          sides = [next(Matches(glob.escape(base), e), base + e) for e in group]
          found += [sides] * (sides not in found)
  return sorted(
    found, key=lambda sides: split == 'dev' and not set(sides) <= set(names)
  )
