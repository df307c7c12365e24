"""What a call returns besides its result: losses, metrics and new values of weights."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from lingo.config import paths

Kind = Literal['loss', 'metric', 'update']


class SideKey(NamedTuple):
  kind: Kind
  layer: str
  name: str


@dataclasses.dataclass
class SideOutputs:
  """A loss or metric is a `(sum, weight)` pair; an update is a 1-tuple."""

  entries: dict[SideKey, tuple[tf.Tensor, ...]] = dataclasses.field(
    default_factory=dict
  )

  def Add(self, key: SideKey, value: tuple[Any, ...]) -> None:
    if key.kind != 'update':
      value = tuple(tf.cast(v, tf.float32) for v in value)
      if key in self.entries:
        value = tuple(a + b for a, b in zip(self.entries[key], value, strict=True))
    self.entries[key] = value

  @property
  def aux_losses(self) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
    """By name, the sum over layers of each one's mean loss, and their mean weight."""
    return {
      name: (
        tf.add_n([tf.math.divide_no_nan(*pair) for pair in pairs]),
        tf.add_n([weight for _, weight in pairs]) / len(pairs),
      )
      for name, pairs in self._ByName('loss')
    }

  @property
  def metrics(self) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
    """By name, the weighted mean over layers and calls, and the total weight."""
    totals = {
      name: [tf.add_n(list(column)) for column in zip(*pairs, strict=True)]
      for name, pairs in self._ByName('metric')
    }
    return {name: (tf.math.divide_no_nan(s, w), w) for name, (s, w) in totals.items()}

  @property
  def updates(self) -> dict[str, tf.Tensor]:
    """New values of untrainable weights, by path."""
    return {
      paths.Join(key.layer, key.name): value[0]
      for key, value in self.entries.items()
      if key.kind == 'update'
    }

  def _ByName(self, kind: Kind) -> Iterator[tuple[str, list[Any]]]:
    keys = sorted(key for key in self.entries if key.kind == kind)
    for name in sorted({key.name for key in keys}):
      yield name, [self.entries[key] for key in keys if key.name == name]
