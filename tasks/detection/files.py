"""Scores a file of predictions against a file of ground truth."""

import collections
import logging
import os
import pathlib
from collections.abc import Iterable

from lingo.config import InstantiableParams
from lingo.errors import DataError
from lingo.tasks.detection.formats import ReadRecords, Record
from lingo.tasks.detection.metric import WaymoApMetric

_MOST_POINTS_OF_LEVEL_2 = 5


def _ByFrame(records: Iterable[Record]) -> dict[str, list[Record]]:
  frames = collections.defaultdict(list)
  for record in records:
    frames[record.frame].append(record)
  return frames


def _Difficulty(record: Record) -> int:
  return record.difficulty or (2 if record.num_points <= _MOST_POINTS_OF_LEVEL_2 else 1)


def ScoreFiles(
  ground_truth: str | os.PathLike[str],
  predictions: str | os.PathLike[str],
  params: InstantiableParams | None = None,
) -> WaymoApMetric:
  """Returns a `WaymoApMetric`, built from `params`, that has seen every frame.

  As in Waymo's program, ground truth with no lidar points is dropped, and the number of
  points decides a difficulty that is unset.
  """
  metric = (WaymoApMetric.Params() if params is None else params).Instantiate()
  names = metric.params.class_names
  truths = _ByFrame(
    ReadRecords(pathlib.Path(ground_truth), names, is_ground_truth=True)
  )
  found = _ByFrame(ReadRecords(pathlib.Path(predictions), names, is_ground_truth=False))
  if not any(r.num_points for records in truths.values() for r in records):
    raise DataError(
      f'{ground_truth} has no box with lidar points, so every score would be 0. Is it '
      'the ground truth, and does it give the number of points in each box?'
    )
  if empty := sum(not r.num_points for records in truths.values() for r in records):
    logging.getLogger(__name__).info(
      '%s: dropped %d boxes that hold no lidar point.', ground_truth, empty
    )
  if not found:
    logging.getLogger(__name__).warning('%s holds no boxes.', predictions)
  elif unlabelled := sorted(found.keys() - truths.keys()):
    logging.getLogger(__name__).warning(
      '%d of the %d predicted frames, such as %r, have no ground truth, so their boxes '
      'are false positives. The ground truth has frames such as %r.',
      len(unlabelled),
      len(found),
      unlabelled[0],
      min(truths.keys() - found.keys() or truths),
    )
  for frame in sorted(truths.keys() | found.keys()):
    labels = [r for r in truths.get(frame, ()) if r.num_points > 0]
    guesses = found.get(frame, ())
    try:
      metric.Update(
        {
          'boxes': [r.box for r in labels],
          'types': [r.type for r in labels],
          'difficulties': [_Difficulty(r) for r in labels],
          'num_points': [r.num_points for r in labels],
        },
        {
          'boxes': [r.box for r in guesses],
          'types': [r.type for r in guesses],
          'scores': [r.score for r in guesses],
          'overlaps_nlz': [r.overlaps_nlz for r in guesses],
        },
      )
    except DataError as e:
      raise DataError(f'In frame {frame!r}: {e}') from None
  return metric
