"""Examples that are converted once and then memory-mapped.

A shard is one file: an array of values for each feature, one of offsets for each
sequence or string, JSON that describes them, its length, and a checksum of all that.
"""

import bisect
import contextlib
import functools
import hashlib
import itertools
import json
import math
import mmap
import os
import pathlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from lingo import errors
from lingo.data import features as features_lib
from lingo.data import files, tally

FOLDER = 'examples-v3'
_LENGTH, _CHECKSUM = 8, 64  # Bytes at the end of a shard.
_ALIGNMENT = 64
_MOST_MAPPED = 128  # Each takes a file descriptor.
_SPOOLED_BYTES = 16 << 20
_FIRST_EXAMPLES = 16
_BUFFERED_EXAMPLES = 512
_BUFFERED_VALUES = 1 << 20

Features = Mapping[str, features_lib.Feature]
Rows = Iterable[tuple[features_lib.Example, int, int]]  # With file number and line.


class _Arrays(NamedTuple):
  """A table's examples, as flat arrays.

  Attributes:
    origins: [examples, 2], the number of each one's file and its line.
    values: For each feature, its values in all examples, end to end.
    offsets: For each sequence or string, where each example's values start.
  """

  origins: np.ndarray
  values: dict[str, np.ndarray]
  offsets: dict[str, np.ndarray]


class Shard:
  """Opening one raises ValueError if it is damaged.

  Attributes:
    notes: What `Writer.Finish` was given.
    sizes: The length of each feature's values.
  """

  def __init__(
    self, path: pathlib.Path, features: Features, verify: bool = True
  ) -> None:
    self.path, self.features = path, features
    with path.open('rb') as file:
      end = file.seek(max(0, file.seek(0, os.SEEK_END) - _LENGTH - _CHECKSUM))
      length, checksum = int.from_bytes(file.read(_LENGTH)), file.read()
      if length > end or (
        verify and files.Digest(path, _CHECKSUM).encode() != checksum
      ):
        raise ValueError('it fails its checksum')
      file.seek(end - length)
      meta = json.loads(file.read(length))
    self.notes, self._extents = meta['notes'], meta['extents']
    self.rows, self.sizes = (
      meta['rows'],
      dict(zip(features, meta['sizes'], strict=True)),
    )

  @property
  def number_bytes(self) -> int:
    """The size of its values other than strings, which may spell a file's name."""
    return sum(
      self.sizes[name] * math.prod(f.item_shape) * np.dtype(f.dtype).itemsize
      for name, f in self.features.items()
      if not f.is_string
    )


@functools.lru_cache(_MOST_MAPPED)
def _Mapped(shard: Shard) -> _Arrays:
  try:
    with shard.path.open('rb') as file:
      content = np.frombuffer(
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), np.uint8
      )
  except OSError as e:
    raise errors.DataError(
      f'The cached {shard.path} cannot be read ({e.strerror}). Run the command again.'
    ) from e
  parts = (content[start:stop] for start, stop in shard._extents)
  arrays = _Arrays(next(parts).view(np.int64).reshape(-1, 2), {}, {})
  for name, f in shard.features.items():
    values, offsets = next(parts), next(parts)
    values = values.view(np.uint8 if f.is_string else f.dtype)
    arrays.values[name] = values.reshape(shard.sizes[name], *f.item_shape)
    if f.is_sequence or f.is_string:
      arrays.offsets[name] = offsets.view(np.int64)
  return arrays


class Table:
  """Shards, end to end.

  Args:
    shards: Each with the number, in the table, of what it calls its first file.

  Attributes:
    tally: What the conversion counted, such as dropped examples.
  """

  def __init__(self, shards: Sequence[tuple[Shard, int]], features: Features) -> None:
    self.tally = tally.Tally()
    for shard, _ in shards:
      self.tally.Add(tally.Tally.FromJson(shard.notes['tally']))
    self._shards = [shard for shard, _ in shards if shard.rows]
    self._first_files = [first for shard, first in shards if shard.rows]
    self._features = features
    self._starts = [0, *itertools.accumulate(x.rows for x in self._shards)]
    self._value_starts = {
      name: [0, *itertools.accumulate(x.sizes[name] for x in self._shards)]
      for name in features
    }
    for shard in self._shards[:_MOST_MAPPED]:  # They then outlast a deleted cache.
      _Mapped(shard)

  def __len__(self) -> int:
    return self._starts[-1]

  def __getitem__(self, index: int) -> features_lib.Example:
    i = bisect.bisect(self._starts, index) - 1
    arrays, row = _Mapped(self._shards[i]), index - self._starts[i]
    example = {}
    for name, values in arrays.values.items():
      if (offsets := arrays.offsets.get(name)) is None:
        example[name] = values[row]
      else:
        value = values[offsets[row] : offsets[row + 1]]
        example[name] = value.tobytes() if self._features[name].is_string else value
    return example

  def Origin(self, index: int) -> tuple[int, int]:
    """Returns the number of an example's file, and its line."""
    i = bisect.bisect(self._starts, index) - 1
    file, line = _Mapped(self._shards[i]).origins[index - self._starts[i]].tolist()
    return self._first_files[i] + file, line

  def _ByShard(
    self, starts: list[int], places: np.ndarray
  ) -> Iterator[tuple[int, _Arrays, Any, np.ndarray]]:
    """Yields each shard that has some of `places`, which those are, and where in it."""
    if len(self._shards) == 1:
      yield 0, _Mapped(self._shards[0]), slice(None), places
      return
    owners = np.searchsorted(starts, places, 'right') - 1
    ranked = np.argsort(owners, kind='stable')
    for chosen in np.split(ranked, np.flatnonzero(np.diff(owners[ranked])) + 1):
      for i in owners[chosen[:1]].tolist():
        yield i, _Mapped(self._shards[i]), chosen, places[chosen] - starts[i]

  def Lengths(self, indices: np.ndarray) -> np.ndarray:
    lengths = np.ones(len(indices), np.int64)
    for _, arrays, chosen, rows in self._ByShard(self._starts, indices):
      for name in features_lib.LengthNames(self._features):
        offsets = arrays.offsets[name]
        lengths[chosen] = np.maximum(lengths[chosen], offsets[rows + 1] - offsets[rows])
    return lengths

  # One feature's values in all examples, end to end.

  def Size(self, name: str) -> int:
    return self._value_starts[name][-1]

  def Take(self, name: str, places: np.ndarray) -> np.ndarray:
    f = self._features[name]
    values = np.empty((len(places), *f.item_shape), f.dtype)
    for _, arrays, chosen, inner in self._ByShard(self._value_starts[name], places):
      values[chosen] = arrays.values[name][inner]
    return values

  def Slice(self, name: str, start: int, stop: int) -> np.ndarray:
    """A place outside the values goes round to their other end."""
    starts = self._value_starts[name]
    i = bisect.bisect(starts, start) - 1
    if 0 <= start < stop <= starts[min(i + 1, len(starts) - 1)]:
      return _Mapped(self._shards[i]).values[name][start - starts[i] : stop - starts[i]]
    return self.Take(name, np.arange(start, stop) % starts[-1])

  def RowsAt(self, name: str, places: np.ndarray) -> np.ndarray:
    """Returns the example that each of these values belongs to."""
    rows = np.empty(len(places), np.int64)
    for i, arrays, chosen, inner in self._ByShard(self._value_starts[name], places):
      found = np.searchsorted(arrays.offsets[name], inner, 'right') - 1
      rows[chosen] = self._starts[i] + found
    return rows


