"""Finds the train, dev and test files in a user's folder by their usual names."""

import fnmatch
import glob
import os
from collections.abc import Callable, Sequence

from lingo import config
from lingo.data.file_sources import SimpleDataSource

_STEMS = {
  'train': ['train'],
  'dev': ['dev', 'val', 'valid', 'validation'],
  'test': ['test', 'test*'],
}
_HOLDOUT = 0.05

# One ending, or the endings of line-aligned files such as ('.en', '.de').
Ending = str | tuple[str, ...]


def FindSplit(
  datadir: str | None,
  split: str,
  endings: Sequence[Ending],
  source: Callable[[list[str]], config.InstantiableParams] | None = None,
  any_name: bool = False,
) -> config.InstantiableParams | None:
  """Returns a source for 'train', 'dev' or 'test', gzipped or not.

  Without a dev file, some training records are held out in its place. Without a test
  file there is no test set. When `datadir` is None, the first usual name is assumed.

  Args:
    datadir: The folder.
    split: Which data set.
    endings: The kinds of file to look for, in order of preference.
    source: Makes the source from the patterns of the files that were found.
    any_name: Whether the only other file of its kind may be the training file.
  """
  make = source or (lambda found: SimpleDataSource.Params().Set(file_pattern=found[0]))
  has_dev = _Find(datadir, 'dev', endings) is not None
  if split == 'test' or (split == 'dev' and has_dev):
    found = _Find(datadir, split, endings)
    return make(found) if found else None
  # If there is no training file, the reader's error names the one that is expected.
  found = _Find(datadir, 'train', endings)
  if any_name and datadir and not found:
    found = _FindOnly(datadir, endings)
  train = make(found or _Find(None, 'train', endings) or [])
  return train if has_dev else train.Set(holdout=_HOLDOUT, read_holdout=split == 'dev')


def _FindOnly(datadir: str, endings: Sequence[Ending]) -> list[str] | None:
  single = [e for e in endings if isinstance(e, str)]
  kinds = tuple(f'{e}{zipped}' for e in single for zipped in ('', '.gz'))
  taken = [n for split in ('dev', 'test') for n in _Find(datadir, split, endings) or ()]
  names = [
    name
    for name in (os.listdir(datadir) if os.path.isdir(datadir) else ())
    if name.lower().endswith(kinds) and name not in taken and name[0] != '.'
  ]
  return names if len(names) == 1 else None


def _Find(
  datadir: str | None, split: str, endings: Sequence[Ending]
) -> list[str] | None:
  groups = [(e,) if isinstance(e, str) else e for e in endings]
  if datadir is None:
    return [split + ending for ending in groups[0]]
  names = sorted(os.listdir(datadir)) if os.path.isdir(datadir) else []

  def First(stem: str, ending: str) -> str | None:
    patterns = [
      f'{stem}{glob.escape(ending)}{zipped}'.lower() for zipped in ('', '.gz')
    ]
    return next(
      (n for p in patterns for n in names if fnmatch.fnmatch(n.lower(), p)), None
    )

  for stem in _STEMS[split]:
    for group in groups:
      if first := First(stem, group[0]):
        found = first[: first.lower().rindex(group[0].lower())]
        return [First(glob.escape(found), e) or found + e for e in group]
  return None
