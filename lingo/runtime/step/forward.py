"""A function of a model's weights that changes nothing: to evaluate, decode or summarize."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lingo.core import NestedMap
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import Tensors
from lingo.runtime.step import batches, kept_traces

# Takes the weights by path, the step and a batch.
Function = Callable[[Tensors, tf.Tensor, NestedMap], Any]


class Forward:
  """It does not use XLA: compiling would take longer than most evaluations do.

  Attributes:
    last: Stands for the trace that ran last.
  """

  def __init__(
    self,
    model: live_model.LiveModel,
    fn: Function,
    any_shape: bool = False,
    kept_as: str = '',
  ) -> None:
    """`kept_as` names `fn` among the traces that are kept, if it is to be one."""
    self._model, self._fn = model, fn
    self._function = batches.PerShape(self._Run, False, any_shape)
    self.last: Any = None
    if kept_as:
      self._function.source = lambda shapes, trace: kept_traces.Get(
        model, (kept_as, shapes), lambda: (trace(), None)
      )[0]

  def __call__(
    self, step: int, batch: NestedMap, weights: Tensors | None = None
  ) -> Any:
    """Returns a nest of arrays. By default, `weights` are the model's `EvalValues`."""
    values = [weights[path] for path in self._model.weights] if weights else []
    inputs = NestedMap(step=tf.constant(step, tf.int64), batch=batch, weights=values)
    with live_model.BlamingTheConfig():
      results = self._function(inputs)
    self.last = self._function.last
    return tf.nest.map_structure(lambda x: x.numpy() if tf.is_tensor(x) else x, results)

  def _Run(self, inputs: NestedMap) -> Any:
    pairs = zip(self._model.weights.values(), inputs.weights, strict=False)
    given = {weight.path: tf.ensure_shape(x, weight.shape) for weight, x in pairs}
    return self._fn(given or self._model.EvalValues(), inputs.step, inputs.batch)
