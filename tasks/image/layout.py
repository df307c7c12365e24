"""Finds the training, dev and test images in a user's folder by their usual names."""

import os
import re
from collections.abc import Sequence

import numpy as np

from lingo import config, data, errors, stores
from lingo.core import arrays
from lingo.data import formats, layouts, patterns, records, splits, tally
from lingo.tasks.image import pixels
from lingo.tasks.image.input import ImageInput

_IMAGES, _LABELS = ('image', 'img'), ('label', 'labels', 'fine_label', 'class')
_BINARY = '.parquet', '.arrow', '.feather', '.tar', '.tgz'


def FindImages(
  datadir: str | None, split: str, class_names: Sequence[str]
) -> config.InstantiableParams | None:
  """Returns an `ImageInput` for 'train', 'dev' or 'test'; None if there is no test set.

  Without a dev set, some training images are held out in its place. Where the folder
  holds nothing known, MNIST's file names are assumed.

  Args:
    datadir: Holds IDX files, one checkpoint or .npz of arrays, a folder per class, or
      tables with the images inside.
    split: Which data set.
    class_names: The names of numbered labels. Folders and tables may name their own.
  """
  sources, folders = _Sources(datadir or '')
  if not sources and (found := _FromTables(datadir, split, class_names)):
    return found[0]
  usual = '{0}-images-idx3-ubyte.gz|{0}-labels-idx1-ubyte.gz'.format
  sources = sources or {
    k: _Source('idx', usual(s)) for k, s in [('train', 'train'), ('test', 't10k')]
  }
  source = sources.get(split)
  if split != 'test' and 'dev' not in sources:
    source = sources['train'].Set(holdout=splits.HOLDOUT, read_holdout=split == 'dev')
  return source and ImageInput.Params().Set(
    file_datasource=source, class_names=folders or list(class_names)
  )


def FindIdxFiles(folder: str) -> dict[str, tuple[str, str]]:
  """Returns the names of each split's images and labels."""
  found = {}
  names = _Names(folder)
  for split, stems in layouts.STEMS.items():
    pattern = rf'(.*[-_])?({"|".join(stems)})[-_]images[-_.]idx3[-_.]ubyte(\.gz)?'
    matches = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
    matches = [name for name in matches if stores.IsFile(os.path.join(folder, name))]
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
  if bundles := [name for name in _Names(folder) if name.endswith(('.index', '.npz'))]:
    _AtMostOne(folder, bundles)
    return _ArraySources(folder, bundles[0].removesuffix('.index')), []
  children = _Folders(folder)
  roots = {
    split: name
    for split, stems in layouts.STEMS.items()
    for name in children
    if name.lower() in stems
  }
  for stems in layouts.STEMS.values() if 'train' in roots else ():
    _AtMostOne(folder, [name for name in children if name.lower() in stems])
  roots = roots if 'train' in roots else {'train': ''}
  if classes := _Folders(folder and os.path.join(folder, roots['train'])):
    globs = {k: os.path.join(root, '*', '**', '*') for k, root in roots.items()}
    inside = stores.Glob(folder, globs['train'])
    if any(map(pixels.HasImageExtension, inside)):
      return {split: _Source('bytes', p) for split, p in globs.items()}, classes
  return {}, []


def _FromTables(
  datadir: str | None, split: str, class_names: Sequence[str]
) -> list[config.InstantiableParams | None]:
  """Returns a list of the input, or an empty one if no table has images to train on."""
  endings = [
    *_BINARY,
    *(e for x in formats.KNOWN.values() if x.users_reader for e in x.endings),
  ]
  train = data.FindSplit(datadir, 'train', endings, any_name=True)
  if not (train and datadir and splits.HasFiles(train, datadir)):
    return []
  record = splits.FirstRecord(train, datadir)
  image, label = (splits.Column(record, usual) for usual in (_IMAGES, _LABELS))
  names = data.FindClassNames(train, datadir, label)
  if not names and isinstance(record.get(label), str):
    part = splits.Files(train.Set(columns=[label]), datadir)
    with tally.Ignoring():
      names = sorted({str(x.value[label]) for x in records.ReadRecords(part)})
  source = data.FindSplit(datadir, split, endings, any_name=True)
  if source and source.holdout_files:  # Such shards are often sorted by class.
    source.holdout_files = 0
  p = ImageInput.Params().Set(class_names=names or list(class_names))
  return [source and p.Set(file_datasource=source.Set(columns=[image, label]))]


def _ArraySources(folder: str, name: str) -> dict[str, config.InstantiableParams]:
  path = os.path.join(folder, name)
  try:
    if name.endswith('.npz'):
      with stores.Local(path) as local:
        keys = list(np.load(local))
    else:
      keys = list(arrays.ListBundle(stores.WithPrefix(path)))
  except Exception:  # The reader says what is wrong with the file.
    keys = []
  columns = {'train': ['x_train', 'y_train']}
  for split, stems in layouts.STEMS.items():
    if stem := next((s for s in stems if f'x_{s}' in keys), None):
      columns[split] = [f'x_{stem}', f'y_{stem}']
  source = _Source('arrays', patterns.Literal(name))
  return {k: source.Copy().Set(columns=c) for k, c in columns.items()}


def _Source(file_type: str, pattern: str) -> config.InstantiableParams:
  return data.SimpleDataSource.Params().Set(file_type=file_type, file_pattern=pattern)


def _Names(folder: str) -> dict[str, bool]:
  found = stores.Children(folder) if folder else {}
  return {name: x for name, x in found.items() if not name.startswith(('.', '__'))}


def _Folders(folder: str) -> list[str]:
  return [name for name, is_folder in _Names(folder).items() if is_folder]


def _AtMostOne(folder: str, names: list[str]) -> None:
  if len(names) > 1:
    raise errors.DataError(
      f'{folder} holds several data sets: {", ".join(names)}. Give each its own folder.'
    )
