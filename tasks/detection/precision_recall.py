"""Turns counts at each score cutoff into Waymo's AP and APH."""

import dataclasses
import math
from typing import Self

import numpy as np

_RECALL_DELTA = 0.05


def _Ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
  return np.divide(a, b, out=np.zeros(len(a)), where=b > 0)


def AveragePrecision(curve: np.ndarray) -> float:
  """Returns Waymo's area under rows of (precision, recall)."""
  precision, recall = curve[curve[:, 1] > 0].T
  recalls = np.unique(recall)
  area, last_recall, last_precision = 0.0, 0.0, None
  for here in recalls:
    best = precision[recall >= here].max()
    # A gap is flat at the precision of its upper end, but for a slope of at most
    # _RECALL_DELTA at its lower end.
    gap = here - last_recall
    flat = _RECALL_DELTA * max(math.ceil((gap - 1e-6) / _RECALL_DELTA) - 1, 0)
    lower = best if last_precision is None else last_precision
    area += flat * best + (gap - flat) * (lower + best) / 2
    last_recall, last_precision = here, best
  return float(area)


@dataclasses.dataclass(frozen=True)
class Score:
  """The result for one breakdown. Arrays have a row for each rising score cutoff.

  Attributes:
    ap: Average precision.
    aph: The same, with true positives weighted by the accuracy of their heading.
    pr: (precision, recall), of shape [points + 1, 2].
    prh: (heading-weighted precision, recall), of the same shape.
    counts: (true positives, false positives, false negatives).
  """

  ap: float
  aph: float
  pr: np.ndarray
  prh: np.ndarray
  counts: np.ndarray

  @classmethod
  def FromCounts(
    cls, tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, heading: np.ndarray
  ) -> Self:
    recall = _Ratio(tp, tp + fn)
    pr, prh = (
      np.stack([np.where(recall > 0, _Ratio(hits, tp + fp), 1.0), recall], 1)
      for hits in (tp, heading)
    )
    counts = np.stack([tp, fp, fn], 1)
    return cls(AveragePrecision(pr), AveragePrecision(prh), pr, prh, counts)
