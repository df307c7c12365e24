"""`lingvo.core.recurrent`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.compat import _adapting, _refusals
from lingo.core import NestedMap, kernels
from lingo.layers import scan

__all__ = ['Recurrent']
__getattr__ = _refusals.ForModule(__name__, __all__)

_REFUSED = 'stop_fn', 'accumulator_layer', 'backward_cleanup', 'return_acc_extras'
_UNNEEDED = 'extras', 'check_stateful_ops', 'allow_implicit_capture'


def Recurrent(
  theta: NestedMap,
  state0: NestedMap,
  inputs: NestedMap,
  cell_fn: Callable[..., tuple[NestedMap, Any]],
  cell_grad: Any = None,
  cell_type: str | None = None,
  **options: Any,
) -> tuple[NestedMap, NestedMap]:
  """Returns every step's state, and the last.

  Steps at either end in which all of `inputs.padding` is 1 are skipped, and give zeros.
  """
  for name in options.keys() - {*_UNNEEDED, 'allowed_tensor_captures'}:
    if name not in _REFUSED:
      raise TypeError(f'Recurrent has no argument {name!r}.')
    _adapting.Require('Recurrent', name, options[name], None, False)
  if cell_grad:
    errors.NoticeOnce('Recurrent differentiates cell_fn itself, and ignores cell_grad.')

  def Step(state: NestedMap, now: NestedMap) -> NestedMap:
    return cell_fn(theta, state, now)[0]

  if 'padding' not in inputs:
    return scan.Scan(Step, state0, inputs)[::-1]
  time = core.GetShape(inputs.padding, 1)[0]
  is_real = tf.reduce_any(tf.reshape(inputs.padding, [time, -1]) < 0.5, 1)
  seen, left = (tf.cumsum(tf.cast(is_real, tf.int32), reverse=x) for x in (False, True))
  is_run = (seen > 0) & (left > 0)
  if kernels.UnderXla():  # Its shapes are fixed, so it computes those steps too.

    def Gated(state: NestedMap, now: NestedMap) -> NestedMap:
      return tf.nest.map_structure(
        lambda new, old: tf.where(now.is_run, tf.cast(new, old.dtype), old),
        Step(state.DeepCopy(), now.inputs),
        state,
      )

    last, states = scan.Scan(Gated, state0, NestedMap(inputs=inputs, is_run=is_run))
    return states.Transform(
      lambda x: tf.compat.v1.where(is_run, x, tf.zeros_like(x))
    ), last
  start = tf.argmax(is_run, output_type=tf.int32)
  stop = start + tf.maximum(tf.reduce_sum(tf.cast(is_run, tf.int32)), 1)
  last, states = scan.Scan(Step, state0, inputs.Transform(lambda x: x[start:stop]))

  def Whole(x: tf.Tensor) -> tf.Tensor:
    edges = tf.pad([[start, time - stop]], [[0, tf.rank(x) - 1], [0, 0]])
    return tf.ensure_shape(tf.pad(x, edges), inputs.padding.shape[:1] + x.shape[1:])

  return states.Transform(Whole), last
