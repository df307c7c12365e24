"""Masks that hide source steps from queries."""

from typing import Any

import tensorflow as tf


def HiddenLogit(dtype: tf.DType) -> tf.Tensor:
  return tf.constant(-0.7 * float(dtype.max), dtype)


def CausalPadding(length: Any) -> tf.Tensor:
  """`[1, T, T]`, True where the source step comes after the query's."""
  steps = tf.range(length)
  return (steps[None, :] > steps[:, None])[None]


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
  hidden = tf.not_equal(segment_ids[:, :, None], source[:, None, :])
  if causal:
    hidden |= CausalPadding(tf.shape(segment_ids)[1])
  return tf.where(hidden, HiddenLogit(tf.float32), 0.0)[:, None]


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
