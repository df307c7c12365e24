"""Replays a step that was not finite, to find the layer where that began."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from lingo import core
from lingo.core import intercept, recording, tf_internals
from lingo.runtime.state import live_model, loss_scale
from lingo.runtime.state.train_state import TrainState
from lingo.runtime.step import gradients


def _AllFinite(tensors: Iterable[Any]) -> bool:
  dense = (tf.convert_to_tensor(x) for x in tensors if x is not None)
  return all(tf.reduce_all(tf.math.is_finite(x)) for x in dense if x.dtype.is_floating)


def Diagnose(
  model: live_model.LiveModel,
  state: TrainState,
  step: int,
  batch: core.NestedMap,
) -> str:
  """Returns a sentence that names the cause.

  Args:
    model: A dry build, without rewrites that hide the calls of layers.
    state: The variables' values before the step.
    step: The step to replay, eagerly.
    batch: Its batch.
  """
  batch = batch.Transform(tf.convert_to_tensor)
  state = state.ForGradients().Map(tf.convert_to_tensor)
  values = state.weights
  for kind, items in (
    ('input feature', batch.FlattenItems()),
    ('weight', values.items()),
  ):
    if bad := [key for key, x in items if not _AllFinite([x])]:
      return f'The {kind} {bad[0]} is not finite.'
  with recording.RecordCalls(model.task) as calls, tf.GradientTape() as tape:
    tape.watch([x for x in values.values() if x.dtype.is_floating])
    try:
      metrics, _ = gradients.CallTask(model.task, model.Theta(values), step, batch)
    except tf.errors.InvalidArgumentError as e:
      cause = tf_internals.Cause(e)
      return f'The layer {intercept.BlamedLayer(e)} fails: {cause}.'
    loss = tf.add_n([metrics[x.loss_name][0] for x in model.LearnersOf(batch)])
  for call in calls:
    if not _AllFinite(call.outputs):
      return (
        f'The first layer with a non-finite output is {intercept.Describe(call.layer)}.'
      )
  sources = [
    (
      c.outputs,
      c.inputs + [values[w.path] for w in c.layer.OwnWeights().values() if w.trainable],
    )
    for c in calls
  ]
  found = tape.gradient(loss, sources, state.loss_scale.get(loss_scale.SCALE))
  # Those that were given a finite gradient, and passed on one that was not.
  culprits = [
    call.layer
    for call, (given, passed) in zip(calls, found, strict=True)
    if _AllFinite(given) and not _AllFinite(passed)
  ]
  for layer in reversed(culprits):
    if not any(other is not layer and other in culprits for other in layer.Layers()):
      return (
        f'The first layer with a non-finite gradient is {intercept.Describe(layer)}.'
      )
  return (
    "Every layer's output and gradient is finite in a replay, so the loss or the norm of "
    'the gradient overflowed. Try a lower learning rate.'
  )
