"""`lingvo.core.optimizer`."""

from lingo.compat import _refusals
from lingo.optim import (
  SGD,
  Adagrad,
  Adam,
  CompositeOptimizer,
  DistributedShampoo,
  Momentum,
  RMSProp,
)

__all__ = [
  'SGD',
  'Adagrad',
  'Adam',
  'CompositeOptimizer',
  'DistributedShampoo',
  'Momentum',
  'RMSProp',
]
__getattr__ = _refusals.ForModule(__name__, __all__)
