"""A loop over time, which is the first axis."""

import collections
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.core import NestedMap, context
from lingo.core.side_outputs import SideKey, SideOutputs


def Scan(
  step: Callable[[NestedMap, NestedMap], NestedMap],
  state: NestedMap,
  sequences: NestedMap,
  output: Callable[[NestedMap], Any] = lambda state: state,
) -> tuple[NestedMap, Any]:
  """Returns the last state, and `output(state)` after each step, stacked.

  Each step has its own random key, and side outputs add up.
  """
  outer = context.Current()
  outer = outer if outer.key else outer.Opened(None)
  assert outer.key is not None
  key, first = outer.key, state.Transform(tf.convert_to_tensor)
  if outer.counts['loop']:
    key = key.Fold(f'loop {outer.counts["loop"]}')
  outer.counts['loop'] += 1
  time = core.GetShape(sequences.Flatten()[0], 1)[0]
  # Slicing inside the loop would cost a whole sequence of zeros in each gradient step.
  readers = sequences.Transform(
    lambda x: tf.TensorArray(x.dtype, time, element_shape=x.shape[1:]).unstack(x)
  )
  side_keys: list[SideKey] = []

  def Body(t: tf.Tensor, state: NestedMap, outputs: Any, pairs: Any) -> tuple[Any, ...]:
    side = SideOutputs()
    with context.Changed(
      key=key.FoldIndex(t),
      side=side,
      counts=collections.Counter(),
      graph=tf.compat.v1.get_default_graph(),
      in_pure_call=True,
    ):
      state = step(state, readers.Transform(lambda reader: reader.read(t)))
    if side.updates:
      raise errors.ConfigError(
        f'A cell cannot update {next(iter(side.updates))} at every time step. '
        'Use layer norm in it, not batch norm.'
      )
    side_keys[:] = side.entries
    state = tf.nest.map_structure(_Like, state, first)
    written = zip(outputs, tf.nest.flatten(output(state)), strict=True)
    # XLA refuses a list that is never written, so there is always one pair.
    found = map(tf.stack, side.entries.values())
    pairs = pairs.write(t, tf.stack([tf.zeros([2]), *found]))
    return t + 1, state, [array.write(t, x) for array, x in written], pairs

  like = output(first)
  outputs = [
    tf.TensorArray(x.dtype, time, element_shape=x.shape) for x in tf.nest.flatten(like)
  ]
  _, state, outputs, pairs = tf.while_loop(
    lambda t, *_: t < time,
    Body,
    (tf.constant(0), first, outputs, tf.TensorArray(tf.float32, time)),
    maximum_iterations=time,
  )
  if side_keys:
    totals = tf.reduce_sum(pairs.stack(), 0)
    for i, (kind, path, name) in enumerate(side_keys, 1):
      context.Emit(kind, name, (totals[i, 0], totals[i, 1]), path)
  return state, tf.nest.pack_sequence_as(like, [array.stack() for array in outputs])


def _Like(x: tf.Tensor, model: tf.Tensor) -> tf.Tensor:
  """A loop's variables keep their dtype and static shape."""
  return tf.ensure_shape(tf.cast(x, model.dtype), model.shape)
