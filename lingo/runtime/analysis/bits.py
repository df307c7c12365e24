"""Compares tensors bit for bit."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Difference:
  """Attributes:

  elements: How many differ. None if the shapes or types do, or one side lacks it.
  index: The first of those.
  relative: The norm of the difference, over the larger tensor's.
  """

  tensor: str
  elements: int | None = None
  size: int | None = None
  index: list[int] | None = None
  values: list[float] | None = None
  relative: float | None = None

  def __str__(self) -> str:
    if not (self.elements and self.values):
      return f'{self.tensor}, which has another shape or type, or which one side lacks'
    a, b = self.values
    return (
      f'{self.tensor}: {self.elements:,} of {self.size:,} elements, by {self.relative:.2g} '
      f'of its norm; at {self.index}, {a:.9g} and {b:.9g}'
    )


def Array(x: Any) -> np.ndarray:
  return np.asarray(x if isinstance(x, np.ndarray) else tf.convert_to_tensor(x))


def Digest(*values: Any) -> str:
  digest = hashlib.sha256()
  for x in map(Array, values):
    digest.update(f'{x.dtype}{x.shape}'.encode())
    digest.update(repr(x.tolist()).encode() if x.dtype == object else x.tobytes())
  return digest.hexdigest()


def Compare(name: str, a: Any, b: Any) -> Difference | None:
  if a is None or b is None:
    return Difference(name)
  x, y = Array(a), Array(b)
  if (x.shape, x.dtype) != (y.shape, y.dtype):
    return Difference(name)
  if x.dtype == object or x.tobytes() == y.tobytes():
    return None if x.dtype != object or np.array_equal(x, y) else Difference(name)
  first, second = (np.frombuffer(z.tobytes(), f'u{z.itemsize}') for z in (x, y))
  places = np.flatnonzero(first != second)
  x, y, shape = x.astype(np.float64).ravel(), y.astype(np.float64).ravel(), x.shape
  with np.errstate(all='ignore'):
    relative = np.linalg.norm(x - y) / max(np.linalg.norm(x), np.linalg.norm(y))
  index = list(map(int, np.unravel_index(places[0], shape)))
  values = [float(x[places[0]]), float(y[places[0]])]
  return Difference(name, len(places), x.size, index, values, float(relative))


def Differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[Difference]:
  """Reads one pair at a time, in the order of `a`."""
  for name in dict.fromkeys([*a, *b]):
    if found := Compare(name, a.get(name), b.get(name)):
      yield found
