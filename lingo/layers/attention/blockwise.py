"""Attention over long rows, a block of queries at a time.

Only one block's logits exist at once, in the backward pass too, so memory is linear in
the length. The results, dropout masks included, are those of the whole.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from lingo.core import NestedMap, context, replay
from lingo.layers.attention import masks

LONGEST_WHOLE = 1024  # With more queries, and more keys, than this, blocks are used.
BLOCK = 128

# From theta, queries `[B, T, N, H]`, their positions `[B or 1, T]`, keys, values and the
# masks of `masks.Hide`, to the mixed values `[B, N, T, H]`.
Mix = Callable[..., tf.Tensor]


def IsLong(query: tf.Tensor, key: tf.Tensor) -> bool:
  """Blocks need a traced graph of known shapes, which can hold a custom gradient."""
  is_known = query.shape.is_fully_defined() and key.shape.is_fully_defined()
  return (
    is_known
    and min(query.shape[1], key.shape[2]) > LONGEST_WHOLE
    and not tf.executing_eagerly()
    and not hasattr(tf.compat.v1.get_default_graph(), 'lingo_expanding')
  )


def InBlocks(
  mix: Mix,
  theta: NestedMap,
  query: tf.Tensor,
  positions: tf.Tensor,
  key: tf.Tensor,
  value: tf.Tensor,
  mask_inputs: Sequence[tf.Tensor | None],
) -> tf.Tensor:
  """Returns what `mix` would. `theta` holds only the weights that it reads."""
  length, (paddings, segment_mask, per_step) = query.shape[1], mask_inputs
  count = -(-length // BLOCK)
  # These go into the loop as booleans, for which it then keeps no gradient.
  by_query = [
    masks.RowsOf(segment_mask, lambda x: x[:, 0] < 0),
    masks.RowsOf(per_step, lambda x: tf.cast(x, tf.bool)),
  ]
  shared = NestedMap(key=key, value=value, positions=positions)
  shared.paddings = None if paddings is None else tf.cast(paddings, tf.bool)

  def Block(theta: NestedMap, queries: tf.Tensor, steps: tf.Tensor) -> Any:
    given, hidden = theta.shared_by_blocks, None
    for rows in filter(None, by_query):
      hidden = rows(steps) if hidden is None else hidden | rows(steps)
    with context.Changed(block=context.Rows(steps[0], length)):
      mixed = mix(
        theta,
        tf.transpose(queries, [1, 0, 2, 3]),
        tf.gather(given.positions, steps, axis=1),
        given.key,
        given.value,
        given.paddings,
        None,
        hidden,
      )
    return tf.transpose(mixed, [2, 0, 1, 3])

  by_step = [tf.transpose(query, [1, 0, 2, 3]), tf.range(length)]
  mixed = replay.InSlices(
    Block, NestedMap(theta, shared_by_blocks=shared), by_step, count
  )
  return tf.transpose(mixed, [1, 2, 0, 3])
