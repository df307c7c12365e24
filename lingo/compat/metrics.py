"""`lingvo.core.metrics`."""

from lingo.compat import _refusals
from lingo.metrics import (
  AUCMetric,
  AverageMetric,
  BaseMetric,
  CorpusBleuMetric,
  CorrelationMetric,
  F1Metric,
  MCCMetric,
)

__all__ = [
  'AUCMetric',
  'AverageMetric',
  'BaseMetric',
  'CorpusBleuMetric',
  'CorrelationMetric',
  'F1Metric',
  'MCCMetric',
]
__getattr__ = _refusals.ForModule(__name__, __all__)
