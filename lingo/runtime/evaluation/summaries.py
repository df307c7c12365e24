"""Collects what a model's layers give to `AddSummary`, by running it on one batch."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lingo import errors
from lingo.core import NestedMap, building, context
from lingo.core.summaries import Summary
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import Tensors
from lingo.runtime.step import batches


def AreMade(model: live_model.LiveModel) -> bool:
  """Whether any trace of the model so far has asked for one."""
  return building.BuildOf(model.task).has_summaries


class Collector:
  """`call(theta, step, batch)` runs `model`, which has no rewrite that hides calls."""

  def __init__(self, model: live_model.LiveModel, call: Callable[..., object]) -> None:
    self._model, self._call = model, call
    self._function = batches.PerShape(self._Run, xla=False)
    self._made: dict[Any, list[Summary]] = {}

  def __call__(self, weights: Tensors, step: int, batch: NestedMap) -> list[Summary]:
    values = [weights[path] for path in self._model.weights]
    inputs = NestedMap(step=tf.constant(step, tf.int64), batch=batch, weights=values)
    self._new: list[Summary] | None = None
    with live_model.BlamingTheConfig():
      results = tf.nest.map_structure(lambda x: x.numpy(), self._function(inputs))
    if self._new is not None:
      self._made[self._function.last] = self._new
    made = self._made[self._function.last]
    return [s._replace(value=x) for s, x in zip(made, results, strict=True)]

  def _Run(self, inputs: NestedMap) -> list[Any]:
    theta = self._model.Theta(
      dict(zip(self._model.weights, inputs.weights, strict=True))
    )
    made: list[Any] = []
    self._new = made
    with context.Changed(summaries=(tf.compat.v1.get_default_graph(), made)):
      self._call(theta, inputs.step, inputs.batch)
    return [summary.value for summary in made]


def Write(summaries: list[Summary], step: int) -> None:
  """Call it under a default writer."""
  for name, write, value in summaries:
    try:
      write(name, value, step)
    except (
      errors.UserError
    ) as e:  # Such as a missing extra, which should not end a run.
      errors.NoticeOnce(f'The summary {name!r} is left out. {e}')
