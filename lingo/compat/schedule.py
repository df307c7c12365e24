"""`lingvo.core.schedule`."""

from lingo.compat import _refusals
from lingo.optim import (
  BaseSchedule,
  Constant,
  ContinuousSchedule,
  CosineSchedule,
  ExponentialSchedule,
  LinearRampupCosineSchedule,
  LinearRampupExponentialDecay,
  LinearSchedule,
  PiecewiseConstantSchedule,
  TransformerSchedule,
)

__all__ = [
  'BaseSchedule',
  'Constant',
  'ContinuousSchedule',
  'CosineSchedule',
  'ExponentialSchedule',
  'LinearRampupCosineSchedule',
  'LinearRampupExponentialDecay',
  'LinearSchedule',
  'PiecewiseConstantSchedule',
  'TransformerSchedule',
]
__getattr__ = _refusals.ForModule(__name__, __all__)
