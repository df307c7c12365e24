"""Optimizers that hand some of their weights to other optimizers."""

import functools
import math
from collections.abc import Mapping, Sequence

import tensorflow as tf

from lingo import config, core
from lingo.config import InstantiableParams
from lingo.core import shared_calls
from lingo.optim import base, elementwise
from lingo.optim.base import Slots, State, Tensors


class CompositeOptimizer(base.Optimizer):
  """Trains each weight with the first of `groups` that selects it, else `default`."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('groups', [], 'Made by `CompositeOptimizer.Group`, in order of priority.')
    p.Define('default', elementwise.AdamW.Params(), 'Trains the other weights.')
    return p

  @staticmethod
  def Group(
    select: Sequence[str], optimizer: InstantiableParams, lr_scale: float = 1.0
  ) -> config.Params:
    """Returns an entry for `groups`."""
    p = config.Params()
    p.Define('select', select, 'Selectors of the weights in this group.')
    p.Define('optimizer', optimizer, 'The optimizer of the selected weights.')
    p.Define('lr_scale', lr_scale, 'Multiplies their learning rate.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self._parts = [g.optimizer.Instantiate() for g in p.groups]
    self._parts.append(p.default.Instantiate())

  @property
  def compilable(self) -> bool:
    return all(part.compilable for part in self._parts)

  def Bind(
    self, weights: Sequence[core.Weight], model: Sequence[core.Weight] | None = None
  ) -> None:
    super().Bind(weights, model)
    model = model or weights
    for group, part in zip(self.params.groups, self._parts[:-1], strict=True):
      selected = base.SelectPaths(model, group.select)
      part.Bind([w for w in weights if w.path in selected], model)
      weights = [w for w in weights if w.path not in selected]
    self._parts[-1].Bind(weights, model)

  def ShareWork(self, workers: base.Workers) -> None:
    for part in self._parts:
      part.ShareWork(workers)

  def InitState(self, values: Mapping[str, tf.Tensor]) -> State:
    return {k: s for part in self._parts for k, s in part.InitState(values).items()}

  def Update(
    self,
    values: Tensors,
    grads: Tensors,
    state: State,
    lr: tf.Tensor,
    active: Tensors | None = None,
  ) -> tuple[Tensors, State]:
    new_values: Tensors = {}
    new_state: State = {}
    for part, rate in zip(self._parts, self._Rates(lr), strict=True):
      part_values, part_state = part.Update(values, grads, state, rate, active)
      new_values |= part_values
      new_state |= part_state
    return new_values, new_state

  def _Rates(self, lr: tf.Tensor) -> list[tf.Tensor]:
    return [*(lr * g.lr_scale for g in self.params.groups), lr]


class MatrixOptimizer(base.DecayingOptimizer):
  """Trains the hidden matrices itself, and leaves vectors and tables to `fallback`.

  A subclass implements `_InitSlots` and `_Directions`.
  """

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Delete('decay_vectors')
    p.Define('fallback', elementwise.AdamW.Params(), 'Trains vectors and tables.')
    p.Define('fallback_lr_scale', 1.0, 'Multiplies the learning rate of `fallback`.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, math.inf, 'fallback_lr_scale')
    self._fallback: base.Optimizer = self.params.fallback.Instantiate()
    self._shapes: dict[str, tuple[int, int]] = {}

  @property
  def compilable(self) -> bool:
    return self._fallback.compilable

  def Bind(
    self, weights: Sequence[core.Weight], model: Sequence[core.Weight] | None = None
  ) -> None:
    super().Bind(weights, model)
    self._shapes = {
      w.path: shape
      for w in weights
      if (shape := base.MatrixShape(w)) and not w.is_table
    }
    others = [w for w in weights if w.path not in self._shapes]
    self._fallback.Bind(others, model or weights)

  def ShareWork(self, workers: base.Workers) -> None:
    self._fallback.ShareWork(workers)

  def InitState(self, values: Mapping[str, tf.Tensor]) -> State:
    return self._fallback.InitState(values) | {
      k: {
        'count': tf.zeros([], tf.int64),
        **self._InitSlots(self.weights[k], values[k]),
      }
      for k in self._shapes
    }

  def Update(
    self,
    values: Tensors,
    grads: Tensors,
    state: State,
    lr: tf.Tensor,
    active: Tensors | None = None,
  ) -> tuple[Tensors, State]:
    new_values, new_state = self._fallback.Update(
      values, grads, state, lr * self.params.fallback_lr_scale, active
    )
    active = active or {}
    one = tf.ones([], tf.int64)
    counted = {k: {**state[k], 'count': state[k]['count'] + one} for k in self._shapes}
    directions, changed = self._Directions(grads, counted, active)
    moves: dict[object, shared_calls.Shared] = {}
    for path in self._shapes:
      weight = self.weights[path]
      move = shared_calls.Shared(functools.partial(self._MoveMatrix, weight))
      new_values[path], new_state[path] = moves.setdefault(self._Kind(weight), move)(
        values[path], directions[path], state[path], changed[path], lr, active.get(path)
      )
    return new_values, new_state

  def _MoveMatrix(
    self,
    weight: core.Weight,
    value: tf.Tensor,
    direction: tf.Tensor,
    slots: Slots,
    changed: Slots,
    lr: tf.Tensor,
    active: tf.Tensor | None,
  ) -> tuple[tf.Tensor, Slots]:
    moved = self._Descend(weight, value, tf.reshape(direction, weight.shape), lr)
    new = slots | {'count': slots['count'] + 1} | changed
    gated = {name: base.Gate(active, x, slots[name]) for name, x in new.items()}
    return base.Gate(active, moved, value), gated

  def _DecaysVectors(self) -> bool:
    return False

  def _Directions(
    self, grads: Tensors, state: State, active: Tensors
  ) -> tuple[Tensors, State]:
    """Returns each matrix's direction of descent, and the slots that changed."""
    raise NotImplementedError(f'{type(self).__name__} must implement _Directions.')
