"""`lingvo.core.batch_major_attention`."""

from typing import Any

import tensorflow as tf

from lingo.compat import _refusals
from lingo.layers import (
  MultiHeadedAttention,
  MultiHeadedProjectionLayer,
  PerDimScaleLayer,
  StackedTransformerLayers,
  TransformerAttentionLayer,
  TransformerDecoderLayer,
  TransformerLayer,
)
from lingo.layers.attention import masks

__all__ = [
  'CausalPadding',
  'GetDtypeMin',
  'MultiHeadedAttention',
  'MultiHeadedProjectionLayer',
  'PerDimScaleLayer',
  'SegmentMask',
  'StackedTransformerLayers',
  'TransformerAttentionLayer',
  'TransformerDecoderLayer',
  'TransformerLayer',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


def GetDtypeMin(dtype: tf.DType = tf.float32) -> tf.Tensor:
  return masks.HiddenLogit(dtype)


def CausalPadding(slen: Any, dtype: tf.DType = tf.float32) -> tf.Tensor:
  return tf.cast(masks.CausalPadding(slen)[0], dtype)


def SegmentMask(
  segment_id: Any,
  source_segment_id: Any,
  dtype: tf.DType = tf.float32,
  apply_dtype_min: bool = True,
) -> tf.Tensor | None:
  if segment_id is None or source_segment_id is None:
    return None
  hidden = tf.cast(masks.SegmentMask(segment_id, source_segment_id) < 0, dtype)
  return hidden * GetDtypeMin(dtype) if apply_dtype_min else hidden
