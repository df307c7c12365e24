"""The built-in layers."""

from lingo.layers.attention.blocks import (
  TransformerAttentionLayer,
  TransformerFeedForwardLayer,
)
from lingo.layers.attention.fused import FusedAttention
from lingo.layers.attention.heads import MultiHeadedProjectionLayer, PerDimScaleLayer
from lingo.layers.attention.masks import SegmentMask
from lingo.layers.attention.multi_headed import MultiHeadedAttention
from lingo.layers.attention.transformer import (
  StackedTransformerLayers,
  TransformerDecoderLayer,
  TransformerLayer,
)
from lingo.layers.conformer import ConformerLayer, LConvLayer
from lingo.layers.convolution import Conv2DLayer, DepthwiseConv1DLayer
from lingo.layers.dropout import DropoutLayer
from lingo.layers.embedding import SimpleEmbeddingLayer
from lingo.layers.normalization import BatchNormLayer, LayerNorm
from lingo.layers.pooling import GlobalPoolingLayer, PoolingLayer
from lingo.layers.positions import (
  LearnedPositionalEmbeddingLayer,
  PositionalEmbeddingLayer,
  RotaryPositionalEmbeddingLayer,
)
from lingo.layers.projection import FCLayer, FeedForwardNet, ProjectionLayer
from lingo.layers.recurrent import FRNN, LSTMCellSimple
from lingo.layers.sliced import (
  SlicedEmbeddingLayer,
  SlicedProjectionLayer,
  SlicedSoftmax,
)
from lingo.layers.softmax import SimpleFullSoftmax

__all__ = [
  'FRNN',
  'BatchNormLayer',
  'ConformerLayer',
  'Conv2DLayer',
  'DepthwiseConv1DLayer',
  'DropoutLayer',
  'FCLayer',
  'FeedForwardNet',
  'FusedAttention',
  'GlobalPoolingLayer',
  'LConvLayer',
  'LSTMCellSimple',
  'LayerNorm',
  'LearnedPositionalEmbeddingLayer',
  'MultiHeadedAttention',
  'MultiHeadedProjectionLayer',
  'PerDimScaleLayer',
  'PoolingLayer',
  'PositionalEmbeddingLayer',
  'ProjectionLayer',
  'RotaryPositionalEmbeddingLayer',
  'SegmentMask',
  'SimpleEmbeddingLayer',
  'SimpleFullSoftmax',
  'SlicedEmbeddingLayer',
  'SlicedProjectionLayer',
  'SlicedSoftmax',
  'StackedTransformerLayers',
  'TransformerAttentionLayer',
  'TransformerDecoderLayer',
  'TransformerFeedForwardLayer',
  'TransformerLayer',
]
