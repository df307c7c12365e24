"""The last two parts of a step: a pure update, and one commit."""

from collections.abc import Mapping

import tensorflow as tf

from lingo.runtime import gradients, live_model, loss_scale
from lingo.runtime.live_model import Tensors

SKIPPED = 'skipped'


def Update(
  model: live_model.LiveModel,
  state: Tensors,
  step: tf.Tensor,
  given: gradients.Contribution,
  active: Mapping[str, tf.Tensor],
) -> tuple[Tensors, Tensors]:
  """Returns the variables that change, by key, and the step's metrics.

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
  losses = [metrics[learner.loss_name] for learner in model.learners]
  floats = [x for x in (*losses, *updates.values()) if x.dtype.is_floating]
  finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in floats])
  new = {
    k: tf.where(active[k], x, state[k]) if active else x for k, x in updates.items()
  }
  guarded: Tensors = {}
  for learner in model.learners:
    prefix, name = live_model.OptimizerPrefix(learner), learner.params.name
    values = {w.path: new.get(w.path, state[w.path]) for w in learner.weights}
    grads = given.grads[name].values
    unused = {k: tf.zeros(x.shape) for k, x in values.items() if k not in grads}
    is_alone = (
      len(model.learners) == 1
    )  # It then guards its own results, which is faster.
    result = learner.Update(
      values,
      grads | unused,
      {k.removeprefix(prefix): x for k, x in state.items() if k.startswith(prefix)},
      step - model.stage.start,
      dict(active) | dict.fromkeys(unused, tf.constant(False)),
      commit_if=finite if is_alone else None,
    )
    changed = result.values | {prefix + k: x for k, x in result.state.items()}
    (guarded if is_alone else new).update(changed)
    finite &= result.finite
    metrics |= {k if is_alone else f'{k}/{name}': x for k, x in result.metrics.items()}
  new |= _Averages(model, state, new | guarded, step)
  new = guarded | {key: tf.where(finite, x, state[key]) for key, x in new.items()}
  metrics[SKIPPED] = tf.cast(~finite, tf.float32)
  if loss_scale.SCALE in state:
    new |= loss_scale.NextState(state, finite)
    metrics['loss_scale'] = state[loss_scale.SCALE]
  return new, metrics


def _Averages(
  model: live_model.LiveModel, state: Tensors, new: Tensors, step: tf.Tensor
) -> Tensors:
  keys = [key for key in state if key.startswith('ema/')]
  if not keys:
    return {}
  s = tf.cast(step - model.stage.start, tf.float32)
  rate = 1 - tf.minimum(model.task.params.train.ema_decay, (1 + s) / (10 + s))
  return {
    key: state[key]
    + rate * (tf.cast(new[key.removeprefix('ema/')], tf.float32) - state[key])
    for key in keys
  }


def Commit(model: live_model.LiveModel, new: Tensors) -> None:
  for key, value in new.items():
    model.variables[key].assign(value, read_value=False)
