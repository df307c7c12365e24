"""Masks that hide source steps from queries."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def HiddenLogit(dtype: tf.DType) -> tf.Tensor:
  return tf.constant(-0.7 * float(dtype.max), dtype)


def CausalPadding(length: Any) -> tf.Tensor:
  """`[1, T, T]`, True where the source step comes after the query's."""
  steps = tf.range(length)
  mask = (steps[None, :] > steps[:, None])[None]
  mask.lingo_rows = lambda queries: (tf.range(length) > queries[:, None])[None]
  return mask


def Positions(time_step: Any, length: Any) -> tf.Tensor:
  """`[B or 1, T]`: the places of `length` steps from `time_step`, a scalar or `[B]`."""
  return tf.reshape(tf.cast(time_step, tf.int32), [-1, 1]) + tf.range(length)


def SegmentMask(
  segment_ids: tf.Tensor,
  source_segment_ids: tf.Tensor | None = None,
  causal: bool = False,
) -> tf.Tensor:
  """`[B, 1, T, S]`, to add to logits: very negative between different segments."""
  source = segment_ids if source_segment_ids is None else source_segment_ids

  def Hidden(ids: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
    hidden = tf.not_equal(ids[:, :, None], source[:, None, :])
    return (
      hidden | (tf.range(tf.shape(source)[1]) > queries[:, None]) if causal else hidden
    )

  hidden = Hidden(segment_ids, tf.range(tf.shape(segment_ids)[1]))
  mask = tf.where(hidden, HiddenLogit(tf.float32), 0.0)[:, None]
  mask.lingo_rows = lambda queries: Hidden(
    tf.gather(segment_ids, queries, axis=1), queries
  )
  return mask


def RowsOf(
  mask: tf.Tensor | None, as_bools: Callable[[tf.Tensor], tf.Tensor]
) -> Callable[[tf.Tensor], tf.Tensor] | None:
  """Returns a function from T queries to `[B or 1, T, S]`, True where `mask` hides.

  For a mask that comes straight from this file, the whole is then never made.
  """
  if mask is None or hasattr(mask, 'lingo_rows'):
    return None if mask is None else mask.lingo_rows
  whole = as_bools(mask)
  if whole.shape[1] == 1:
    return lambda _: whole
  return lambda queries: tf.gather(whole, queries, axis=1)


def Hide(
  logits: tf.Tensor,
  paddings: tf.Tensor | None,
  segment_mask: tf.Tensor | None,
  per_step_padding: tf.Tensor | None,
) -> tf.Tensor:
  """Masks logits `[B, N, T, S]` by paddings `[B, S]`, `[B, 1, T, S]` and `[B, T, S]`."""
  masks = []
  if paddings is not None:
    masks.append(tf.cast(paddings, tf.bool)[:, None, None, :])
  if per_step_padding is not None:
    masks.append(tf.cast(per_step_padding, tf.bool)[:, None])
  if segment_mask is not None:
    masks.append(segment_mask < 0)
  for mask in masks:
    logits = tf.where(mask, HiddenLogit(logits.dtype), logits)
  return logits