class Writer(contextlib.ExitStack):
  """Gathers examples, in `folder` once they are many, and then writes a shard.

  Attributes:
    sample: A digest of the first examples, by which two converters can be compared.
  """

  def __init__(self, folder: pathlib.Path, features: Features) -> None:
    super().__init__()
    self._files = [
      self.enter_context(tempfile.SpooledTemporaryFile(_SPOOLED_BYTES, dir=str(folder)))  # noqa: SIM115
      for _ in range(1 + 2 * len(features))
    ]
    self._columns = [
      _ColumnWriter(name, f, *self._files[1 + 2 * i : 3 + 2 * i])
      for i, (name, f) in enumerate(features.items())
    ]
    self._rows, self.sample = 0, ''

  def Add(self, rows: Rows) -> Iterator[None]:
    """Takes the rows a few at a time, and yields in between."""
    remaining, size = iter(rows), _FIRST_EXAMPLES
    while chunk := list(itertools.islice(remaining, size)):
      examples, numbers, lines = zip(*chunk, strict=True)
      self._files[0].write(np.array([numbers, lines], np.int64).T.tobytes())
      written = sum(c.Write([x[c.name] for x in examples]) for c in self._columns)
      self._rows += len(chunk)
      self.sample = self.sample or hashlib.sha256(b''.join(self._Blocks())).hexdigest()
      # Few examples at a time if they are large, as audio and images are.
      size = min(_BUFFERED_EXAMPLES, 1 + _BUFFERED_VALUES * len(chunk) // (written + 1))
      yield

  def _Blocks(self) -> Iterator[bytes]:
    for file in self._files:
      size, _ = file.tell(), file.seek(0)
      yield from iter(functools.partial(file.read, 1 << 20), b'')
      yield bytes(-size % _ALIGNMENT)

  def Finish(self, path: pathlib.Path, notes: dict[str, Any]) -> None:
    extents, start = [], 0
    for size in (file.tell() for file in self._files):
      extents.append([start, start + size])
      start += size + -size % _ALIGNMENT
    sizes = [column.size for column in self._columns]
    meta = {'rows': self._rows, 'sizes': sizes, 'extents': extents, 'notes': notes}
    described, summed = json.dumps(meta).encode(), hashlib.sha256()
    ending = described, len(described).to_bytes(_LENGTH)
    with path.open('wb') as file:
      for block in itertools.chain(self._Blocks(), ending):
        summed.update(block)
        file.write(block)
      file.write(summed.hexdigest().encode())


class _ColumnWriter:
  def __init__(
    self,
    name: str,
    feature: features_lib.Feature,
    values: IO[bytes],
    offsets: IO[bytes],
  ) -> None:
    self.name, self._feature = name, feature
    self._values, self._offsets = values, offsets
    self.size = 0
    offsets.write(np.zeros(1, np.int64).tobytes())

  def Write(self, items: list[Any]) -> int:
    """Appends this feature of several examples, and returns the number of values."""
    f = self._feature
    if f.is_string:
      items = [item.encode() if isinstance(item, str) else item for item in items]
      values = np.frombuffer(b''.join(items), np.uint8)
    elif f.shape == (None,) and isinstance(items[0], list):
      values = np.fromiter(itertools.chain.from_iterable(items), f.dtype)
    elif f.shape == (None,) and {getattr(x, 'ndim', 0) for x in items} == {1}:
      values = np.concatenate(items, dtype=f.dtype, casting='unsafe')
    else:
      values = np.concatenate([self._Flatten(item) for item in items])
    self._values.write(values.data)
    if f.is_sequence or f.is_string:
      ends = self.size + np.cumsum(list(map(len, items)), dtype=np.int64)
      self._offsets.write(ends.tobytes())
      self.size = int(ends[-1])
    else:
      self.size += len(items)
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
