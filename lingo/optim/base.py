"""What an optimizer is: two pure functions, and state that is keyed by weight path."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import core
from lingo.config import Configurable, InstantiableParams
from lingo.core import shared_calls
from lingo.errors import ConfigError
from lingo.optim import variables

Tensors = dict[str, tf.Tensor]  # Keyed by weight path.
Slots = dict[str, tf.Tensor]  # One weight's state, keyed by slot name.
State = dict[str, Slots]  # Keyed by weight path.


class VarGrad(NamedTuple):
  """A variable and its gradient, which may be sparse."""

  var: tf.Variable
  grad: tf.Tensor | tf.IndexedSlices | None


@dataclasses.dataclass(frozen=True)
class Workers:
  """Workers that hold equal gradients and state, and so can split work on them."""

  index: int | tf.Tensor
  count: int
  all_reduce_sum: Callable[[tf.Tensor], tf.Tensor]


class Step(NamedTuple):
  """What an optimizer sees of one weight. `slots['count']` is 1 in the first step."""

  weight: core.Weight
  value: tf.Tensor
  grad: tf.Tensor
  slots: Slots
  lr: tf.Tensor


def Gate(active: tf.Tensor | None, new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
  """Returns `old` if `active` is False, and `new` if it is True or None."""
  return new if active is None else tf.where(active, new, old)


def MatrixShape(weight: core.Weight) -> tuple[int, int] | None:
  """Returns the matrix that `weight` acts as, or None for vectors and scalars.

  Attention's [D, N, H] is [D, N * H]. A convolution kernel, or a stack of experts, is
  [-1, out].
  """
  shape = weight.shape
  # Attention's biases have rank 2, so rank alone cannot tell.
  if len(shape) < 2 or weight.path.rpartition('.')[2] in ('b', 'bias'):
    return None
  split = 1 if len(shape) == 3 and 'experts' not in (weight.axes or ()) else -1
  rows, columns = math.prod(shape[:split]), math.prod(shape[split:])
  return (rows, columns) if min(rows, columns) > 1 else None


def SelectPaths(weights: Sequence[core.Weight], selectors: Sequence[str]) -> set[str]:
  """Returns the paths of the weights that any of `selectors` matches."""
  return {w.path for w in core.SelectWeights(weights, selectors)}


class Optimizer(Configurable):
  """The base of all optimizers. Values, gradients and slots are float32.

  One that treats each weight alone implements `_InitSlots`, `_Accumulate` and `_Move`.
  One that looks at several at once overrides `Update`.
  """

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('name', '', 'A label, for the reader of a config.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self.weights: dict[str, core.Weight] = {}
    self._store: variables.StateStore | None = None

  @property
  def compilable(self) -> bool:
    """Whether `Update` can run under XLA."""
    return True

  def Bind(
    self, weights: Sequence[core.Weight], model: Sequence[core.Weight] | None = None
  ) -> None:
    """Fixes the weights to train. Selectors search `model`, by default the same."""
    self.weights = {w.path: w for w in weights}

  def ShareWork(self, workers: Workers) -> None:
    """Lets an optimizer with costly steps split them. Most have nothing to split."""

  def InitState(self, values: Mapping[str, tf.Tensor]) -> State:
    """Returns each weight's first slots, among them `count`, its number of updates.

    That is an int64, since TensorFlow keeps an int32 variable off a GPU.
    """
    return {
      path: {'count': tf.zeros([], tf.int64), **self._InitSlots(weight, values[path])}
      for path, weight in self.weights.items()
    }

  def Update(
    self,
    values: Tensors,
    grads: Tensors,
    state: State,
    lr: tf.Tensor,
    active: Tensors | None = None,
  ) -> tuple[Tensors, State]:
    """Returns the values and the state after one step.

    A weight whose bool scalar in `active` is False keeps both.
    """
    active = active or {}
    # Weights that look alike share one trace, so depth adds little to start-up.
    steps: dict[object, Callable[..., tuple[tf.Tensor, Slots]]] = {}
    new_values, new_state = {}, {}
    for path, weight in self.weights.items():
      kind = self._Kind(weight)
      if kind not in steps:
        steps[kind] = shared_calls.Shared(functools.partial(self._UpdateOne, weight))
      new_values[path], new_state[path] = steps[kind](
        values[path], grads[path], state[path], lr, active.get(path)
      )
    return new_values, new_state

  def Apply(self, lr: tf.Tensor | float, var_grad: core.NestedMap) -> Any:
    """Updates a NestedMap of `VarGrad` in place, keeping the state in this object.

    In a graph, it returns the op that does so.
    """
    given = dict(var_grad.FlattenItems())
    weights = variables.Describe({path: vg.var for path, vg in given.items()})
    if self._store is None:
      self.Bind(weights)
      self._store = variables.StateStore(self.InitState, weights)
    for w in weights:
      if w.path not in self.weights or self.weights[w.path].variable is not w.variable:
        raise ConfigError(
          f'{type(self).__name__}.Apply was first called without the variable that is '
          f'now at {w.path!r}. Make one optimizer for each set of variables.'
        )
    pairs = {w.path: given[w.path] for w in weights if given[w.path].grad is not None}
    values = {k: tf.cast(w.variable, tf.float32) for k, w in self.weights.items()}
    grads = {
      k: variables.Dense(pairs[k].grad) if k in pairs else tf.zeros_like(value)
      for k, value in values.items()
    }
    values, state = self.Update(
      values, grads, self._store.Read(), tf.cast(lr, tf.float32)
    )
    with tf.control_dependencies(tf.nest.flatten([values, state])):
      moves = [v.assign(tf.cast(values[k], v.dtype)) for k, (v, _) in pairs.items()]
      return tf.group(moves, self._store.Write({path: state[path] for path in pairs}))

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    return {}

  def _Accumulate(self, step: Step) -> Slots:
    """Returns the slots that the gradient changes."""
    return {}

  def _Move(self, step: Step) -> tf.Tensor:
    """Returns the new value, given the slots after `_Accumulate`."""
    raise NotImplementedError(f'{type(self).__name__} must implement _Move.')

  def _Kind(self, weight: core.Weight) -> tuple[object, ...]:
    """Returns all that a step reads from `weight`: equal kinds share a trace."""
    return (weight.shape, MatrixShape(weight), weight.regularize, weight.is_table)

  def _UpdateOne(
    self,
    weight: core.Weight,
    value: tf.Tensor,
    grad: tf.Tensor,
    slots: Slots,
    lr: tf.Tensor,
    active: tf.Tensor | None,
  ) -> tuple[tf.Tensor, Slots]:
    counted = slots | {'count': slots['count'] + 1}
    new = counted | self._Accumulate(Step(weight, value, grad, counted, lr))
    # The move reads the gated slots, so XLA can update all of them in place. Gating
    # afterwards would keep the old slots alive, and cost a copy of each.
    slots = {name: Gate(active, new[name], slots[name]) for name in slots}
    return Gate(active, self._Move(Step(weight, value, grad, slots, lr)), value), slots

  def _RequireRange(self, low: float, high: float, *fields: str) -> None:
    """Checks that `low <= value < high` for each field."""
    for field in fields:
      value = self.params.Get(field)
      if not low <= value < high:
        bound = f' and below {high}' if high < math.inf else ''
        raise ConfigError(
          f'{type(self).__name__}.{field} must be at least {low}{bound}, not {value}.'
        )


class DecayingOptimizer(Optimizer):
  """An optimizer with decoupled weight decay: `w -= lr * (direction + decay * w)`."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('weight_decay', 0.01, 'Each step takes `lr * weight_decay` of a weight.')
    p.Define('decay_vectors', False, 'Whether biases and other vectors decay too.')
    p.Define('no_decay', [], 'Selectors of further weights that do not decay.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, math.inf, 'weight_decay')
    self._decayed: set[str] = set()

  def Bind(
    self, weights: Sequence[core.Weight], model: Sequence[core.Weight] | None = None
  ) -> None:
    super().Bind(weights, model)
    p = self.params
    self._decayed = {
      w.path
      for w in weights
      if p.weight_decay and w.regularize and (self._DecaysVectors() or MatrixShape(w))
    } - SelectPaths(model or weights, p.no_decay)

  def _DecaysVectors(self) -> bool:
    return self.params.decay_vectors

  def _Kind(self, weight: core.Weight) -> tuple[object, ...]:
    return (*super()._Kind(weight), weight.path in self._decayed)

  def _Descend(
    self, weight: core.Weight, value: tf.Tensor, direction: tf.Tensor, lr: tf.Tensor
  ) -> tf.Tensor:
    if weight.path in self._decayed:
      direction += self.params.weight_decay * value
    return value - lr * direction
