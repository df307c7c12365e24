"""The first two parts of a step: gradients for part of a batch, and their reduction."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import core, errors, optim
from lingo.core import context
from lingo.rewrites import sequences
from lingo.runtime.state import live_model, loss_scale
from lingo.runtime.state.train_state import Tensors, TrainState

SAMPLES = 'num_samples_in_batch'

Pairs = dict[str, tuple[tf.Tensor, tf.Tensor]]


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
) -> tuple[Pairs, Tensors]:
  """Returns a task's float32 `(value, weight)` metrics, and its updates by path.

  `ambient` sets fields of the call context, such as `is_eval` or `rows`.
  """
  outer = context.Current()
  opened = dataclasses.replace(
    context.Context(step=step, summaries=outer.summaries, mesh=outer.mesh), **ambient
  )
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
  state: TrainState,
  step: Any,
  batch: core.NestedMap,
  share: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]] | None = None,
  **ambient: Any,
) -> Contribution:
  """Runs the task on `batch`.

  `share` maps the weight of a loss to a factor for that loss, and its gradients' weight.
  """
  scale = state.loss_scale.get(loss_scale.SCALE)
  ambient['sequence_runner'] = sequences.Sharing
  values, learners = state.weights, model.LearnersOf(batch)
  with tf.GradientTape(len(learners) > 1, watch_accessed_variables=False) as tape:
    tape.watch([values[w.path] for learner in learners for w in learner.weights])
    metrics, updates = CallTask(model.task, model.Theta(values), step, batch, **ambient)
  grads = {}
  for learner in learners:
    (loss, weight), seed = Loss(learner, metrics), scale
    if share:
      factor, weight = share(weight)
      seed = factor if scale is None else factor * scale
    found = tape.gradient(loss, {w.path: values[w.path] for w in learner.weights}, seed)
    dense = {k: Unscaled(grad, scale) for k, grad in found.items() if grad is not None}
    RequireGradients(learner, dense)
    grads[learner.params.name] = Mean(dense, weight)
  return Contribute(grads, metrics, updates)


def Loss(learner: optim.Learner, metrics: Pairs) -> tuple[tf.Tensor, tf.Tensor]:
  if learner.loss_name not in metrics:
    raise errors.ConfigError(
      f'The task returns no metric {learner.loss_name!r} to minimise.'
      + errors.Suggest(learner.loss_name, metrics)
    )
  return metrics[learner.loss_name]


def Unscaled(grad: Any, scale: tf.Tensor | None) -> tf.Tensor:
  dense = tf.cast(tf.convert_to_tensor(grad), tf.float32)
  return dense if scale is None else dense / scale


def RequireGradients(learner: optim.Learner, found: Tensors) -> None:
  if not found:
    raise errors.ConfigError(
      f'The metric {learner.loss_name!r} depends on no weight that its learner trains. '
      'Layers must read their weights from `theta`.'
    )


def Contribute(
  grads: dict[str, Mean], metrics: Pairs, updates: Tensors
) -> Contribution:
  means = {name: Mean({'': v}, w) for name, (v, w) in metrics.items()}
  return Contribution(grads, means, Mean(updates, metrics[SAMPLES][0]))


def Weighted(mean: Mean) -> Mean:
  """Returns float32 sums in the place of means, so that those of parts can be added."""
  values, weight = mean  # A part that is all padding may hold 0/0.
  sums = {k: tf.cast(x, tf.float32) * weight for k, x in values.items()}
  return Mean({k: tf.where(weight > 0, x, 0.0) for k, x in sums.items()}, weight)


def Averaged(sums: Mean) -> Mean:
  """Undoes `Weighted`."""
  values, weight = sums
  return Mean({k: tf.math.divide_no_nan(x, weight) for k, x in values.items()}, weight)


def MapMeans(fn: Callable[[Mean], Mean], given: Contribution) -> Contribution:
  return Contribution(
    {name: fn(mean) for name, mean in given.grads.items()},
    {name: fn(mean) for name, mean in given.metrics.items()},
    fn(given.updates),
  )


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
