"""Bridges the pure updates to plain `tf.Variable`s, for Lingvo's `Apply` methods."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo import core


def Describe(variables: Mapping[str, tf.Variable]) -> list[core.Weight]:
  """Returns a Weight for each distinct variable, whose first key is its path."""
  weights: dict[int, core.Weight] = {}
  for path, v in variables.items():
    weight = getattr(v, 'lingo_weight', None) or core.Weight(
      path=path,
      name=v.name.removesuffix(':0'),
      owner=None,
      shape=tuple(v.shape),
      dtype=v.dtype,
      trainable=v.trainable,
      initial_value=v.read_value,
    )
    weights.setdefault(id(v), dataclasses.replace(weight, path=path, variable=v))
  return list(weights.values())


def Dense(grad: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
  """Returns a gradient as a dense float32 tensor."""
  return tf.cast(tf.convert_to_tensor(grad), tf.float32)


class StateStore:
  """Holds an optimizer's state in variables. It can be made inside `tf.function`."""

  def __init__(
    self,
    init_state: Callable[[dict[str, tf.Tensor]], dict[str, Any]],
    weights: Sequence[core.Weight],
  ) -> None:
    with tf.init_scope():
      state = init_state({w.path: tf.cast(w.variable, tf.float32) for w in weights})
      self._variables = tf.nest.map_structure(
        lambda value: tf.Variable(value, trainable=False), state
      )

  def Read(self) -> dict[str, Any]:
    return tf.nest.map_structure(tf.convert_to_tensor, self._variables)

  def Write(self, state: Mapping[str, Any]) -> list[Any]:
    """Assigns the entries that `state` has, and leaves the others."""
    written = {key: self._variables[key] for key in state}
    return tf.nest.flatten(
      tf.nest.map_structure(lambda v, x: v.assign(x), written, dict(state))
    )
