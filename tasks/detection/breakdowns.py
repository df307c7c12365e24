"""Counts matches by class, and within a class by range, rotation or lidar points."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from lingo.errors import ConfigError
from lingo.tasks.detection.frame import GroundTruth, Predictions
from lingo.tasks.detection.matching import Spans
from lingo.tasks.detection.precision_recall import Score

_TP, _HEADING, _FP, _FN_LEVEL_1, _FN_LEVEL_2 = range(5)


class Breakdown:
  """Counts for each class, in one bin that holds every box.

  A match counts in the bin of its ground truth, and any other box in its own.
  """

  prefix = 'OBJECT_TYPE'
  # Whether boxes are binned before matching, so that no match crosses an edge.
  splits_matching = False

  def __init__(
    self, class_names: Sequence[str], num_cutoffs: int, edges: Sequence[float] = (0, 1)
  ) -> None:
    numbers = len(edges) >= 2 and all(isinstance(e, int | float) for e in edges)
    if not (numbers and all(a < b for a, b in itertools.pairwise(edges))):
      field = f'{self.prefix.lower()}_edges'
      raise ConfigError(f'{field} must be two or more rising numbers, not {edges}.')
    self._class_names = class_names
    self._edges = np.array(edges, np.float64)
    # The changes from each cutoff to the next, by [type, bin, count, cutoff]. Type 0
    # and the first and last bins collect what belongs to no breakdown.
    self._changes = np.zeros((len(class_names) + 1, len(edges) + 1, 5, num_cutoffs + 1))

  def Bins(self, objects: GroundTruth | Predictions) -> np.ndarray:
    """Returns each box's bin, counting from 1."""
    return np.searchsorted(self._edges, self._Measure(objects), side='right')

  def Add(
    self, truth: GroundTruth, found: Predictions, stops: np.ndarray, spans: Spans
  ) -> None:
    """Counts a frame. `stops` has the first cutoff that drops each prediction."""
    i, j, start, stop = spans
    truth_bins, found_bins = self.Bins(truth), self.Bins(found)
    turn = np.abs(found.boxes[i, 6] - truth.boxes[j, 6]) % (2 * math.pi)
    hit = (truth.types[j], truth_bins[j])
    self._Count(*hit, _TP, start, stop, 1.0)
    self._Count(*hit, _HEADING, start, stop, np.abs(1 - turn / math.pi))
    # Every box counts as unmatched, and then its spans are taken off.
    counted = (found.overlaps_nlz == 0) * 1.0
    self._Count(found.types, found_bins, _FP, 0, stops, counted)
    self._Count(found.types[i], found_bins[i], _FP, start, stop, -counted[i])
    for kind, level in ((_FN_LEVEL_1, 1), (_FN_LEVEL_2, 2)):
      counted = (truth.difficulties <= level) * 1.0
      self._Count(truth.types, truth_bins, kind, 0, -1, counted)
      self._Count(*hit, kind, start, stop, -counted[j])

  def Scores(self) -> Iterator[tuple[str, Score]]:
    """Yields the name and the score of each class, bin and level."""
    counts = self._changes.cumsum(-1)[..., :-1]
    for type_id, class_name in enumerate(self._class_names, 1):
      for index in range(1, len(self._edges)):
        own = counts[type_id, index]
        fp = counts[type_id, self._FalsePositiveBin(index), _FP]
        for level, kind in ((1, _FN_LEVEL_1), (2, _FN_LEVEL_2)):
          name = f'{self.prefix}_TYPE_{class_name}{self._Label(index)}_LEVEL_{level}'
          yield name, Score.FromCounts(own[_TP], fp, own[kind], own[_HEADING])

  def _Count(
    self,
    types: np.ndarray,
    bins: np.ndarray,
    kind: int,
    start: np.ndarray | int,
    stop: np.ndarray | int,
    amount: np.ndarray | float,
  ) -> None:
    changes = self._changes[:, :, kind]
    np.add.at(changes, (types, bins, np.asarray(start)), amount)
    np.subtract.at(changes, (types, bins, np.asarray(stop)), amount)

  def _Measure(self, objects: GroundTruth | Predictions) -> np.ndarray:
    return np.zeros(len(objects.boxes))

  def _FalsePositiveBin(self, index: int) -> int:
    return index

  def _Label(self, index: int) -> str:
    return ''


class _Binned(Breakdown):
  def _Label(self, index: int) -> str:
    low, high = self._edges[index - 1 : index + 1]
    return f'_[{low:g}, {high:g})'.replace(' inf', ' +inf')


class ByRange(_Binned):
  """Bins by the distance of a box's centre, in metres."""

  prefix = 'RANGE'
  splits_matching = True

  def _Measure(self, objects: GroundTruth | Predictions) -> np.ndarray:
    return np.linalg.norm(objects.boxes[:, :3], axis=1)


class ByRotation(_Binned):
  """Bins by heading in degrees, modulo 180: a box turned round is the same box."""

  prefix = 'ROTATION'

  def _Measure(self, objects: GroundTruth | Predictions) -> np.ndarray:
    # Rounding keeps a float32 right angle on its edge, and -1e-20 away from 180.
    return np.degrees(objects.boxes[:, 6]).round(4) % 180


class ByPoints(_Binned):
  """Bins by lidar points. Predictions have none, so a false one counts in every bin."""

  prefix = 'POINTS'

  def _Measure(self, objects: GroundTruth | Predictions) -> np.ndarray:
    if isinstance(objects, GroundTruth):
      return objects.num_points
    return np.full(len(objects.boxes), -np.inf)

  def _FalsePositiveBin(self, index: int) -> int:
    return int(np.searchsorted(self._edges, -np.inf, side='right'))
