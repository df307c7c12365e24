"""Shuffling and mixing as functions of a position, so that any one can be sought."""

import functools
import hashlib
import math
from collections.abc import Sequence

import numpy as np

_SMALL = 1 << 16  # Up to here a permutation is kept as a table.
_ROUNDS = 6
_SCALE = 1 << 20  # Shares are multiples of its inverse.


def Key(*parts: object) -> int:
  """Returns 63 bits that depend on every part and on their order."""
  digest = hashlib.blake2b('\0'.join(map(str, parts)).encode(), digest_size=8).digest()
  return int.from_bytes(digest, 'little') >> 1


def _Hash(x: np.ndarray, key: int) -> np.ndarray:
  """SplitMix64. NumPy's generators may change between releases; this cannot."""
  x = x * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
  x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
  x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
  return x ^ (x >> np.uint64(31))


def Permutation(size: int, key: int) -> np.ndarray:
  """Returns `range(size)` in a random order."""
  return np.argsort(_Hash(np.arange(size, dtype=np.uint64), key), kind='stable')


_RecentPermutation = functools.lru_cache(maxsize=32)(Permutation)


def Permute(positions: np.ndarray, size: int, key: int) -> np.ndarray:
  """Returns what a random order of `range(size)` holds at `positions`."""
  if size <= _SMALL:
    return _RecentPermutation(size, key)[positions]
  # A Feistel network on a square; what lands past `size` goes round again.
  side = np.uint64(math.isqrt(size - 1) + 1)
  values = positions.astype(np.uint64)
  pending = np.arange(len(values))
  while len(pending):
    left, right = np.divmod(values[pending], side)
    for i in range(_ROUNDS):
      left, right = right, (left + _Hash(right, Key(key, i)) % side) % side
    values[pending] = left * side + right
    pending = pending[values[pending] >= size]
  return values.astype(np.int64)


class Interleaving:
  """Deals turns to sources as evenly as their weights allow.

  The first source takes its share of all turns, the second its share of the rest, and
  so on. No count is ever more than a few turns from its expectation.
  """

  def __init__(self, weights: Sequence[float]) -> None:
    self._shares = [
      max(1, round(_SCALE * w / math.fsum(weights[i:]))) if w else 0
      for i, w in enumerate(weights)
    ]
    for i in range(len(weights)):
      if any(weights[i + 1 :]):  # Rounding must not starve the sources that follow.
        self._shares[i] = min(self._shares[i], _SCALE - 1)

  def Counts(self, turns: int) -> list[int]:
    """Returns how many of the first `turns` turns each source has."""
    counts = []
    for share in self._shares:
      counts.append((turns * share + _SCALE // 2) // _SCALE)
      turns -= counts[-1]
    return counts

  def Sources(self, start: int, stop: int) -> np.ndarray:
    """Returns the source of each turn from `start` to `stop`."""
    turns = np.arange(start, stop, dtype=np.int64)
    sources = np.full(len(turns), -1)
    for i, share in enumerate(self._shares):
      before, after = ((t * share + _SCALE // 2) // _SCALE for t in (turns, turns + 1))
      sources[(sources < 0) & (after > before)] = i
      turns -= before
    return sources
