"""Collects what a model's layers give to `AddSummary`, by running it on one batch."""

from typing import Any

import tensorflow as tf

from lingo import errors
from lingo.core import NestedMap, building, context
from lingo.core.summaries import Summary
from lingo.runtime.parallel import plan
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import Tensors
from lingo.runtime.step import forward


def AreMade(model: live_model.LiveModel) -> bool:
  """Whether any trace of the model so far has asked for one."""
  return building.BuildOf(model.task).has_summaries


class Collector:
  """Runs `call` where `model` is. It has no rewrite that hides the calls of layers."""

  def __init__(self, model: live_model.LiveModel, call: forward.Function) -> None:
    self._call, self._function = call, plan.Forward(model, self._Run)
    self._made: dict[Any, list[Summary]] = {}

  def __call__(
    self, step: int, batch: NestedMap, weights: Tensors | None = None
  ) -> list[Summary]:
    self._new: list[Summary] | None = None
    results = self._function(step, batch, weights)
    if self._new is not None:
      self._made[self._function.last] = self._new
    made = self._made[self._function.last]
    return [s._replace(value=x) for s, x in zip(made, results, strict=True)]

  def _Run(self, weights: Tensors, step: tf.Tensor, batch: NestedMap) -> list[Any]:
    made: list[Any] = []
    self._new = made
    with context.Changed(summaries=(tf.compat.v1.get_default_graph(), made)):
      self._call(weights, step, batch)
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
