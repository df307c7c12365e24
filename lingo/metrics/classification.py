"""Scores of binary decisions, from counts."""

import math

from lingo.metrics.base import BaseMetric


class F1Metric(BaseMetric):
  """The harmonic mean of precision and recall, or 0 with no true positive."""

  def _Start(self) -> None:
    self._tp = self._fp = self._fn = 0.0

  def UpdateTruePositive(self, count: float = 1.0) -> None:
    self._tp += float(count)

  def UpdateFalsePositive(self, count: float = 1.0) -> None:
    self._fp += float(count)

  def UpdateFalseNegative(self, count: float = 1.0) -> None:
    self._fn += float(count)

  @property
  def value(self) -> float:
    return 2 * self._tp / (2 * self._tp + self._fp + self._fn) if self._tp else 0.0

  def _IsEmpty(self) -> bool:
    return not (self._tp or self._fp or self._fn)


class MCCMetric(F1Metric):
  """The Matthews correlation coefficient, or 0 where it is undefined."""

  def _Start(self) -> None:
    super()._Start()
    self._tn = 0.0

  def UpdateTrueNegative(self, count: float = 1.0) -> None:
    self._tn += float(count)

  @property
  def value(self) -> float:
    tp, fp, fn, tn = self._tp, self._fp, self._fn, self._tn
    margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return (tp * tn - fp * fn) / math.sqrt(margins) if margins else 0.0

  def _IsEmpty(self) -> bool:
    return super()._IsEmpty() and not self._tn
