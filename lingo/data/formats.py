"""File formats. Each reader yields (line or record number, value)."""

import itertools
import json
import os
import struct
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors
from lingo.data import delimited, files, idx, tally
from lingo.text import lines



def Read(
  file_type: str, paths: Sequence[str], options: files.ReadOptions
) -> Iterator[tuple[int, Any]]:
  """Reads one file, or one group of parallel files."""
  match file_type:
    case 'parallel':
      return _ReadParallel(paths, options.encoding)
    case 'csv' | 'tsv':
      return delimited.Read(paths[0], file_type, options)
    case 'jsonl':
      return _ReadJsonLines(paths[0], options)
    case 'tfrecord':
      return enumerate(_ReadTfRecords(paths[0]), 1)
    case 'arrays':
      return enumerate(_ReadArrays(paths[0], options.columns), 1)
    case 'idx':
      return enumerate(zip(*idx.ReadAligned(paths), strict=True), 1)
    case 'bytes':
      return enumerate([_ReadBytes(paths[0])], 1)
  return enumerate(lines.ReadLines(paths[0], options.encoding), 1)


def _ReadParallel(
  paths: Sequence[str], encoding: str
) -> Iterator[tuple[int, tuple[str, ...]]]:
  """Aligns by line number, or by lines with text if only that makes the files match."""

  def Filled(path: str) -> Iterator[tuple[int, str]]:
    numbered = enumerate(lines.ReadLines(path, encoding), 1)
    return ((number, line) for number, line in numbered if line.strip())

  def Rows() -> Iterator[tuple[str, ...]]:
    readers = (lines.ReadLines(path, encoding) for path in paths)
    return itertools.zip_longest(*readers, fillvalue='')

  filled, last = [0] * len(paths), [0] * len(paths)
  lopsided = first_lopsided = 0
  for number, row in enumerate(Rows(), 1):
    sides = [side for side, line in enumerate(row) if line.strip()]
    for side in sides:
      filled[side] += 1
      last[side] = number
    if 0 < len(sides) < len(row):
      lopsided += 1
      first_lopsided = first_lopsided or number
  same_length, same_filled = len(set(last)) == 1, len(set(filled)) == 1
  if same_filled and not (same_length and lopsided):
    for numbered_row in zip(*map(Filled, paths), strict=True):
      yield numbered_row[0][0], tuple(line for _, line in numbered_row)
  elif same_filled:
    raise errors.DataError(
      f'{paths[0]}:{first_lopsided}: this line is blank in only some of '
      f'{", ".join(paths)}, yet they have as many lines with text, so they could be '
      'aligned in two ways. Remove the blank lines, or the pairs that hold them.'
    )
  elif same_length:
    tally.Skip('blank on one side', f'{paths[0]}:{first_lopsided}', lopsided)
    yield from ((n, r) for n, r in enumerate(Rows(), 1) if all(map(str.strip, r)))
  else:
    sizes = ', '.join(
      f'{path} has {n} lines' for path, n in zip(paths, last, strict=True)
    )
    raise errors.DataError(
      f'Parallel files must have the same length, but {sizes}. Line {min(last) + 1} '
      'is the first with no partner.'
    )


def _ReadJsonLines(path: str, options: files.ReadOptions) -> Iterator[tuple[int, Any]]:
  for number, line in enumerate(lines.ReadLines(path, options.encoding), 1):
    if not line.strip():
      continue
    try:
      value = json.loads(line)
      if '\\ud' in line or '\\uD' in line:  # Half a surrogate pair is not text.
        json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as e:
      cause = f'{e.msg}, column {e.colno}' if isinstance(e, json.JSONDecodeError) else e
      raise errors.DataError(
        f'{path}:{number}: not JSON ({cause}). JSON Lines has one object on each line.'
      ) from e
    if not isinstance(value, dict):
      raise errors.DataError(
        f'{path}:{number}: JSON Lines has one object, in braces, on each line.'
      )
    for column in options.columns:
      if column not in value:
        folded = {delimited.Fold(key): item for key, item in value.items()}
        if delimited.Fold(column) not in folded:
          raise errors.DataError(
            f'{path}:{number}: there is no key {column!r}.'
            + errors.Suggest(column, value)
          )
        value[column] = folded[delimited.Fold(column)]
    yield number, {c: value[c] for c in options.columns} if options.columns else value


def _ReadTfRecords(path: str) -> Iterator[bytes]:
  # TensorFlow checks the checksums, but first allocates whatever a header asks for.
  with lines.OpenBytes(path) as file:
    compression = '' if hasattr(file, 'raw') else 'GZIP'
    for number in itertools.count(1):
      if not (header := file.read(12)):
        break
      (size,) = struct.unpack('<Q', header[:8].ljust(8, b'\0'))
      if size > lines.MAX_RECORD_SIZE:
        raise errors.DataError(
          f'{path}: record {number} claims {size:,} bytes, past the limit of '
          f'{lines.MAX_RECORD_SIZE:,}. The file is damaged or is not a TFRecord file.'
        )
      if len(file.read(size + 4)) < size + 4:
        raise errors.DataError(
          f'{path}: record {number} is cut short. Write or copy the file again.'
        )
  options = tf.io.TFRecordOptions(compression)
  number = 1
  try:
    for record in tf.compat.v1.io.tf_record_iterator(os.path.abspath(path), options):
      yield record
      number += 1
  except tf.errors.DataLossError as e:
    raise errors.DataError(
      f'{path}: record {number} fails its checksum. Write or copy the file again.'
    ) from e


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
