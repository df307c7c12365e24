"""The learner turns gradients into new weights: regularise, clip, then optimize."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import core
from lingo.config import Configurable, InstantiableParams
from lingo.core import kernels
from lingo.errors import ConfigError, Suggest
from lingo.optim import base, elementwise, norm_tracker, schedules, variables
from lingo.optim.base import Tensors

MASTER = 'master'  # The slot of a 16-bit weight's float32 copy.
_LOW_PRECISION = (tf.bfloat16, tf.float16)
_NON_NEGATIVE = (
  'learning_rate',
  'l2_regularizer_weight',
  'l1_regularizer_weight',
  'clip_gradient_norm_to_value',
  'clip_gradient_single_norm_to_value',
  'grad_norm_to_clip_to_zero',
)


class UpdateResult(NamedTuple):
  """New values and state, which are fit to commit only if `finite`."""

  values: Tensors
  state: Tensors
  metrics: dict[str, tf.Tensor]
  finite: tf.Tensor


def Flat(state: base.State) -> Tensors:
  return {f'{path}/{k}': x for path, slots in state.items() for k, x in slots.items()}


def ByWeight(state: Mapping[str, tf.Tensor]) -> base.State:
  """Undoes `Flat`."""
  nested: base.State = {}
  for key, x in state.items():
    path, _, slot = key.rpartition('/')
    nested.setdefault(path, {})[slot] = x
  return nested


def _SumOfSquares(x: tf.Tensor) -> tf.Tensor:
  return 2 * tf.nn.l2_loss(x)


def _Masked(active: Mapping[str, tf.Tensor], path: str, x: tf.Tensor) -> tf.Tensor:
  return tf.where(active[path], x, 0.0) if path in active else x


def Adjuster(
  adjust: Callable[[core.NestedMap], Any],
  vmap: core.NestedMap,
  weights: Sequence[core.Weight],
) -> Callable[[Tensors], Tensors]:
  """Turns a function of `VarGrad`s, nested as `vmap` is, into one of gradients by path.

  Each of `weights` has its `variable` in `vmap`. One that `adjust` drops gets zeros.
  """

  def Adjusted(grads: Tensors) -> Tensors:
    paths = {id(w.variable): w.path for w in weights}
    unseen = dict(paths)  # A shared weight is given once.
    given = vmap.Filter(lambda v: unseen.pop(id(v), None))
    pairs = adjust(
      given.Transform(lambda v: base.VarGrad(v, grads[paths[id(v)]]))
    ).Flatten()
    if not all(id(variable) in paths for variable, _ in pairs):
      raise ConfigError(
        'AdjustGradients must return each gradient with the `var` that it had.'
      )
    found = {paths[id(v)]: variables.Dense(g) for v, g in pairs if g is not None}
    return {k: found[k] if k in found else tf.zeros_like(g) for k, g in grads.items()}

  return Adjusted


class Learner(Configurable):
  """Minimises one loss over a set of weights."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('name', 'loss', 'Tells the learners of one task apart.')
    p.Define('loss_name', None, 'The metric to minimise. None means `name`.')
    p.Define('learning_rate', 0.0, 'Multiplies the value of `lr_schedule`.')
    p.Define('lr_schedule', schedules.ContinuousSchedule.Params(), 'The schedule.')
    p.Define('optimizer', elementwise.Adam.Params(), 'The optimizer.')
    p.Define('l2_regularizer_weight', None, 'Adds this times w to the gradient.')
    p.Define('l1_regularizer_weight', None, 'Adds this times sign(w) to the gradient.')
    p.Define('clip_gradient_norm_to_value', 0.0, 'If set, caps the global norm.')
    p.Define('clip_gradient_single_norm_to_value', 0.0, 'If set, caps each norm.')
    p.Define('grad_norm_to_clip_to_zero', 0.0, 'If set, zeroes gradients of this norm.')
    p.Define('grad_norm_tracker', None, 'If set, a GradNormTracker zeroes outliers.')
    p.Define('bprop_variable_filter', None, 'A regex: train only names that match.')
    p.Define('bprop_variable_exclusion', None, 'A regex: leave names that match.')
    p.Define('freeze', [], 'Selectors of weights to leave as they are.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    for field in _NON_NEGATIVE:
      if not (p.Get(field) or 0) >= 0:
        raise ConfigError(f'{field} must be 0 or more, not {p.Get(field)}.')
    if p.clip_gradient_single_norm_to_value and p.clip_gradient_norm_to_value:
      raise ConfigError(
        'Both clip_gradient_norm_to_value and clip_gradient_single_norm_to_value are '
        'set. Set one of them to 0.'
      )
    if p.clip_gradient_single_norm_to_value and p.grad_norm_to_clip_to_zero:
      logging.getLogger(__name__).warning(
        'clip_gradient_single_norm_to_value replaces grad_norm_to_clip_to_zero.'
      )
    self.lr_schedule: schedules.BaseSchedule = p.lr_schedule.Instantiate()
    self.optimizer: base.Optimizer = p.optimizer.Instantiate()
    self._tracker = p.grad_norm_tracker and p.grad_norm_tracker.Instantiate()
    self.weights: list[core.Weight] = []
    self._store: variables.StateStore | None = None

  @property
  def loss_name(self) -> str:
    """The key, among a task's metrics, of the loss to minimise."""
    return self.params.loss_name or self.params.name

  def LearningRate(self, step: tf.Tensor | int | None = None) -> tf.Tensor:
    """Returns the rate at `step`, which defaults to the global step."""
    return self.params.learning_rate * schedules.ValueAt(self.lr_schedule, step)

  def Bind(self, weights: Sequence[core.Weight]) -> None:
    """Chooses `self.weights`, those to train, from all the weights of a model."""
    self.weights = self._Choose(weights)
    self.optimizer.Bind(self.weights, weights)

  def InitState(self, values: Mapping[str, tf.Tensor]) -> Tensors:
    """Returns the state before the first step, keyed '<weight path>/<slot>'."""
    exact = {w.path: tf.cast(values[w.path], tf.float32) for w in self._Bound()}
    state = self.optimizer.InitState(exact)
    for weight in self.weights:
      if weight.dtype in _LOW_PRECISION:
        state[weight.path][MASTER] = exact[weight.path]
    if self._tracker:  # Its statistics ride with the first weight's slots.
      state[self.weights[0].path] |= dict.fromkeys(norm_tracker.SLOTS, tf.zeros([]))
    return Flat(state)

  def Update(
    self,
    values: Mapping[str, tf.Tensor],
    grads: Mapping[str, tf.Tensor],
    state: Mapping[str, tf.Tensor],
    step: tf.Tensor | int,
    active: Mapping[str, tf.Tensor] | None = None,
    commit_if: tf.Tensor | bool | None = None,
    adjust: Callable[[Tensors], Tensors] | None = None,
  ) -> UpdateResult:
    """Returns the result of one step, and changes nothing.

    Args:
      values: The value of each of `self.weights`, by path.
      grads: Their dense float32 gradients.
      state: From `InitState` or the last `Update`.
      step: The step for the schedule.
      active: Bool scalars by path. A weight that is False here keeps its value and
        state, and is left out of the norms.
      commit_if: If given, the old values and state come back unless both this bool
        scalar and `finite` hold. That is faster than selecting them afterwards.
      adjust: Changes the gradients, after L1 and L2 terms and before clipping.
    """
    active = active or {}
    slots: base.State = {w.path: {} for w in self._Bound()} | ByWeight(state)
    masters = {k: slots[k].pop(MASTER) for k in slots if MASTER in slots[k]}
    exact = {k: tf.cast(masters.get(k, values[k]), tf.float32) for k in slots}

    regularized, metrics = self._Regularize(exact, grads, active)
    clipped, clip_metrics, finite = self._Clip((adjust or dict)(regularized), active)
    squares = [_Masked(active, k, _SumOfSquares(x)) for k, x in exact.items()]
    schedule = schedules.ValueAt(self.lr_schedule, step)
    lr = self.params.learning_rate * schedule
    metrics |= clip_metrics
    metrics['var_norm/all'] = tf.sqrt(tf.add_n(squares))
    metrics |= {'lr_schedule': schedule, 'learning_rate': lr}

    gates = dict(active)
    if commit_if is not None:
      commit, lr = kernels.Opaque(tf.logical_and(finite, commit_if), tf.identity(lr))
      gates = {k: active[k] & commit if k in active else commit for k in slots}
    first, tracked = self.weights[0].path, {}
    if self._tracker:
      old = {name: slots[first].pop(name) for name in norm_tracker.SLOTS}
      drops, new = self._tracker.Update(metrics['grad_norm/all'], old)
      clipped = {k: g * tf.cast(~drops, g.dtype) for k, g in clipped.items()}
      metrics['grad_scale_all'] = tf.where(drops, 0.0, metrics['grad_scale_all'])
      is_kept = finite if commit_if is None else commit
      tracked = {name: tf.where(is_kept, new[name], x) for name, x in old.items()}
    exact, slots = self.optimizer.Update(exact, clipped, slots, lr, gates)
    slots[first] = slots[first] | tracked
    for path in masters:
      slots[path][MASTER] = exact[path]
    new_values = {k: tf.cast(exact[k], values[k].dtype) for k in exact}
    return UpdateResult(new_values, Flat(slots), metrics, finite)

  def GetTrainableVariables(self, vmap: core.NestedMap) -> core.NestedMap:
    """Returns the part of a NestedMap of variables that this learner trains."""
    chosen = self._Choose(variables.Describe(dict(vmap.FlattenItems())))
    kept = {id(w.variable) for w in chosen}
    return vmap.Filter(lambda variable: id(variable) in kept)

  def Apply(
    self,
    metrics: Mapping[str, Any],
    vmap: core.NestedMap,
    *,
    gradient_adjuster: Any = None,
  ) -> tuple[list[tf.Tensor], tf.Operation, dict[str, tuple[tf.Tensor, tf.Tensor]]]:
    """Takes a step in place, inside the `tf.function` that computed `metrics`.

    The state lives in this object. The caller advances the global step.

    Returns:
      The losses, an op to depend on, and the learner's metrics as (value, weight).
    """
    if tf.executing_eagerly():
      raise ConfigError(
        'Learner.Apply needs a graph to differentiate. Call it inside the tf.function '
        'that computes the loss, or pass gradients from a tape to Learner.Update.'
      )
    if self.loss_name not in metrics:
      raise ConfigError(
        f'There is no metric {self.loss_name!r} to minimise.'
        + Suggest(self.loss_name, metrics)
      )
    if self._store is None:
      self.Bind(variables.Describe(dict(vmap.FlattenItems())))
      self._store = variables.StateStore(self.InitState, self.weights)
    loss = metrics[self.loss_name][0]
    found = tf.gradients(loss, [w.variable for w in self.weights])
    values = {w.path: tf.convert_to_tensor(w.variable) for w in self.weights}
    grads, active = {}, {}
    for (path, value), grad in zip(values.items(), found, strict=True):
      if grad is None:
        grad, active[path] = tf.zeros_like(value), tf.constant(False)
      grads[path] = variables.Dense(grad)
    step = core.GetGlobalStep()
    adjust = gradient_adjuster and Adjuster(gradient_adjuster, vmap, self.weights)
    new = self.Update(values, grads, self._store.Read(), step, active, True, adjust)
    with tf.control_dependencies(tf.nest.flatten([new.values, new.state, new.metrics])):
      moves = [w.variable.assign(new.values[w.path]) for w in self.weights]
      op = tf.group(moves, self._store.Write(new.state))
    return [loss], op, {k: (x, tf.ones([])) for k, x in new.metrics.items()}

  def _Bound(self) -> list[core.Weight]:
    if not self.weights:
      raise RuntimeError('Call Learner.Bind(layer.Weights()) first.')
    return self.weights

  def _Choose(self, weights: Sequence[core.Weight]) -> list[core.Weight]:
    p = self.params
    paths = {w.path for w in weights if w.trainable}
    if p.bprop_variable_filter:
      paths &= self._Search('bprop_variable_filter', weights)
    if p.bprop_variable_exclusion:
      paths -= self._Search('bprop_variable_exclusion', weights)
    paths -= base.SelectPaths(weights, p.freeze)
    if not paths:
      raise ConfigError(
        f'Learner {p.name!r} has no weight to train. Check that the model has one, and '
        'the fields freeze, bprop_variable_filter and bprop_variable_exclusion.'
      )
    return [w for w in weights if w.path in paths]

  def _Search(self, field: str, weights: Sequence[core.Weight]) -> set[str]:
    pattern = self.params.Get(field)
    try:
      paths = {w.path for w in weights if re.search(pattern, w.name)}
    except re.error as e:
      raise ConfigError(f'{field}={pattern!r} is not a regular expression: {e}.') from e
    if not paths:
      raise ConfigError(
        f'{field}={pattern!r} matches no variable name.'
        + Suggest(pattern, [w.name for w in weights])
      )
    return paths

  def _Regularize(
    self,
    values: Tensors,
    grads: Mapping[str, tf.Tensor],
    active: Mapping[str, tf.Tensor],
  ) -> tuple[Tensors, dict[str, tf.Tensor]]:
    """Returns the gradients with the L2 and L1 terms added, and those losses."""
    l2, l1 = self.params.l2_regularizer_weight, self.params.l1_regularizer_weight
    result = {path: grads[path] for path in values}
    given = {'l2_loss': l2, 'l1_loss': l1}
    losses = {name: tf.zeros([]) for name, scale in given.items() if scale is not None}
    for weight in self.weights:
      if not (weight.regularize and (l2 or l1)):
        continue
      path, value = weight.path, values[weight.path]
      if weight.is_table:  # Only the rows that the batch looked up.
        touched = tf.reduce_any(tf.not_equal(grads[path], 0.0), -1, keepdims=True)
        value = tf.where(touched, value, 0.0)
      if l2:
        result[path] += l2 * value
        losses['l2_loss'] += _Masked(active, path, l2 / 2 * _SumOfSquares(value))
      if l1:
        result[path] += l1 * tf.sign(value)
        losses['l1_loss'] += _Masked(active, path, l1 * tf.reduce_sum(tf.abs(value)))
    return result, losses

  def _Clip(
    self, grads: Tensors, active: Mapping[str, tf.Tensor]
  ) -> tuple[Tensors, dict[str, tf.Tensor], tf.Tensor]:
    """Returns the clipped gradients, metrics, and whether the gradients are finite."""
    p = self.params
    squares = {k: _Masked(active, k, _SumOfSquares(g)) for k, g in grads.items()}
    norm = tf.sqrt(tf.add_n(list(squares.values())))
    finite = tf.math.is_finite(norm)
    scale = tf.ones([])
    if cap := p.clip_gradient_single_norm_to_value:
      grads = {
        k: g * tf.minimum(1.0, cap * tf.math.rsqrt(squares[k]))
        for k, g in grads.items()
      }
    elif p.clip_gradient_norm_to_value or p.grad_norm_to_clip_to_zero:
      if p.clip_gradient_norm_to_value:
        scale = tf.minimum(1.0, p.clip_gradient_norm_to_value / norm)
      if p.grad_norm_to_clip_to_zero:
        scale = tf.where(norm >= p.grad_norm_to_clip_to_zero, 0.0, scale)
      (scale,) = kernels.Opaque(scale)
      grads = {k: g * scale for k, g in grads.items()}
    metrics = {
      'grad_norm/all': norm,
      'grad_scale_all': tf.where(finite, scale, 0.0),
      'has_nan_or_inf': tf.cast(~finite, tf.float32),
    }
    return grads, metrics, finite
