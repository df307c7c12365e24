"""An order in which training can start before all files are converted.

The files are shuffled and cut into rounds. The first has a few, and each later one as
many as all before it. The first epoch shuffles the examples within each round, and later
epochs shuffle them all. A set that fits the first round is shuffled whole from the start.
"""

import bisect
import sys
from collections.abc import Callable, Iterator

import numpy as np

from lingo.data import examples, order
from lingo.data import features as features_lib
from lingo.data import shards as shards_lib

# The least in a first round. They decide the order of every run with `start_early`. The
# size is of converted examples, so that it is the same in every format.
LEAST_FILES, LEAST_BYTES = 4, 32 << 20


class Rounds:
  """Making one converts the first.

  Args:
    shards: The files.
    are_several: If not, the first round has all files.
    key: Shuffles the files, unless it is None.
  """

  def __init__(
    self, shards: shards_lib.Shards, are_several: bool, key: int | None
  ) -> None:
    self.shards, total = shards, len(shards)
    files = (
      list(range(total)) if key is None else order.Permutation(total, key).tolist()
    )
    count = total
    if are_several and total > LEAST_FILES:
      count = shards.Convert(
        files, lambda n, size: n >= LEAST_FILES and size >= LEAST_BYTES
      )
    self.first = shards.whole if count == total else shards.Join(files[:count])
    self._files = [files[:count]]
    while count < total:
      self._files.append(files[count : (count := 2 * count)])

  def __len__(self) -> int:
    return len(self._files)

  def Chain(
    self, view: Callable[[examples.TableExamples, int], examples.Examples]
  ) -> 'Chain':
    """`view` takes the rows of a round, and its number."""

    def Later() -> Iterator[tuple[examples.Examples | None, float]]:
      done = len(self._files[0])
      for number, files in enumerate(self._files[1:], 1):
        self.shards.Convert(files)
        self._Anticipate(number + 1)
        rows, done = self.shards.Join(files), done + len(files)
        yield view(rows, number) if len(rows) else None, done / len(self.shards)

    self._Anticipate(1)
    return Chain(view(self.first, 0), len(self._files[0]) / len(self.shards), Later())

  def _Anticipate(self, number: int) -> None:
    if number < len(self):
      self.shards.Anticipate(self._files[number])


class Chain:
  """The examples of rounds, end to end. Only `len` opens all of them.

  Args:
    first: Those of the first round.
    share: The part of all files that it has.
    later: Each later round, or None if it is empty, with the part of the files up to there.

  Attributes:
    likely_size: How many examples there are, to judge by the first round.
    simplest: The same examples, with no chain around them if there is one round.
  """

  def __init__(
    self,
    first: examples.Examples,
    share: float = 1.0,
    later: Iterator[tuple[examples.Examples | None, float]] | None = None,
  ) -> None:
    self._views, self._later = [first], later or iter(())
    self._edges, self._shares = [0, len(first)], [0.0, share]
    self.likely_size = len(first) / share
    self.simplest: examples.Examples = first if share == 1 else self

  @property
  def is_whole(self) -> bool:
    return self._shares[-1] == 1

  def Extent(self, index: int) -> int:
    """Returns the length, or else a lower bound of it that is above `index`."""
    while self._edges[-1] <= index and not self.is_whole:
      view, share = next(self._later)
      self._views.append(view or self._views[0])
      self._edges.append(self._edges[-1] + len(view or ()))
      self._shares.append(share)
    return self._edges[-1]

  def __len__(self) -> int:
    return self.Extent(sys.maxsize)

  def RoundEnd(self, index: int) -> int:
    return self._edges[bisect.bisect(self._edges, index)]

  def Passes(self, count: float) -> float:
    """Returns the epochs in so many examples; in the first, going by the files."""
    if self.is_whole and count >= self._edges[-1]:
      return count / self._edges[-1]
    return float(np.interp(count, self._edges, self._shares))

  def Shuffled(self, places: np.ndarray, epoch: int, key: int) -> np.ndarray:
    if epoch or self.simplest is not self:
      return order.Permute(places, len(self), key)
    rows = np.empty_like(places)
    for i, chosen, inner in self._ByRound(places):
      rows[chosen] = self._edges[i] + order.Permute(
        inner, len(self._views[i]), order.Key(key, i)
      )
    return rows

  def _ByRound(
    self, indices: np.ndarray
  ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    owners = np.searchsorted(self._edges, indices, 'right') - 1
    for i in np.unique(owners).tolist():
      yield i, owners == i, indices[owners == i] - self._edges[i]

  def _Find(self, index: int) -> tuple[examples.Examples, int]:
    i = bisect.bisect(self._edges, index) - 1
    return self._views[i], index - self._edges[i]

  def Get(self, index: int, epoch: int) -> features_lib.Example:
    view, inner = self._Find(index)
    return view.Get(inner, epoch)

  def Lengths(self, indices: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    lengths = np.empty(len(indices), np.int64)
    for i, chosen, inner in self._ByRound(indices):
      lengths[chosen] = self._views[i].Lengths(inner, epochs[chosen])
    return lengths

  def Origin(self, index: int, epoch: int) -> str:
    view, inner = self._Find(index)
    return view.Origin(inner, epoch)

  def Lines(self, index: int, epoch: int) -> list[examples.Line]:
    return examples.Lines(*self._Find(index), epoch)
