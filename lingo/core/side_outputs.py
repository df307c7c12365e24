"""What a call returns besides its result: losses, metrics and new values of weights."""

import logging
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from lingo import errors
from lingo.config import paths

Kind = Literal['loss', 'metric', 'update']


class SideKey(NamedTuple):
  kind: Kind
  layer: str
  name: str


Entries = dict[SideKey, tuple[tf.Tensor, ...]]


class SideOutputs:
  """A loss or metric is a `(sum, weight)` pair; an update is a 1-tuple.

  What is made in the body of a `tf.while_loop`, `tf.cond` or `tf.function` can be read
  only there. That matters only if it is asked for, which decoding does not do.
  """

  def __init__(self) -> None:
    self._by_graph: dict[tf.Graph | None, Entries] = {}
    self._trained_on: set[SideKey] = set()
    self._missed: set[SideKey] = set()

  def Add(self, key: SideKey, value: tuple[Any, ...], is_eval: bool = False) -> None:
    if key.kind != 'update':
      value = tuple(tf.cast(v, tf.float32) for v in value)
    if key.kind != 'metric' and not is_eval:
      self._trained_on.add(key)
    _Merge(self._by_graph.setdefault(_Graphs()[0], {}), key, value)

  @property
  def entries(self) -> Entries:
    found: Entries = {}
    readable = _Graphs()
    for graph, made in self._by_graph.items():
      for key, value in made.items():
        if graph in readable:
          _Merge(found, key, value)
        else:
          self._Miss(key)
    return found

  def _Miss(self, key: SideKey) -> None:
    what = (
      f'{key.layer or "The model"} makes the {key.kind} {key.name!r} inside a '
      'tf.while_loop, tf.cond or tf.function, which it cannot leave'
    )
    if key in self._trained_on:
      raise errors.ConfigError(
        f'{what}, so training would miss it. Use a Python loop, CallInSequence or FRNN; '
        'or open `with core.CallContext() as side` in there, and return what it holds.'
      )
    if key not in self._missed:
      self._missed.add(key)
      logging.getLogger(__name__).warning(f'{what}. Those values are not reported.')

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
    entries = self.entries
    keys = sorted(key for key in entries if key.kind == kind)
    for name in sorted({key.name for key in keys}):
      yield name, [entries[key] for key in keys if key.name == name]


def _Graphs() -> list[tf.Graph | None]:
  """The graph being traced, those around it, and None for eager execution."""
  found, graph = (
    [],
    None if tf.executing_eagerly() else tf.compat.v1.get_default_graph(),
  )
  while graph is not None:
    found.append(graph)
    graph = getattr(graph, 'outer_graph', None)
  return [*found, None]


def _Merge(entries: Entries, key: SideKey, value: tuple[Any, ...]) -> None:
  if key.kind != 'update' and key in entries:
    value = tuple(a + b for a, b in zip(entries[key], value, strict=True))
  entries[key] = value
