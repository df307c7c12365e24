"""Waymo's AP and APH as a decoder metric."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lingo import metrics
from lingo.config import InstantiableParams
from lingo.errors import ConfigError
from lingo.tasks.detection import breakdowns, frame, iou, matching
from lingo.tasks.detection.precision_recall import Score

_MOST_POINTS = 100_000


class WaymoApMetric(metrics.BaseMetric):
  """AP and APH for each class, difficulty level and breakdown, in constant memory."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define(
      'class_names',
      ['VEHICLE', 'PEDESTRIAN', 'SIGN', 'CYCLIST'],
      'The names of types 1, 2 and so on. Type 0 is unknown, and is ignored.',
    )
    p.Define('iou_thresholds', [0.7, 0.5, 0.5, 0.5], 'The least IoU, for each class.')
    p.Define('box_type', '3d', "'3d', or 'bev' for the bird's-eye view.")
    p.Define('points', 100, 'The score cutoffs are 0, 1 / points, ..., 1.')
    p.Define('level', 2, 'The difficulty that `value` covers: 1, or 2 for all boxes.')
    p.Define('range_edges', [0, 30, 50, math.inf], 'Bins of distance in metres, or [].')
    p.Define('rotation_edges', [], 'Bins of heading, in degrees from 0 to 180.')
    p.Define('points_edges', [], 'Bins of the lidar points in a ground-truth box.')
    return p

  def _Start(self) -> None:
    p = self.params
    self._RequireChoice('box_type', ('3d', 'bev'))
    if p.level not in (1, 2):
      raise ConfigError(f'level must be 1 or 2, not {p.level!r}.')
    if not 1 <= p.points <= _MOST_POINTS:
      raise ConfigError(f'points must be from 1 to {_MOST_POINTS:,}, not {p.points}.')
    if len(set(p.class_names)) != len(p.class_names):
      raise ConfigError(f'class_names must all differ, but are {p.class_names}.')
    if len(p.iou_thresholds) != len(p.class_names) or not all(
      1e-6 <= t <= 1 for t in p.iou_thresholds
    ):
      raise ConfigError(
        f'iou_thresholds must hold a number above 0 and at most 1 for each of '
        f'{p.class_names}, but is {p.iou_thresholds}.'
      )
    self._thresholds = np.array([math.inf, *p.iou_thresholds])
    self._cutoffs = (np.arange(p.points + 1) / p.points).astype(np.float32)
    binned = {
      breakdowns.ByRange: p.range_edges,
      breakdowns.ByRotation: p.rotation_edges,
      breakdowns.ByPoints: p.points_edges,
    }
    self._breakdowns = [
      breakdowns.Breakdown(p.class_names, p.points + 1),
      *(cls(p.class_names, p.points + 1, e) for cls, e in binned.items() if e),
    ]

  def Update(
    self, ground_truth: Mapping[str, Any], predictions: Mapping[str, Any]
  ) -> None:
    """Adds one frame, of arrays with a row for each box.

    Args:
      ground_truth: `boxes` [N, 7] and `types`; optionally `difficulties` (0 counts as
        1) and `paddings`; and `num_points`, if there are `points_edges`.
      predictions: `boxes` [M, 7], `types` and `scores`; optionally `overlaps_nlz`
        (true where a box overlaps a no-label zone) and `paddings`.
    """
    p = self.params
    truth = frame.GroundTruth.From(
      ground_truth, len(p.class_names), bool(p.points_edges)
    )
    found = frame.Predictions.From(predictions, len(p.class_names))
    i, j, overlap = iou.Overlaps(found.boxes, truth.boxes, p.box_type == 'bev')
    # As in Waymo's code, float32 decides: an IoU of exactly 0.5 must not miss by 1e-9.
    enough = overlap.astype(np.float32) >= self._thresholds[truth.types[j]].astype(
      np.float32
    )
    allowed = enough & (found.types[i] == truth.types[j])
    i, j, overlap = i[allowed], j[allowed], overlap[allowed]
    stops = np.searchsorted(
      self._cutoffs, found.scores.astype(np.float32), side='right'
    )
    whole = matching.Match(i, j, overlap, stops)
    for breakdown in self._breakdowns:
      spans = whole
      if breakdown.splits_matching:
        inside = breakdown.Bins(found)[i] == breakdown.Bins(truth)[j]
        if not inside.all():
          spans = matching.Match(i[inside], j[inside], overlap[inside], stops)
      breakdown.Add(truth, found, stops, spans)

  def Scores(self) -> dict[str, Score]:
    """Returns every breakdown, by Waymo's name for it."""
    return dict(item for breakdown in self._breakdowns for item in breakdown.Scores())

  @property
  def value(self) -> float:
    """The mean AP at `level`, over the classes that have ground truth."""
    return self._Mean('ap')

  def Scalars(self, name: str) -> dict[str, float]:
    """Returns the mean AP and APH, then both for each breakdown that has ground truth."""
    scalars = {}
    if self._Classes():
      scalars = {name: self.value, f'{name}/aph': self._Mean('aph')}
    for key, score in self.Scores().items():
      if _HasTruth(score):
        scalars |= {f'{name}/{key}/ap': score.ap, f'{name}/{key}/aph': score.aph}
    return scalars

  def WriteSummaries(self, name: str, step: int) -> None:
    """Writes both curves of each breakdown that has a box."""
    for key, score in self.Scores().items():
      if score.counts.any():
        tp, fp, fn = score.counts.T
        for kind, curve in (('pr', score.pr), ('prh', score.prh)):
          metrics.WritePrecisionRecall(
            f'{name}/{key}/{kind}', step, curve[:, 0], curve[:, 1], tp, fp, fn, 0 * tp
          )

  def _Classes(self) -> list[Score]:
    return [
      score
      for key, score in self._breakdowns[0].Scores()
      if key.endswith(f'_LEVEL_{self.params.level}') and _HasTruth(score)
    ]

  def _Mean(self, field: str) -> float:
    values = [getattr(score, field) for score in self._Classes()]
    return float(np.mean(values)) if values else 0.0


def _HasTruth(score: Score) -> bool:
  return bool(score.counts[0, [0, 2]].any())
