"""Sequences of examples with random access."""

import itertools
import sys
from typing import Protocol

import numpy as np

from lingo import text
from lingo.data import features as features_lib
from lingo.data import order, tables


class Examples(Protocol):
  """An example may differ from epoch to epoch; their number does not."""

  def __len__(self) -> int: ...

  def Get(self, index: int, epoch: int) -> features_lib.Example: ...

  def Lengths(self, indices: np.ndarray, epochs: np.ndarray) -> np.ndarray: ...

  def Origin(self, index: int, epoch: int) -> str:
    """Returns 'file:line'."""


# The origin of part of an example, and its positions there; None for all of it.
Line = tuple[str, tuple[int, int] | None]


def Lines(view: Examples, index: int, epoch: int) -> list[Line]:
  """Returns an example's lines. A view that joins several has a method of this name."""
  if hasattr(view, 'Lines'):
    return view.Lines(index, epoch)
  return [(view.Origin(index, epoch), None)]


class TableExamples:
  """The rows of a cached table, which was read from these `groups` of files.

  So many `others` of their set are not among them.
  """

  def __init__(
    self, table: tables.Table, groups: list[tuple[str, ...]], others: int = 0
  ) -> None:
    self.table, self.groups, self.others = table, groups, others
    self.names = [group[0] for group in groups]

  def __len__(self) -> int:
    return len(self.table)

  def Get(self, index: int, epoch: int) -> features_lib.Example:
    return self.table[index]

  def Lengths(self, indices: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    return self.table.Lengths(indices)

  def Origin(self, index: int, epoch: int) -> str:
    file, line = self.table.Origin(index)
    return f'{self.names[file]}:{line}'


class TokenWindows:
  """Windows over one feature of all rows, end to end.

  Each holds `length` tokens to predict, after the token before them. With a seed, the
  stream is a circle that each epoch cuts at other places. Without, it follows
  `first_token`, and the last window is short.
  """

  def __init__(
    self,
    rows: TableExamples,
    name: str,
    length: int,
    first_token: int,
    seed: int | None,
  ) -> None:
    self._rows, self._name, self._length = rows, name, length
    self._first_token, self._seed = first_token, seed
    self._table, self._size = rows.table, rows.table.Size(name)

  def __len__(self) -> int:
    return -(-self._size // self._length)

  def _Start(self, index: int, epoch: int) -> int:
    shift = 0 if self._seed is None else order.Key(self._seed, 'shift', epoch)
    return (shift + index * self._length) % self._size

  def Get(self, index: int, epoch: int) -> features_lib.Example:
    start = self._Start(index, epoch)
    name, stop = self._name, start + self._length
    if self._seed is not None:
      return {name: self._table.Slice(name, start - 1, stop)}
    tokens = self._table.Slice(name, max(0, start - 1), min(stop, self._size))
    return {name: tokens if start else np.insert(tokens, 0, self._first_token)}

  def Lengths(self, indices: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    return np.full(len(indices), self._length + 1)

  def Origin(self, index: int, epoch: int) -> str:
    (row,) = self._table.RowsAt(self._name, np.array([self._Start(index, epoch)]))
    return self._rows.Origin(int(row), epoch)

  def Lines(self, index: int, epoch: int) -> list[Line]:
    """Returns the lines of the tokens to predict, in training."""
    places = (self._Start(index, epoch) + np.arange(self._length)) % self._size
    rows = self._table.RowsAt(self._name, places)
    edges = [0, *(np.flatnonzero(np.diff(rows)) + 1).tolist(), self._length]
    return [
      (self._rows.Origin(int(rows[start]), epoch), (start + 1, stop + 1))
      for start, stop in itertools.pairwise(edges)
    ]


class Resampled:
  """Examples whose tokens subword dropout cuts anew in each epoch.

  An example that would outgrow `longest` stays as it was; a window is cut short.
  """

  def __init__(
    self,
    base: Examples,
    features: tables.Features,
    tokenizer: text.BaseTokenizer,
    longest: int,
    seed: int,
  ) -> None:
    self._base, self._tokenizer, self._seed = base, tokenizer, seed
    self._limits = {k: f.pad_to or longest for k, f in features.items() if f.is_tokens}
    self._length_names = features_lib.LengthNames(features)

  def __len__(self) -> int:
    return len(self._base)

  def Get(self, index: int, epoch: int) -> features_lib.Example:
    example = self._base.Get(index, epoch)
    for name, limit in self._limits.items():
      key = order.Key(self._seed, name, index, epoch)
      ids = self._tokenizer.Resample(example[name].tolist(), key)
      if isinstance(self._base, TokenWindows):
        ids = ids[:limit]
      if len(ids) <= limit:
        example[name] = np.array(ids, example[name].dtype)
    return example

  def Lengths(self, indices: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    examples = map(self.Get, indices.tolist(), epochs.tolist())
    names = self._length_names
    return np.array([max([1, *(len(e[name]) for name in names)]) for e in examples])

  def Origin(self, index: int, epoch: int) -> str:
    return self._base.Origin(index, epoch)

  def Lines(self, index: int, epoch: int) -> list[Line]:
    """A line of a window ends at the same EOS as before, wherever that has moved."""
    lines = Lines(self._base, index, epoch)
    if not isinstance(self._base, TokenWindows):
      return lines
    (old,), (new,) = (x.Get(index, epoch).values() for x in (self._base, self))
    ends = (np.flatnonzero(x == self._tokenizer.eos_id) + 1 for x in (old, new))
    moved = dict(zip(*(x.tolist() for x in ends), strict=False))
    edges = [1, *(moved.get(span[1], len(new)) for _, span in lines if span)]
    spans = zip(lines, itertools.pairwise(edges), strict=True)
    return [(origin, (a, b)) for (origin, _), (a, b) in spans if a < b]


class Synthetic:
  """Random examples of one length. Integers other than tokens are 0 or 1."""

  def __init__(
    self, features: tables.Features, length: int, vocab_size: int, seed: int
  ) -> None:
    self._features, self._length = features, length
    self._vocab_size, self._seed = vocab_size, seed

  def __len__(self) -> int:
    return sys.maxsize

  def Get(self, index: int, epoch: int) -> features_lib.Example:
    # Unlike NumPy's newer generators, this one's stream is frozen, as goldens need.
    rng = np.random.RandomState(order.Key(self._seed, index) % 2**32)
    example: features_lib.Example = {}
    for name, f in self._features.items():
      shape = [size or f.pad_to or self._length for size in f.shape]
      if f.is_string:
        example[name] = f'{name} {index}'.encode()
      elif np.issubdtype(f.dtype, np.floating):
        example[name] = rng.standard_normal(shape).astype(f.dtype)
      else:
        is_pixels = np.dtype(f.dtype) == np.uint8 and len(shape) > 1
        stop = self._vocab_size if f.is_tokens else 256 if is_pixels else 2
        example[name] = rng.randint(stop, size=shape).astype(f.dtype)
    return example

  def Lengths(self, indices: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    return np.full(len(indices), self._length)

  def Origin(self, index: int, epoch: int) -> str:
    return f'synthetic:{index + 1}'
