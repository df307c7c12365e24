"""`lingvo.core.layers`."""

from lingo.compat import _refusals
from lingo.compat._sequence_layers import (
  HighwaySkipLayer,
  LayerNorm,
  MultitaskAdapterLayer,
  PositionalEmbeddingLayer,
  StackingOverTime,
  WeightedSumLayer,
)
from lingo.compat._vocabulary_layers import (
  ConvSoftmax,
  EmbeddingLayer,
  FocalFullSoftmax,
  SharedSoftmaxLayer,
  SimpleEmbeddingLayer,
  SimpleFullSoftmax,
  UniformLabelSmoother,
)
from lingo.layers import (
  BatchNormLayer,
  Conv2DLayer,
  DropoutLayer,
  FCLayer,
  FeedForwardNet,
  PoolingLayer,
  ProjectionLayer,
  RotaryPositionalEmbeddingLayer,
)
from lingo.optim import GradNormTracker

__all__ = [
  'BatchNormLayer',
  'Conv2DLayer',
  'ConvLayer',
  'ConvSoftmax',
  'DeterministicDropoutLayer',
  'DropoutLayer',
  'EmbeddingLayer',
  'FCLayer',
  'FeedForwardNet',
  'FocalFullSoftmax',
  'GradNormTracker',
  'HighwaySkipLayer',
  'LayerNorm',
  'MultitaskAdapterLayer',
  'PoolingLayer',
  'PositionalEmbeddingLayer',
  'ProjectionLayer',
  'RotaryPositionalEmbeddingLayer',
  'SharedSoftmaxLayer',
  'SimpleEmbeddingLayer',
  'SimpleFullSoftmax',
  'StackingOverTime',
  'UniformLabelSmoother',
  'WeightedSumLayer',
]
__getattr__ = _refusals.ForModule(__name__, __all__)

ConvLayer, DeterministicDropoutLayer = Conv2DLayer, DropoutLayer
