"""Traces ported preprocessing, which was written for a graph and is slow op by op."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core
from lingo.compat import _adapting
from lingo.core import context

_CHECKED_CALLS = 2
_MOST_TRACES = 32


class Traced:
  """Calls a ported `fn` as a graph, if that gives the eager results at first."""

  def __init__(self, fn: Callable[[Any], Any], seed: int | None) -> None:
    self._fn, self._seed = fn, seed
    self._traces: dict[str, Any] = {}
    self._checks_left, self._is_usable = _CHECKED_CALLS, _adapting.IsPorted(fn)

  def __call__(self, given: Any) -> Any:
    if not (self._is_usable and tf.executing_eagerly()):
      return self._fn(given)
    if not self._checks_left:
      found = self._InGraph(given)
      return self._fn(given) if found is None else found[0]
    self._checks_left -= 1
    found, eager = self._InGraph(given), self._fn(given)
    self._is_usable = found is not None and (found[1] or _Agree(found[0], eager))
    return eager

  def _InGraph(self, given: Any) -> tuple[Any, bool] | None:
    """Returns the result and whether it was drawn at random, if `fn` can be traced."""

    def Call(x: Any, step: tf.Tensor) -> Any:
      with core.CallContext(step=step, seed=self._seed):
        return self._fn(x)

    step = core.GetGlobalStep()
    try:
      tensors = tf.nest.map_structure(tf.convert_to_tensor, given)
      specs = tf.nest.map_structure(lambda x: (x.shape, x.dtype), tensors)
      if (key := f'{context.Current().is_eval} {specs!r}') not in self._traces:
        if len(self._traces) >= _MOST_TRACES:
          return None
        trace = tf.function(Call, autograph=False).get_concrete_function(tensors, step)
        is_random = any(
          op.type.startswith('Random') for op in trace.graph.get_operations()
        )
        self._traces[key] = trace, is_random
    except Exception:  # Code that is written to be eager can fail in any way.
      self._is_usable = False
      return None
    trace, is_random = self._traces[key]
    return trace(tensors, step), is_random


def _Agree(a: Any, b: Any) -> bool:
  xs, ys = (list(map(np.asarray, tf.nest.flatten(tree))) for tree in (a, b))
  return len(xs) == len(ys) and all(
    (x.shape, x.dtype) == (y.shape, y.dtype)
    and (np.allclose(x, y, 1e-4, 1e-5) if x.dtype.kind == 'f' else np.array_equal(x, y))
    for x, y in zip(xs, ys, strict=True)
  )
