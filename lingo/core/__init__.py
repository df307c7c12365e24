"""NestedMap, BaseLayer, weights, selectors and the call context."""

from lingo.core import ops
from lingo.core.arrays import ReadNpArrays, WriteNpArrays
from lingo.core.base_layer import BaseLayer
from lingo.core.building import BuildModel, Rewrite
from lingo.core.context import (
  AddAuxLoss,
  AddMetric,
  CallContext,
  GetGlobalStep,
  GetOrCreateGlobalStepVar,
  SetEval,
  SumOverReplicas,
)
from lingo.core.initializers import WeightInit
from lingo.core.nested_map import NestedMap
from lingo.core.noise import WeightNoise
from lingo.core.placement import NameAxes, Placed, PlaceLayer, PlacementOf
from lingo.core.randomness import KeepMask, RandomUniform, StatelessSeed
from lingo.core.selectors import SelectLayers, SelectWeights
from lingo.core.shapes import ApplyPadding, GetShape, HasRank, HasShape, PadOrTrimTo
from lingo.core.summaries import AddSummary
from lingo.core.weights import SKIP_LP_REGULARIZATION, TABLE, Weight, WeightParams

__all__ = [
  'SKIP_LP_REGULARIZATION',
  'TABLE',
  'AddAuxLoss',
  'AddMetric',
  'AddSummary',
  'ApplyPadding',
  'BaseLayer',
  'BuildModel',
  'CallContext',
  'GetGlobalStep',
  'GetOrCreateGlobalStepVar',
  'GetShape',
  'HasRank',
  'HasShape',
  'KeepMask',
  'NameAxes',
  'NestedMap',
  'PadOrTrimTo',
  'PlaceLayer',
  'Placed',
  'PlacementOf',
  'RandomUniform',
  'ReadNpArrays',
  'Rewrite',
  'SelectLayers',
  'SelectWeights',
  'SetEval',
  'StatelessSeed',
  'SumOverReplicas',
  'Weight',
  'WeightInit',
  'WeightNoise',
  'WeightParams',
  'WriteNpArrays',
  'ops',
]
