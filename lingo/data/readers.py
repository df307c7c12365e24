"""Registers lingo's own formats, and reads the plainest of them."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors, stores
from lingo.data import (
  arrow,
  conll,
  delimited,
  formats,
  idx,
  json_files,
  parallel,
  tally,
  tfrecord,
  transcripts,
  webdataset,
)
from lingo.text import lines

_Read = Callable[[Sequence[str], formats.ReadOptions], Iterable[Any]]


def _Noted(name: str, read: _Read, is_numbered: bool = False) -> Any:
  """For a format that has nothing to tell but its name."""

  def Read(paths: Sequence[str], options: formats.ReadOptions) -> Iterable[Any]:
    tally.Note(name)
    first = options.piece.first if options.piece else 1
    values = read(paths, options)
    return values if is_numbered else enumerate(values, first)

  return Read


def _ReadArrays(path: str, columns: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
  try:
    if path.endswith('.npz'):
      with stores.Local(path) as local:
        archive = np.load(local, allow_pickle=False)
      names, get = list(archive), archive.get
    else:
      checkpoint = tf.train.load_checkpoint(os.path.abspath(stores.WithPrefix(path)))
      names, get = sorted(checkpoint.get_variable_to_shape_map()), checkpoint.get_tensor
    arrays = {c: np.atleast_1d(get(c)) for c in columns or names if c in names}
  except (
    tf.errors.OpError,
    zlib.error,
    OSError,
    zipfile.BadZipFile,
    EOFError,
    IndexError,
    RuntimeError,
    ValueError,
  ) as e:
    raise errors.DataError(f'{path}: its arrays cannot be read ({e}).') from e
  for column in columns:
    if column not in names:
      raise errors.DataError(
        f'{path}: there is no array {column!r}.{errors.Suggest(column, names)}'
      )
  sizes = {name: len(array) for name, array in arrays.items()}
  if len(set(sizes.values())) > 1:
    raise errors.DataError(
      f'{path}: the arrays differ in length ({sizes}). Name in `columns` those that '
      'belong together.'
    )
  for row in zip(*arrays.values(), strict=True):
    yield dict(zip(arrays, row, strict=True))


def _ReadBytes(path: str) -> bytes:
  with lines.OpenBytes(path) as file:
    content = file.read(lines.MAX_RECORD_SIZE + 1)
  if len(content) > lines.MAX_RECORD_SIZE:
    raise errors.DataError(
      f'{path} is larger than the limit of {lines.MAX_RECORD_SIZE:,} bytes a record.'
    )
  return content


formats.KNOWN |= {
  'text': formats.Format(
    _Noted('text', lambda paths, o: lines.Read(paths[0], o.encoding, o.piece)),
    ('.txt',),
    split=lambda path, o: lines.Split(path, o.encoding),
  ),
  'parallel': formats.Format(_Noted('parallel', parallel.Read, is_numbered=True)),
  'jsonl': formats.Format(
    json_files.Read, ('.jsonl', '.ndjson', '.json'), True, json_files.Split
  ),
  'parquet': formats.Format(arrow.ReadParquet, ('.parquet',), True, arrow.SplitParquet),
  'arrow': formats.Format(arrow.ReadArrow, ('.arrow', '.feather'), True),
  'csv': formats.Format(lambda x, o: delimited.Read(x[0], 'csv', o), ('.csv',), True),
  'tsv': formats.Format(lambda x, o: delimited.Read(x[0], 'tsv', o), ('.tsv',), True),
  'webdataset': formats.Format(webdataset.Read, ('.tar', '.tgz'), True),
  'conll': formats.Format(_Noted('conll', lambda x, o: conll.Read(x[0], o), True)),
  'tfrecord': formats.Format(
    _Noted('tfrecord', lambda paths, _: tfrecord.Read(paths[0])),
    ('.tfrecord', '.tfrecords'),
  ),
  'arrays': formats.Format(
    _Noted('arrays', lambda paths, o: _ReadArrays(paths[0], o.columns)), ('.npz',)
  ),
  'idx': formats.Format(
    _Noted('idx', lambda paths, _: zip(*idx.ReadAligned(paths), strict=True))
  ),
  'bytes': formats.Format(_Noted('bytes', lambda paths, _: [_ReadBytes(paths[0])])),
  **transcripts.FORMATS,
}
