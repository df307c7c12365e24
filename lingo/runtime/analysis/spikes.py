"""Finds the steps whose loss or gradient stands out from those just before."""

import collections
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from lingo.runtime.step import update

SPIKE = 6.0  # In standard deviations.
CALM = 2.0
_WINDOW, _LEAST = 50, 8
_MAD_TO_DEVIATION = 1.4826


def Excess(value: float, usual: Sequence[float], least_spread: float) -> float:
  """Returns how many standard deviations it lies above these, by robust estimates."""
  middle = statistics.median(usual)
  spread = _MAD_TO_DEVIATION * statistics.median(abs(x - middle) for x in usual)
  return (value - middle) / max(spread, least_spread, 1e-30)


class Detector:
  """Each of several tasks has its own series, and a new stage starts them afresh."""

  def __init__(self, stage_starts: Iterable[int] = ()) -> None:
    self._starts = sorted(stage_starts)
    self._series: dict[str, collections.deque[float]] = {}

  def Score(self, step: int, metrics: Mapping[str, float | None]) -> float:
    """Takes in a step, and returns its excess; infinity if it was not finite."""
    while self._starts and self._starts[0] < step:
      del self._starts[0]
      self._series.clear()
    if metrics.get(
      update.SKIPPED
    ):  # Under float16, the scale may be finding its level.
      return 0.0 if (metrics.get('loss_scale') or 1) > 1 else math.inf
    tasks = [k.removesuffix('loss') for k in metrics if k.endswith('/loss')] or ['']
    scores = [0.0]
    for task in tasks:
      if (loss := metrics.get(f'{task}loss')) is not None:
        scores.append(self._Add(f'{task}loss', loss, 0.02 * abs(loss)))
      for name, norm in metrics.items():
        if name.startswith(f'{task}grad_norm/all') and norm:
          scores.append(self._Add(name, math.log(norm), 0.15))
    return max(scores)

  def _Add(self, name: str, value: float, least_spread: float) -> float:
    series = self._series.setdefault(name, collections.deque(maxlen=_WINDOW))
    score = Excess(value, series, least_spread) if len(series) >= _LEAST else 0.0
    series.append(value)
    return score


def Find(
  records: Mapping[int, Mapping[str, float | None]], stage_starts: Iterable[int] = ()
) -> dict[int, float]:
  """Returns the excess of each spike among these steps."""
  detector = Detector(stage_starts)
  scores = {step: detector.Score(step, records[step]) for step in sorted(records)}
  return {step: score for step, score in scores.items() if score > SPIKE}
