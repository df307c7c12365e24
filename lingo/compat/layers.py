"""`lingvo.core.layers`."""

from lingo.compat import _refusals
from lingo.layers import (
  BatchNormLayer,
  Conv2DLayer,
  DropoutLayer,
  FCLayer,
  FeedForwardNet,
  LayerNorm,
  PoolingLayer,
  PositionalEmbeddingLayer,
  ProjectionLayer,
  RotaryPositionalEmbeddingLayer,
  SimpleEmbeddingLayer,
  SimpleFullSoftmax,
)

__all__ = [
  'BatchNormLayer',
  'Conv2DLayer',
  'ConvLayer',
  'DeterministicDropoutLayer',
  'DropoutLayer',
  'FCLayer',
  'FeedForwardNet',
  'LayerNorm',
  'PoolingLayer',
  'PositionalEmbeddingLayer',
  'ProjectionLayer',
  'RotaryPositionalEmbeddingLayer',
  'SimpleEmbeddingLayer',
  'SimpleFullSoftmax',
]
__getattr__ = _refusals.ForModule(__name__, __all__)

ConvLayer, DeterministicDropoutLayer = Conv2DLayer, DropoutLayer
