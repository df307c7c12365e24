"""Rewrites change how a model is built or run, from outside it."""

from lingo.rewrites.expand import Expand, TraceGraph
from lingo.rewrites.lora import Lora
from lingo.rewrites.outline import Outline
from lingo.rewrites.placement import Place
from lingo.rewrites.precision import Bfloat16BitsToFloat, FloatToBfloat16Bits, Precision
from lingo.rewrites.recompute import Recompute, RecomputeCheckpoints
from lingo.rewrites.replace import Replace, ReplaceIn

__all__ = [
  'Bfloat16BitsToFloat',
  'Expand',
  'FloatToBfloat16Bits',
  'Lora',
  'Outline',
  'Place',
  'Precision',
  'Recompute',
  'RecomputeCheckpoints',
  'Replace',
  'ReplaceIn',
  'TraceGraph',
]
