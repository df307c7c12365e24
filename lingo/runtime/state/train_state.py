"""`TrainState`: every tensor that a training step reads or changes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from lingo.optim import learner as learner_lib

Tensors = dict[str, Any]


class Key(NamedTuple):
  """Names one tensor of a state.

  Attributes:
    part: The field of `TrainState` that holds it.
    path: The weight that it belongs to, if any.
  """

  part: str
  path: str = ''
  learner: str = ''
  slot: str = ''

  def __str__(self) -> str:
    return ' '.join(filter(None, self))


class TrainState(NamedTuple):
  """Its leaves are tensors, variables, specs or values not yet read. Any may be left out.

  Attributes:
    weights: By path.
    optimizer: By learner, path and slot. A 16-bit weight has a float32 master copy there.
    averages: The moving averages of weights, by path.
    loss_scale: Under float16, its `scale` and `good_steps`.
  """

  weights: Tensors
  optimizer: dict[str, dict[str, Tensors]]
  averages: Tensors
  loss_scale: Tensors

  @classmethod
  def Of(cls, leaves: Mapping[Key, Any]) -> 'TrainState':
    state = cls({}, {}, {}, {})
    for key, x in leaves.items():
      if key.part == 'optimizer':
        state.optimizer.setdefault(key.learner, {}).setdefault(key.path, {})[
          key.slot
        ] = x
      else:
        getattr(state, key.part)[key.path or key.slot] = x
    return state

  @classmethod
  def OfWeights(cls, weights: Mapping[str, Any]) -> 'TrainState':
    return cls(dict(weights), {}, {}, {})

  def Leaves(self) -> dict[Key, Any]:
    return {
      **{Key('weights', path): x for path, x in self.weights.items()},
      **{
        Key('optimizer', path, learner, slot): x
        for learner, paths in self.optimizer.items()
        for path, slots in paths.items()
        for slot, x in slots.items()
      },
      **{Key('averages', path): x for path, x in self.averages.items()},
      **{Key('loss_scale', slot=slot): x for slot, x in self.loss_scale.items()},
    }

  def Map(self, fn: Callable[[Any], Any]) -> 'TrainState':
    return self.Of({key: fn(x) for key, x in self.Leaves().items()})

  def With(self, changed: 'TrainState') -> 'TrainState':
    return self.Of(self.Leaves() | changed.Leaves())

  def ForGradients(self) -> 'TrainState':
    """The parts that a forward and a backward pass read."""
    return self._replace(optimizer={}, averages={})

  def WithoutStaleMasters(self) -> 'TrainState':
    """Leaves out the master copy of any weight that has been assigned by hand."""

    def IsStale(path: str, master: Any) -> bool:
      weight = tf.convert_to_tensor(self.weights[path])
      return bool(
        tf.reduce_any(tf.cast(tf.convert_to_tensor(master), weight.dtype) != weight)
      )

    leaves = self.Leaves().items()
    return self.Of(
      {
        k: x
        for k, x in leaves
        if k.slot != learner_lib.MASTER or not IsStale(k.path, x)
      }
    )

  def ExactWeights(self, averaged: bool = False) -> Tensors:
    """Returns each weight by path: its average if asked, or else its master copy."""
    leaves = self.Leaves().items()
    masters = {key.path: x for key, x in leaves if key.slot == learner_lib.MASTER}
    return self.weights | masters | (self.averages if averaged else {})
