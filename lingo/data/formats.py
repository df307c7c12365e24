"""File formats. Each reader yields (line or record number, value)."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors
from lingo.data import conll, delimited, files, idx, parallel, tally, tfrecord
from lingo.text import lines


def Read(
  file_type: str, paths: Sequence[str], options: files.ReadOptions
) -> Iterator[tuple[int, Any]]:
  """Reads one file, or one group of parallel files."""
  if file_type not in ('csv', 'tsv', 'jsonl'):  # Those name their columns too.
    tally.Note(file_type)
  match file_type:
    case 'parallel':
      return parallel.Read(paths, options)
    case 'csv' | 'tsv':
      return delimited.Read(paths[0], file_type, options)
    case 'jsonl':
      return _ReadJsonLines(paths[0], options)
    case 'conll':
      return conll.Read(paths[0], options)
    case 'tfrecord':
      return enumerate(tfrecord.Read(paths[0]), 1)
    case 'arrays':
      return enumerate(_ReadArrays(paths[0], options.columns), 1)
    case 'idx':
      return enumerate(zip(*idx.ReadAligned(paths), strict=True), 1)
    case 'bytes':
      return enumerate([_ReadBytes(paths[0])], 1)
  return enumerate(lines.ReadLines(paths[0], options.encoding), 1)


def _ReadJsonLines(path: str, options: files.ReadOptions) -> Iterator[tuple[int, Any]]:
  tally.Note(f'jsonl with keys {", ".join(options.columns) or "of any name"}')
  is_first = True
  for number, line in enumerate(lines.ReadLines(path, options.encoding), 1):
    if not line.strip():
      tally.SkipBlank()
      continue
    try:
      value = _ParseObject(line, options.columns)
    except ValueError as e:
      tally.Fault(f'{path}:{number}: {e}')
      if is_first:  # The file is of another kind, and every line would say so.
        return
    else:
      yield number, value
    is_first = False


def _ParseObject(line: str, columns: Sequence[str]) -> dict[str, Any]:
  try:
    value = json.loads(line)
    if '\\ud' in line or '\\uD' in line:  # Half a surrogate pair is not text.
      json.dumps(value, ensure_ascii=False).encode()
  except (ValueError, RecursionError) as e:
    cause = f'{e.msg}, column {e.colno}' if isinstance(e, json.JSONDecodeError) else e
    raise ValueError(
      f'not JSON ({cause}). JSON Lines has one object on each line.'
    ) from e
  if not isinstance(value, dict):
    raise ValueError('JSON Lines has one object, in braces, on each line.')
  for column in (column for column in columns if column not in value):
    alike = [key for key in value if delimited.Fold(key) == delimited.Fold(column)]
    if len(alike) != 1:
      raise ValueError(f'there is no key {column!r}.{errors.Suggest(column, value)}')
    value[column] = value[alike[0]]
  return {column: value[column] for column in columns} if columns else value


def _ReadArrays(path: str, columns: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
  try:
    if path.endswith('.npz'):
      archive = np.load(path, allow_pickle=False)
      names, get = list(archive), archive.get
    else:
      checkpoint = tf.train.load_checkpoint(os.path.abspath(path))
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
