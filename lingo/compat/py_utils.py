"""`lingvo.core.py_utils`."""

import tensorflow as tf

from lingo.compat import _refusals
from lingo.core import (
  SKIP_LP_REGULARIZATION,
  ApplyPadding,
  GetGlobalStep,
  GetOrCreateGlobalStepVar,
  GetShape,
  HasRank,
  HasShape,
  NestedMap,
  PadOrTrimTo,
  WeightInit,
  WeightParams,
)
from lingo.optim import VarGrad

__all__ = [
  'SKIP_LP_REGULARIZATION',
  'ApplyPadding',
  'Flatten',
  'GetGlobalStep',
  'GetOrCreateGlobalStepVar',
  'GetShape',
  'HasRank',
  'HasShape',
  'NestedMap',
  'Pack',
  'PadOrTrimTo',
  'Transform',
  'VarGrad',
  'WeightInit',
  'WeightParams',
]
__getattr__ = _refusals.ForModule(__name__, __all__)

Flatten = tf.nest.flatten
Pack = tf.nest.pack_sequence_as
Transform = tf.nest.map_structure
