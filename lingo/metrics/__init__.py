"""Metrics that gather results on the host, for evaluation and decoding."""

from lingo.metrics.base import AverageMetric, BaseMetric
from lingo.metrics.classification import F1Metric, MCCMetric
from lingo.metrics.curves import WritePrecisionRecall
from lingo.metrics.error_rate import CharacterErrorRateMetric, WordErrorRateMetric
from lingo.metrics.ranking import AUCMetric, CorrelationMetric
from lingo.metrics.spans import SpanF1Metric
from lingo.metrics.translation import ChrfMetric, CorpusBleuMetric, SacreBleuMetric

__all__ = [
  'AUCMetric',
  'AverageMetric',
  'BaseMetric',
  'CharacterErrorRateMetric',
  'ChrfMetric',
  'CorpusBleuMetric',
  'CorrelationMetric',
  'F1Metric',
  'MCCMetric',
  'SacreBleuMetric',
  'SpanF1Metric',
  'WordErrorRateMetric',
  'WritePrecisionRecall',
]
