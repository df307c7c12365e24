"""`lingvo.core.batch_major_attention`."""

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

__all__ = [
  'MultiHeadedAttention',
  'MultiHeadedProjectionLayer',
  'PerDimScaleLayer',
  'StackedTransformerLayers',
  'TransformerAttentionLayer',
  'TransformerDecoderLayer',
  'TransformerLayer',
]
__getattr__ = _refusals.ForModule(__name__, __all__)
