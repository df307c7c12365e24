"""Groups a window of examples into batches, from their lengths alone."""

import bisect
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from lingo import config, errors
from lingo.data import limits, order
from lingo.data import tables as tables_lib

_LEAST_WINDOW = 16384
_MOST_CANDIDATE_BOUNDS = 1024
_HISTOGRAM_CHUNK = 1 << 18


FIELDS = {
  'max_length': (None, 'The longest example. Unbucketed batches are this long.'),
  'cut_long': (False, 'Cuts longer examples. If not, training drops them.'),
  'token_budget': (0, 'If set, batches by length, with at most this rows x length.'),
  'num_buckets': (8, 'The most shapes that `token_budget` gives.'),
  'batch_multiple': (1, 'Under `token_budget`, rows are a multiple of this.'),
  'pack': (False, 'Puts several examples in each of the `batch_size` rows.'),
}


@dataclasses.dataclass(frozen=True)
class Options:
  """How an input batches: its `batch_size` and `FIELDS`."""

  batch_size: int
  max_length: int | None = None
  cut_long: bool = False
  token_budget: int = 0
  num_buckets: int = 1
  batch_multiple: int = 1
  pack: bool = False
  row_length: int | None = None  # Where it is not `max_length`.

  @classmethod
  def FromParams(cls, p: config.Params) -> 'Options':
    return cls(p.batch_size, **{name: p.Get(name) for name in FIELDS if name in p})

  def __post_init__(self) -> None:
    if (
      min(self.batch_size, self.token_budget) or not self.batch_size + self.token_budget
    ):
      raise errors.ConfigError(
        'An input needs a positive `batch_size`, or else a positive `token_budget`, '
        f'not both; they are {self.batch_size} and {self.token_budget}.'
      )
    for name in ('max_length', 'num_buckets', 'batch_multiple'):
      if (value := getattr(self, name)) is not None and value < 1:
        raise errors.ConfigError(f'`{name}` must be positive, not {value}.')
    if self.pack and not (self.batch_size and self.length):
      raise errors.ConfigError('`pack` needs `batch_size` and `max_length`.')
    if self.length:
      self.Shape(self.length)

  @property
  def length(self) -> int | None:
    return self.row_length or self.max_length

  def Shape(self, length: int) -> tuple[int, int]:
    unit = self.batch_multiple
    rows = self.batch_size or max(1, self.token_budget // length // unit) * unit
    field = '`batch_size`' if self.batch_size else '`token_budget`'
    limits.Check(f'By {field}, the number of rows in a batch', rows, limits.ROWS)
    what = f'By {field}, a batch of {rows:,} rows x {length:,} positions'
    limits.Check(what, rows * length, limits.BATCH_TOKENS)
    return rows, length

  def Batcher(
    self, tables: Sequence[tables_lib.Table], are_all: bool = True
  ) -> 'Batcher':
    """Unless the tables `are_all`, there is room for an example of any allowed length."""
    if self.token_budget and tables:
      counts = Histogram(tables)
      if self.length and not are_all:
        counts = np.pad(counts, (0, max(0, self.length + 1 - len(counts))))
        counts[-1] += 1
      bounds = BestBounds(counts, self.num_buckets)
      return BucketBatcher([self.Shape(bound) for bound in bounds])
    length = self.length or max(1, len(Histogram(tables)) - 1)
    return (PackBatcher if self.pack else Batcher)([self.Shape(length)])


@dataclasses.dataclass(frozen=True)
class Plan:
  """One batch: for each row in use, the places of its examples in the window."""

  rows: list[list[int]]
  num_rows: int
  length: int


class Batcher:
  """Batches of one shape, with an example in each row.

  Attributes:
    shapes: Every (rows, length) that a batch can have, the longest last.
    window: How many examples are planned together.
  """

  kind = 'fixed'  # Its name in a stored state.
  is_fixed = True  # Whether a window is exactly one batch.

  def __init__(self, shapes: Sequence[tuple[int, int]]) -> None:
    self.shapes = list(shapes)
    self.window = self.shapes[0][0]
    if (
      not self.is_fixed
    ):  # Only a window's last batch is short, so make it one of many.
      self.window = max(_LEAST_WINDOW, *(4 * rows * n for rows, n in self.shapes))

  def Plans(self, lengths: np.ndarray, key: int) -> list[Plan]:
    rows, size = [[i] for i in range(len(lengths))], self.window
    return [
      Plan(rows[i : i + size], *self.shapes[0]) for i in range(0, len(rows), size)
    ]

  def ToJson(self) -> list[Any]:
    return [self.kind, [list(shape) for shape in self.shapes]]

  @staticmethod
  def FromJson(stored: Sequence[Any]) -> 'Batcher':
    kind, shapes = stored
    (cls,) = (c for c in (Batcher, BucketBatcher, PackBatcher) if c.kind == kind)
    return cls([(rows, length) for rows, length in shapes])


class BucketBatcher(Batcher):
  """Batches of similar lengths. Shorter examples fill a bucket's last batch."""

  kind = 'buckets'
  is_fixed = False

  def Plans(self, lengths: np.ndarray, key: int) -> list[Plan]:
    bounds = [length for _, length in self.shapes]
    buckets = np.searchsorted(bounds, lengths)
    # Stable, so that each bucket stays shuffled.
    ranked = np.argsort(-buckets, kind='stable').tolist()
    plans = []
    start = 0
    while start < len(ranked):
      num_rows, length = self.shapes[buckets[ranked[start]]]
      rows = [[i] for i in ranked[start : start + num_rows]]
      plans.append(Plan(rows, num_rows, length))
      start += num_rows
    return [plans[i] for i in order.Permutation(len(plans), key)]


class PackBatcher(Batcher):
  """Several examples in a row: the longest first, each where it fits most tightly."""

  kind = 'packed'
  is_fixed = False

  def Plans(self, lengths: np.ndarray, key: int) -> list[Plan]:
    num_rows, length = self.shapes[0]
    rows: list[list[int]] = []
    gaps: list[tuple[int, int]] = []  # (room, row), sorted.
    sizes = lengths.tolist()
    for i in np.argsort(-lengths, kind='stable').tolist():
      place = bisect.bisect_left(gaps, (sizes[i], 0))
      if place == len(gaps):
        room, row = length, len(rows)
        rows.append([])
      else:
        room, row = gaps.pop(place)
      rows[row].append(i)
      if room > sizes[i]:
        bisect.insort(gaps, (room - sizes[i], row))
    rows = [rows[i] for i in order.Permutation(len(rows), key)]
    starts = range(0, len(rows), num_rows)
    return [Plan(rows[i : i + num_rows], num_rows, length) for i in starts]


def Histogram(tables: Sequence[tables_lib.Table]) -> np.ndarray:
  """Returns how many examples have each length, up to the longest."""
  total = np.zeros(1, np.int64)
  for table in tables:
    for start in range(0, len(table), _HISTOGRAM_CHUNK):
      indices = np.arange(start, min(start + _HISTOGRAM_CHUNK, len(table)))
      counts = np.bincount(table.Lengths(indices), minlength=len(total))
      counts[: len(total)] += total
      total = counts
  return total


def BestBounds(histogram: np.ndarray, most: int) -> list[int]:
  """Returns at most `most` bucket bounds that pad these counts of lengths least."""
  lengths = np.flatnonzero(histogram)
  ends = lengths[::-1][:: -(-len(lengths) // _MOST_CANDIDATE_BOUNDS)][::-1]
  below = np.concatenate([[0], np.cumsum(histogram)[ends]])
  # cost[i, j]: the padded size of one bucket that holds candidates i to j.
  cost = (below[None, 1:] - below[:-1, None]) * ends[None, :].astype(np.float64)
  cost[np.tril_indices(len(ends), -1)] = np.inf
  best = cost[0]
  firsts = []
  for _ in range(most - 1):
    totals = np.concatenate([[0], best[:-1]])[:, None] + cost
    firsts.append(totals.argmin(axis=0))
    best = totals.min(axis=0)
  chosen = [len(ends) - 1]
  for first in reversed(firsts):
    if first[chosen[-1]] == 0:
      break
    chosen.append(first[chosen[-1]] - 1)
  return [int(ends[i]) for i in reversed(chosen)]
