"""The first two parts of a step: gradients for part of a batch, and their reduction."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import core, errors
from lingo.core import context
from lingo.runtime import live_model, loss_scale
from lingo.runtime.live_model import Tensors

SAMPLES = 'num_samples_in_batch'


class Mean(NamedTuple):
  """Tensors that are means over examples of this total weight."""

  values: Tensors
  weight: tf.Tensor


class Contribution(NamedTuple):
  """What part of a batch gives to a step.

  Attributes:
    grads: By learner, the gradient of each weight that its loss depends on.
    metrics: By name, a `Mean` whose one value has the key ''.
    updates: New values of untrainable weights, by path.
  """

  grads: dict[str, Mean]
  metrics: dict[str, Mean]
  updates: Mean


def CallTask(
  task: Any, theta: core.NestedMap, step: Any, batch: core.NestedMap, **ambient: Any
) -> tuple[dict[str, tuple[tf.Tensor, tf.Tensor]], Tensors]:
  """Returns a task's float32 `(value, weight)` metrics, and its updates by path.

  `ambient` sets fields of the call context, such as `is_eval` or `rows`.
  """
  opened = dataclasses.replace(context.Context(step=step), **ambient)
  with context.Using(opened.Opened(task.params.random_seed)) as running:
    metrics, _ = task.FProp(theta, batch)
  assert running.side is not None
  for name, pair in metrics.items():
    if any(tf.convert_to_tensor(x).shape.num_elements() not in (1, None) for x in pair):
      raise errors.ConfigError(f'The metric {name!r} must be a pair of scalars.')
  scalars = {
    name: (_Scalar(value), _Scalar(weight)) for name, (value, weight) in metrics.items()
  }
  return scalars, running.side.updates


def _Scalar(x: Any) -> tf.Tensor:
  return tf.reshape(tf.cast(x, tf.float32), [])


def Differentiate(
  model: live_model.LiveModel,
  state: Mapping[str, tf.Tensor],
  step: Any,
  batch: core.NestedMap,
  **ambient: Any,
) -> Contribution:
  """Runs the task on `batch`. `state` holds the weights and the loss scale, if any."""
  scale = state.get(loss_scale.SCALE)
  with tf.GradientTape(len(model.learners) > 1, watch_accessed_variables=False) as tape:
    tape.watch([state[w.path] for learner in model.learners for w in learner.weights])
    metrics, updates = CallTask(model.task, model.Theta(state), step, batch, **ambient)
  grads = {}
  for learner in model.learners:
    if learner.loss_name not in metrics:
      raise errors.ConfigError(
        f'The task returns no metric {learner.loss_name!r} to minimise.'
        + errors.Suggest(learner.loss_name, metrics)
      )
    loss, weight = metrics[learner.loss_name]
    found = tape.gradient(loss, {w.path: state[w.path] for w in learner.weights}, scale)
    dense = {
      path: tf.cast(tf.convert_to_tensor(grad), tf.float32)
      for path, grad in found.items()
      if grad is not None
    }
    if not dense:
      raise errors.ConfigError(
        f'The metric {learner.loss_name!r} depends on no weight that its learner trains. '
        'Layers must read their weights from `theta`.'
      )
    if scale is not None:
      dense = {path: grad / scale for path, grad in dense.items()}
    grads[learner.params.name] = Mean(dense, weight)
  means = {name: Mean({'': v}, w) for name, (v, w) in metrics.items()}
  return Contribution(grads, means, Mean(updates, metrics[SAMPLES][0]))


def Combine(parts: Sequence[Contribution]) -> Contribution:
  """Returns what the whole gives, by weighting each part's means."""
  if len(parts) == 1:
    return parts[0]
  first = parts[0]
  return Contribution(
    {name: _Pool([p.grads[name] for p in parts]) for name in first.grads},
    {name: _Pool([p.metrics[name] for p in parts]) for name in first.metrics},
    _Pool([p.updates for p in parts]),
  )


def _Pool(means: Sequence[Mean]) -> Mean:
  total = tf.add_n([mean.weight for mean in means])
  shares = [tf.math.divide_no_nan(mean.weight, total) for mean in means]

  def Pooled(key: str) -> tf.Tensor:
    # A part that is all padding may hold 0/0.
    terms = [
      tf.where(share > 0, tf.cast(mean.values[key], tf.float32) * share, 0.0)
      for mean, share in zip(means, shares, strict=True)
    ]
    return tf.cast(tf.add_n(terms), means[0].values[key].dtype)

  return Mean({key: Pooled(key) for key in means[0].values}, total)
