"""Examples that are converted once and then memory-mapped.

A table is a folder with a flat file of values for each feature, a file of offsets for
each sequence or string, and `meta.json`, which has their checksums and its own. It
appears whole or not at all, and is made again if it is found damaged.
"""

import contextlib
import hashlib
import itertools
import json
import logging
import math
import os
import pathlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, BinaryIO

import filelock
import numpy as np

from lingo import errors, fs
from lingo.data import features as features_lib
from lingo.data import files, tally

_VERSION = 2
_UNUSABLE = OSError, ValueError, RecursionError
_BUFFERED_EXAMPLES = 4096
_BUFFERED_VALUES = 1 << 22

Features = Mapping[str, features_lib.Feature]
Rows = Iterable[tuple[features_lib.Example, int, int]]  # With file number and line.

_log = logging.getLogger(__name__)


class Table:
  """The examples of one set of files.

  Attributes:
    values: For each feature, its values in all examples, end to end.
    offsets: For each sequence or string, where each example's values start.
    origins: [examples, 2], the number of each one's file and its line.
    tally: What the conversion counted, such as dropped examples.
  """

  def __init__(self, folder: pathlib.Path, features: Features) -> None:
    stored = json.loads((folder / 'meta.json').read_text())
    if not isinstance(stored, dict) or stored != _Sealed(stored.get('meta')):
      raise ValueError('meta.json fails its checksum')
    meta = stored['meta']
    for name, digest in meta['digests'].items():
      if files.Digest(folder / name) != digest:
        raise ValueError(f'{name} fails its checksum')
    self._features = features
    self.tally = tally.Tally.FromJson(meta['tally'])
    self.origins = _Map(folder / 'origins', np.int64, (2,))
    self.values: dict[str, np.ndarray] = {}
    self.offsets: dict[str, np.ndarray] = {}
    for i, (name, f) in enumerate(features.items()):
      dtype = np.uint8 if f.is_string else f.dtype
      self.values[name] = _Map(folder / f'{i}.values', dtype, f.item_shape)
      if f.is_sequence or f.is_string:
        self.offsets[name] = _Map(folder / f'{i}.offsets', np.int64, ())

  def __len__(self) -> int:
    return len(self.origins)

  def __getitem__(self, index: int) -> features_lib.Example:
    example = {}
    for name, values in self.values.items():
      if (offsets := self.offsets.get(name)) is None:
        example[name] = values[index]
      else:
        value = values[offsets[index] : offsets[index + 1]]
        example[name] = value.tobytes() if self._features[name].is_string else value
    return example

  def Lengths(self, indices: np.ndarray) -> np.ndarray:
    lengths = np.ones(len(indices), np.int64)
    for name in features_lib.LengthNames(self._features):
      offsets = self.offsets[name]
      lengths = np.maximum(lengths, offsets[indices + 1] - offsets[indices])
    return lengths


def _Sealed(meta: Any) -> dict[str, Any]:
  return {'meta': meta, 'digest': hashlib.sha256(json.dumps(meta).encode()).hexdigest()}


def OpenTable(
  key: str, features: Features, convert: Callable[[tally.Tally], Rows]
) -> Table:
  """Opens the table called `key`. If need be `convert(tally)` first gives its rows."""
  root = files.CacheDir(f'examples-v{_VERSION}')
  folder = root / key
  with contextlib.suppress(*_UNUSABLE):
    return Table(folder, features)
  lock = filelock.FileLock(root / f'{key}.lock')
  try:
    lock.acquire()
  except OSError as e:
    raise files.CacheError(root, e) from e
  try:
    try:
      return Table(folder, features)  # Another process may have made it meanwhile.
    except _UNUSABLE as e:
      if os.path.exists(folder):
        _log.warning('The cached %s cannot be used (%s). Making it again.', folder, e)
    with contextlib.suppress(OSError):
      fs.RemoveDrafts(root, key)
    with fs.Publishing(folder, lambda _, e: files.CacheError(root, e)) as draft:
      draft.mkdir()
      with tally.Collecting() as counted:
        _Write(draft, features, convert(counted))
      digests = {path.name: files.Digest(path) for path in draft.iterdir()}
      meta = {'digests': digests, 'tally': counted.ToJson()}
      (draft / 'meta.json').write_text(json.dumps(_Sealed(meta)))
  finally:
    lock.release()
  return Table(folder, features)


def _Map(path: pathlib.Path, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
  if not path.stat().st_size:
    return np.zeros((0, *shape), dtype)
  return np.asarray(np.memmap(path, dtype, 'r')).reshape(-1, *shape)


def _Write(folder: pathlib.Path, features: Features, rows: Rows) -> None:
  with contextlib.ExitStack() as stack:

    def Open(name: str) -> BinaryIO:
      return stack.enter_context(open(folder / name, 'wb'))

    origins = Open('origins')
    columns = [
      _ColumnWriter(name, f, Open(f'{i}.values'), Open(f'{i}.offsets'))
      for i, (name, f) in enumerate(features.items())
    ]
    remaining = iter(rows)
    size = 16
    while chunk := list(itertools.islice(remaining, size)):
      origins.write(np.array([row[1:] for row in chunk], np.int64).data)
      written = sum(c.Write([row[0][c.name] for row in chunk]) for c in columns)
      # Few examples at a time if they are large, as audio and images are.
      size = min(_BUFFERED_EXAMPLES, 1 + _BUFFERED_VALUES * len(chunk) // (written + 1))


class _ColumnWriter:
  def __init__(
    self, name: str, feature: features_lib.Feature, values: BinaryIO, offsets: BinaryIO
  ) -> None:
    self.name, self._feature = name, feature
    self._values, self._offsets = values, offsets
    self._end = 0
    offsets.write(np.zeros(1, np.int64).data)

  def Write(self, items: list[Any]) -> int:
    """Appends this feature of several examples, and returns the number of values."""
    f = self._feature
    if f.is_string:
      items = [item.encode() if isinstance(item, str) else item for item in items]
      values = np.frombuffer(b''.join(items), np.uint8)
    elif f.shape == (None,) and isinstance(items[0], list):
      values = np.fromiter(itertools.chain.from_iterable(items), f.dtype)
    else:
      values = np.concatenate([self._Flatten(item) for item in items])
    self._values.write(values.data)
    if f.is_sequence or f.is_string:
      ends = self._end + np.cumsum([len(item) for item in items], dtype=np.int64)
      self._offsets.write(ends.data)
      self._end = int(ends[-1])
    return values.size

  def _Flatten(self, item: Any) -> np.ndarray:
    f = self._feature
    array = np.asarray(item, f.dtype)
    count = len(array) if f.is_sequence else 1
    if array.size != count * math.prod(f.item_shape):
      raise errors.DataError(
        f'The feature {self.name!r} is declared with shape {list(f.shape)}, but an '
        f'example has shape {list(array.shape)}.'
      )
    return array.reshape(-1)
