"""Finds the training, dev and test images in a user's folder by their usual names."""

import glob
import os
import re
from collections.abc import Sequence

import numpy as np

from lingo import config, data, errors
from lingo.core import arrays
from lingo.data import files, patterns
from lingo.tasks.image.input import ImageInput

_STEMS = {
  'train': ('train', 'training'),
  'dev': ('dev', 'val', 'valid', 'validation'),
  'test': ('test', 't10k', 'testing'),
}
_HOLDOUT = 0.05


def FindImages(
  datadir: str | None, split: str, class_names: Sequence[str]
) -> config.InstantiableParams | None:
  """Returns an `ImageInput` for 'train', 'dev' or 'test'; None if there is no test set.

  Without a dev set, some training images are held out in its place. Where the folder
  holds nothing known, MNIST's file names are assumed.

  Args:
    datadir: Holds IDX files, one checkpoint or .npz of arrays, or a folder per class.
    split: Which data set.
    class_names: The names of numbered labels. Folders name their own classes.
  """
  sources, folders = _Sources(datadir or '')
  source = sources.get(split)
  if split != 'test' and 'dev' not in sources:
    source = sources['train'].Set(holdout=_HOLDOUT, read_holdout=split == 'dev')
  return source and ImageInput.Params().Set(
    file_datasource=source, class_names=folders or list(class_names)
  )


def FindIdxFiles(folder: str) -> dict[str, tuple[str, str]]:
  """Returns the names of each split's images and labels."""
  found = {}
  names = _Names(folder)
  for split, stems in _STEMS.items():
    pattern = rf'(.*[-_])?({"|".join(stems)})[-_]images[-_.]idx3[-_.]ubyte(\.gz)?'
    matches = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
    matches = [name for name in matches if os.path.isfile(os.path.join(folder, name))]
    _AtMostOne(folder, sorted({name.removesuffix('.gz') for name in matches}))
    if matches:
      labels = re.sub('(?i)images(.)idx3', r'labels\1idx1', matches[0])
      plain = labels.removesuffix('.gz')
      present = (
        n for n in names if n.lower() in (plain.lower(), f'{plain}.gz'.lower())
      )
      found[split] = matches[0], next(present, labels)
  return found


def _Sources(folder: str) -> tuple[dict[str, config.InstantiableParams], list[str]]:
  """Returns a source by split, and the classes if folders name them."""
  if 'train' in (pairs := FindIdxFiles(folder)):
    joined = {k: '|'.join(map(patterns.Literal, pair)) for k, pair in pairs.items()}
    return {split: _Source('idx', pattern) for split, pattern in joined.items()}, []
  if stores := [name for name in _Names(folder) if name.endswith(('.index', '.npz'))]:
    _AtMostOne(folder, stores)
    return _ArraySources(folder, stores[0].removesuffix('.index')), []
  children = _Folders(folder)
  roots = {
    split: name
    for split, stems in _STEMS.items()
    for name in children
    if name.lower() in stems
  }
  for stems in _STEMS.values() if 'train' in roots else ():
    _AtMostOne(folder, [name for name in children if name.lower() in stems])
  roots = roots if 'train' in roots else {'train': ''}
  if classes := _Folders(folder and os.path.join(folder, roots['train'])):
    globs = {k: os.path.join(root, '*', '**', '*') for k, root in roots.items()}
    if any(glob.iglob(globs['train'], root_dir=folder, recursive=True)):
      return {split: _Source('bytes', p) for split, p in globs.items()}, classes
  usual = '{0}-images-idx3-ubyte.gz|{0}-labels-idx1-ubyte.gz'.format
  return {
    k: _Source('idx', usual(s)) for k, s in [('train', 'train'), ('test', 't10k')]
  }, []


def _ArraySources(folder: str, name: str) -> dict[str, config.InstantiableParams]:
  path = os.path.join(folder, name)
  try:
    keys = list(np.load(path) if name.endswith('.npz') else arrays.ListBundle(path))
  except Exception:  # The reader says what is wrong with the file.
    keys = []
  columns = {'train': ['x_train', 'y_train']}
  for split, stems in _STEMS.items():
    if stem := next((s for s in stems if f'x_{s}' in keys), None):
      columns[split] = [f'x_{stem}', f'y_{stem}']
  source = _Source('arrays', patterns.Literal(name))
  return {k: source.Copy().Set(columns=c) for k, c in columns.items()}


def _Source(file_type: str, pattern: str) -> config.InstantiableParams:
  return data.SimpleDataSource.Params().Set(file_type=file_type, file_pattern=pattern)


def _Names(folder: str) -> list[str]:
  names = files.ListFolder(folder) if folder else []
  return sorted(name for name in names if not name.startswith(('.', '__')))


def _Folders(folder: str) -> list[str]:
  return [name for name in _Names(folder) if os.path.isdir(os.path.join(folder, name))]


def _AtMostOne(folder: str, names: list[str]) -> None:
  if len(names) > 1:
    raise errors.DataError(
      f'{folder} holds several data sets: {", ".join(names)}. Give each its own folder.'
    )
