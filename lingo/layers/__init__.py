"""The built-in layers."""

from lingo.layers.attention.blocks import (
  TransformerAttentionLayer,
  TransformerFeedForwardLayer,
)
from lingo.layers.attention.convolved import ConvolvedAttention
from lingo.layers.attention.fused import FusedAttention
from lingo.layers.attention.heads import MultiHeadedProjectionLayer, PerDimScaleLayer
from lingo.layers.attention.masks import SegmentMask
from lingo.layers.attention.multi_headed import MultiHeadedAttention
from lingo.layers.attention.relative_bias import RelativeBiasLayer
from lingo.layers.attention.transformer import (
  StackedTransformerLayers,
  TransformerDecoderLayer,
  TransformerLayer,
)
from lingo.layers.builder import Builder, TransformerBuilder
from lingo.layers.combinators import (
  BiasLayer,
  FnLayer,
  GraphLayer,
  ParallelLayer,
  ResidualLayer,
  SequentialLayer,
  SharedLayer,
)
from lingo.layers.conformer import ConformerLayer, LConvLayer
from lingo.layers.convolution import Conv2DLayer, DepthwiseConv1DLayer
from lingo.layers.dropout import DropoutLayer
from lingo.layers.embedding import SimpleEmbeddingLayer
from lingo.layers.entmax import Entmax, EntmaxLoss, EntmaxSoftmax
from lingo.layers.experts import MoeFeedForwardLayer
from lingo.layers.keras_layer import KerasLayer
from lingo.layers.lora import LoraMultiHeadedProjectionLayer, LoraProjectionLayer
from lingo.layers.normalization import BatchNormLayer, LayerNorm
from lingo.layers.pooling import GlobalPoolingLayer, PoolingLayer
from lingo.layers.positions import (
  LearnedPositionalEmbeddingLayer,
  PositionalEmbeddingLayer,
  RotaryPositionalEmbeddingLayer,
)
from lingo.layers.projection import FCLayer, FeedForwardNet, ProjectionLayer
from lingo.layers.recurrent import (
  FRNN,
  BidirectionalFRNN,
  LayerNormalizedLSTMCellSimple,
  LSTMCellSimple,
)
from lingo.layers.sliced import (
  SlicedEmbeddingLayer,
  SlicedProjectionLayer,
  SlicedSoftmax,
)
from lingo.layers.softmax import SimpleFullSoftmax

__all__ = [
  'FRNN',
  'BatchNormLayer',
  'BiasLayer',
  'BidirectionalFRNN',
  'Builder',
  'ConformerLayer',
  'Conv2DLayer',
  'ConvolvedAttention',
  'DepthwiseConv1DLayer',
  'DropoutLayer',
  'Entmax',
  'EntmaxLoss',
  'EntmaxSoftmax',
  'FCLayer',
  'FeedForwardNet',
  'FnLayer',
  'FusedAttention',
  'GlobalPoolingLayer',
  'GraphLayer',
  'KerasLayer',
  'LConvLayer',
  'LSTMCellSimple',
  'LayerNorm',
  'LayerNormalizedLSTMCellSimple',
  'LearnedPositionalEmbeddingLayer',
  'LoraMultiHeadedProjectionLayer',
  'LoraProjectionLayer',
  'MoeFeedForwardLayer',
  'MultiHeadedAttention',
  'MultiHeadedProjectionLayer',
  'ParallelLayer',
  'PerDimScaleLayer',
  'PoolingLayer',
  'PositionalEmbeddingLayer',
  'ProjectionLayer',
  'RelativeBiasLayer',
  'ResidualLayer',
  'RotaryPositionalEmbeddingLayer',
  'SegmentMask',
  'SequentialLayer',
  'SharedLayer',
  'SimpleEmbeddingLayer',
  'SimpleFullSoftmax',
  'SlicedEmbeddingLayer',
  'SlicedProjectionLayer',
  'SlicedSoftmax',
  'StackedTransformerLayers',
  'TransformerAttentionLayer',
  'TransformerBuilder',
  'TransformerDecoderLayer',
  'TransformerFeedForwardLayer',
  'TransformerLayer',
]
