"""The reader: from one feed's examples to batches, with a state of two integers."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingo.data import batching, order, rounds
from lingo.data import examples as examples_lib

_LEAST_MIXED_WINDOW = 1024


class Ref(NamedTuple):
  """One example: which of the feed's file sets, which example, in which epoch."""

  part: int
  row: int
  epoch: int


@dataclasses.dataclass(frozen=True)
class Draw:
  """The examples of one batch, row by row, not yet loaded."""

  parts: Sequence[examples_lib.Examples]
  rows: list[list[Ref]]
  shape: tuple[int, int]

  def Origins(self) -> list[str]:
    refs = itertools.chain.from_iterable(self.rows)
    return [self.parts[part].Origin(row, epoch) for part, row, epoch in refs]


class Reader:
  """Reads an endless sequence of examples, window by window.

  Args:
    parts: The examples of each file set.
    weights: Their shares of a mix, or None to read them one after another.
    batcher: Plans each window.
    seed: Keys every order.
    shuffle: Whether each epoch of a part has an order of its own.
  """

  def __init__(
    self,
    parts: Sequence[examples_lib.Examples | rounds.Chain],
    weights: Sequence[float] | None,
    batcher: batching.Batcher,
    seed: int,
    shuffle: bool = True,
  ) -> None:
    self._parts = [x if isinstance(x, rounds.Chain) else rounds.Chain(x) for x in parts]
    self._views = [part.simplest for part in self._parts]
    self._weights, self._batcher = weights, batcher
    self._seed, self._shuffle = seed, shuffle
    self.Restore([0, 0])

  @property
  def state(self) -> list[Any]:
    """Where the window starts in the sequence, and how many batches it has given.

    If other batchers began this window, each follows, with the batches that it gave.
    """
    return [self._start, self._done, *self._earlier]

  def Restore(self, state: Sequence[Any], batcher: list[Any] | None = None) -> None:
    """Goes on from a state, which may have been reached with another `batcher`."""
    self._start, self._done, *self._earlier = state
    if self._done and batcher and batcher != self._batcher.ToJson():
      self._earlier.append([batcher, self._done])
      self._done = 0
    self._window: tuple[int, np.ndarray, list[batching.Plan]] | None = None

  def Skip(self, batches: int) -> None:
    """Moves on. Only windows that hold a varying number of batches are replayed."""
    if self._batcher.is_fixed:
      self.Restore([self._start + batches * self._batcher.window, 0])
    else:
      self._done += batches

  def Next(self) -> Draw:
    while True:
      self._window = self._window or self._Window()
      stop, refs, plans = self._window
      if self._done < len(plans):
        break
      self.Restore([stop, self._done - len(plans)])
    draw = self._Draw(refs, plans[self._done])
    self._done += 1
    if self._done == len(plans):
      self.Restore([stop, 0])
    return draw

  @property
  def epoch(self) -> float:
    """The examples that have been read, as a multiple of all in the parts."""
    position: float = self._start
    if self._window:
      position += (self._window[0] - position) * self._done / len(self._window[2])
    if self._weights:
      counts: Any = order.Interleaving(self._weights).Counts(int(position))
    else:
      starts = self._Starts(int(position) - 1)
      if position >= starts[-1] and all(part.is_whole for part in self._parts):
        return position / int(starts[-1])
      counts = np.clip(position - starts[:-1], 0, np.diff(starts))
    parts = [
      (x, n) for x, n, w in zip(self._parts, counts, self._Shares(), strict=True) if w
    ]
    read = sum(part.likely_size * part.Passes(count) for part, count in parts)
    return float(read / sum(part.likely_size for part, _ in parts))

  def _Shares(self) -> Sequence[float]:
    return self._weights or [1] * len(self._parts)

  def StepsFor(self, epochs: float) -> int:
    """Returns the fewest batches that reach this `epoch`. It uses the reader up."""
    shares = zip(self._parts, self._Shares(), strict=True)
    goal, steps = round(epochs * sum(len(part) for part, w in shares if w), 6), 0
    if self._batcher.is_fixed:
      return math.ceil(goal / self._batcher.window)
    while self._start < goal:
      stop, _, plans = self._Window()
      steps += math.ceil(
        len(plans) * min(1, (goal - self._start) / (stop - self._start))
      )
      self.Restore([stop, 0])
    return steps

  def _Starts(self, last: int) -> np.ndarray:
    """Where each part starts, and all end, as far as positions up to `last` can tell."""
    starts = [0]
    for part in self._parts:
      starts.append(starts[-1] + part.Extent(last - starts[-1]))
    return np.array(starts)

  def OnePass(self) -> Iterator[Draw]:
    """Yields each example of unmixed parts once."""
    total, size = sum(map(len, self._parts)), self._batcher.window
    for start in range(0, total, size):
      refs = self._Locate(start, min(start + size, total))
      plans = self._Plans(self._batcher, refs, start)
      yield from (self._Draw(refs, plan) for plan in plans)

  def _Draw(self, refs: np.ndarray, plan: batching.Plan) -> Draw:
    chosen = refs[list(itertools.chain.from_iterable(plan.rows))].tolist()
    each = map(Ref._make, chosen)
    rows = [[next(each) for _ in row] for row in plan.rows]
    return Draw(self._views, rows, (plan.num_rows, plan.length))

  def _Window(self) -> tuple[int, np.ndarray, list[batching.Plan]]:
    """Returns its end, the examples that earlier batchers left, and their plans."""
    earlier = [(batching.Batcher.FromJson(b), done) for b, done in self._earlier]
    stop = self._WindowEnd(earlier[0][0] if earlier else self._batcher)
    refs = self._Locate(self._start, stop)
    for batcher, done in earlier:
      left = self._Plans(batcher, refs, self._start)[done:]
      refs = refs[sorted(i for plan in left for row in plan.rows for i in row)]
    return stop, refs, self._Plans(self._batcher, refs, self._start)

  def _WindowEnd(self, batcher: batching.Batcher) -> int:
    """Windows stay within an epoch, so that sorting puts no repeats together."""
    size = batcher.window
    if batcher.is_fixed:
      return self._start + size
    if self._weights:
      total = sum(self._weights)
      pairs = zip(self._parts, self._weights, strict=True)
      epoch = int(min(x.RoundEnd(0) * total / weight for x, weight in pairs if weight))
      return self._start + min(size, max(epoch, _LEAST_MIXED_WINDOW, size // 16))
    starts = self._Starts(self._start)
    epoch, place = divmod(self._start, int(starts[-1]))
    i = int(np.searchsorted(starts, place, 'right')) - 1
    part, row = self._parts[i], place - int(starts[i])
    left = (len(part) if epoch else part.RoundEnd(row)) - row
    windows = -(-left // size)
    return self._start + -(-left // windows)

  def _Plans(
    self, batcher: batching.Batcher, refs: np.ndarray, start: int
  ) -> list[batching.Plan]:
    lengths = np.ones(len(refs), np.int64)
    if not batcher.is_fixed:
      for i, part in enumerate(self._views):
        chosen = refs[:, 0] == i
        lengths[chosen] = part.Lengths(refs[chosen, 1], refs[chosen, 2])
    # An earlier batcher may have had shorter examples.
    lengths = np.minimum(lengths, batcher.shapes[-1][1])
    return batcher.Plans(lengths, order.Key(self._seed, 'window', start))

  def _Locate(self, start: int, stop: int) -> np.ndarray:
    """Returns a `Ref`, as a row, for each position of the sequence."""
    if self._weights:
      mix = order.Interleaving(self._weights)
      parts = mix.Sources(start, stop)
      rows, epochs = np.zeros((2, stop - start), np.int64)
      for i, before in enumerate(mix.Counts(start)):
        chosen = np.flatnonzero(parts == i)
        turns = before + np.arange(len(chosen))
        size = self._parts[i].Extent(before + len(chosen) - 1)
        epochs[chosen], rows[chosen] = np.divmod(turns, size)
    else:
      starts = self._Starts(stop - 1)
      epochs, places = np.divmod(np.arange(start, stop), starts[-1])
      parts = np.searchsorted(starts, places, 'right') - 1
      rows = places - starts[parts]
    if self._shuffle:
      for i, epoch in set(zip(parts.tolist(), epochs.tolist(), strict=True)):
        chosen = np.flatnonzero((parts == i) & (epochs == epoch))
        key = order.Key(self._seed, 'epoch', i, epoch)
        rows[chosen] = self._parts[i].Shuffled(rows[chosen], epoch, key)
    return np.stack([parts, rows, epochs], axis=1)
