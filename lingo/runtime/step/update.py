"""The last part of a step: a pure update of the state."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo.model import base_task
from lingo.optim import learner as learner_lib
from lingo.runtime.state import live_model, loss_scale
from lingo.runtime.state.train_state import Tensors, TrainState
from lingo.runtime.step import gradients

SKIPPED = 'skipped'


def Update(
  model: live_model.LiveModel,
  state: TrainState,
  step: tf.Tensor,
  given: gradients.Contribution,
  active: Mapping[str, tf.Tensor],
) -> tuple[TrainState, Tensors]:
  """Returns the part of the state that changes, and the step's metrics.

  If a loss, gradient or statistic is not finite, all but the loss scale stay as they are.

  Args:
    model: Says what to train, and how.
    state: The value of each of its variables.
    step: The global step.
    given: The whole batch's contribution.
    active: For a batch that may update only some weights, a bool scalar by path.
  """
  metrics = {name: mean.values[''] for name, mean in given.metrics.items()}
  updates = given.updates.values
  learners = [x for x in model.learners if x.params.name in given.grads]
  losses = [metrics[learner.loss_name] for learner in learners]
  floats = [x for x in (*losses, *updates.values()) if x.dtype.is_floating]
  finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in floats])
  moved = {
    k: tf.where(active[k], x, state.weights[k]) if active else x
    for k, x in updates.items()
  }
  new, guarded = TrainState.OfWeights(moved), TrainState.Of({})
  is_alone = len(learners) == 1  # It then guards its own results, which is faster.
  for learner in learners:
    name = learner.params.name
    values: Tensors = {
      w.path: new.weights.get(w.path, state.weights[w.path]) for w in learner.weights
    }
    grads = given.grads[name].values
    unused = {k: tf.zeros(x.shape) for k, x in values.items() if k not in grads}
    result = learner.Update(
      values,
      grads | unused,
      learner_lib.Flat(state.optimizer.get(name, {})),
      step - model.stage.start,
      dict(active) | dict.fromkeys(unused, tf.constant(False)),
      commit_if=finite if is_alone else None,
      **_Adjustment(model, learner, values),
    )
    changed = guarded if is_alone else new
    changed.weights.update(result.values)
    changed.optimizer[name] = learner_lib.ByWeight(result.state)
    finite &= result.finite
    metrics |= {k if is_alone else f'{k}/{name}': x for k, x in result.metrics.items()}
    if is_alone and model.TaskOf(learner) is not model.task:
      metrics |= {f'{name.partition(".")[0]}/{k}': x for k, x in result.metrics.items()}
  new.averages.update(
    _Averages(model, state, state.weights | new.weights | guarded.weights, step)
  )
  old = state.Leaves()
  kept = {key: tf.where(finite, x, old[key]) for key, x in new.Leaves().items()}
  new = guarded.With(TrainState.Of(kept))
  metrics[SKIPPED] = tf.cast(~finite, tf.float32)
  if state.loss_scale:
    new.loss_scale.update(loss_scale.NextState(state.loss_scale, finite))
    metrics['loss_scale'] = state.loss_scale[loss_scale.SCALE]
  return new, metrics


def _Adjustment(
  model: live_model.LiveModel, learner: Any, values: Tensors
) -> dict[str, Any]:
  """The task sees each weight as a variable, for its name; on a mesh, as its value."""
  task = model.TaskOf(learner)
  if type(task).AdjustGradients is base_task.BaseTask.AdjustGradients:
    return {}
  shown = {
    w.path: dataclasses.replace(w, variable=values[w.path]) if w.variable is None else w
    for w in learner.weights
  }
  vmap = task.MapWeights(lambda w: (shown.get(w.path) or w).variable)
  return {
    'adjust': learner_lib.Adjuster(task.AdjustGradients, vmap, list(shown.values()))
  }


def _Averages(
  model: live_model.LiveModel, state: TrainState, weights: Tensors, step: tf.Tensor
) -> Tensors:
  if not state.averages:
    return {}
  s = tf.cast(step - model.stage.start, tf.float32)
  rate = 1 - tf.minimum(model.task.params.train.ema_decay, (1 + s) / (10 + s))
  return {
    path: x + rate * (tf.cast(weights[path], tf.float32) - x)
    for path, x in state.averages.items()
  }
