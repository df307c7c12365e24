import math

import numpy as np
import pytest

from lingo.errors import ConfigError, DataError
from lingo.tasks.detection import WaymoApMetric, precision_recall

_VEHICLE = 'OBJECT_TYPE_TYPE_VEHICLE_LEVEL_2'


def _Boxes(xs, z=0.0, headings=None, **fields):
  headings = headings or [0] * len(xs)
  boxes = [[x, 0, z, 4, 2, 2, h] for x, h in zip(xs, headings, strict=True)]
  return {'boxes': boxes, 'types': [1] * len(xs), **fields}


def _Scored(truth, found, **fields):
  metric = WaymoApMetric.Params().Set(**fields).Instantiate()
  metric.Update(truth, found)
  return metric


def _Counts(metric, key):
  """(TP, FP, FN) at the lowest cutoff."""
  return metric.Scores()[key].counts[0].tolist()


def test_waymos_example_of_the_area():
  curve = np.array([[0.5, 0.2], [1.0, 0.08]])
  assert precision_recall.AveragePrecision(curve) == pytest.approx(0.145)


def test_curves_have_a_row_for_each_cutoff():
  metric = _Scored(
    _Boxes([5, 15]), _Boxes([5, 25, 15], scores=[0.75, 0.5, 0.25]), points=4
  )
  np.testing.assert_allclose(
    metric.Scores()[_VEHICLE].pr, [[2 / 3, 1], [2 / 3, 1], [0.5, 0.5], [1, 0.5], [1, 0]]
  )
  assert metric.value == pytest.approx(0.5 + 0.05 * (1 + 2 / 3) / 2 + 0.45 * 2 / 3)


def test_a_box_turned_round_counts_for_ap_only():
  scalars = _Scored(
    _Boxes([5]), _Boxes([5], headings=[-3 * math.pi], scores=[1])
  ).Scalars('m')
  assert (scalars['m'], scalars['m/aph']) == pytest.approx((1, 0))
  assert scalars[f'm/{_VEHICLE}/ap'] == pytest.approx(1)


def test_levels_differ_only_in_misses():
  truth, found = _Boxes([5, 15, 25], difficulties=[0, 2, 2]), _Boxes([15], scores=[1])
  metric = _Scored(truth, found, level=1)
  assert _Counts(metric, 'OBJECT_TYPE_TYPE_VEHICLE_LEVEL_1') == [1, 0, 1]
  assert _Counts(metric, _VEHICLE) == [1, 0, 2]
  assert metric.value == pytest.approx(0.5)


def test_a_no_label_zone_excuses_only_unmatched_predictions():
  found = _Boxes([5, 15, 25], scores=[1, 1, 1], overlaps_nlz=[True, True, False])
  assert _Counts(_Scored(_Boxes([5]), found), _VEHICLE) == [1, 1, 0]


def test_birds_eye_ignores_height():
  frame = _Boxes([5]), _Boxes([5], z=9, scores=[1])
  assert (
    _Scored(*frame).value,
    _Scored(*frame, box_type='bev').value,
  ) == pytest.approx((0, 1))


def test_types_must_agree_and_the_threshold_is_inclusive():
  truth = {'boxes': [[5.1, 0, 0, 2, 1, 1, 0.3]], 'types': [2]}
  found = {'boxes': [[5.1, 0, 0, 1, 1, 1, 0.3]], 'scores': [1]}
  assert [
    _Scored(truth, {**found, 'types': [t]}).value for t in (0, 2, 3)
  ] == pytest.approx([0, 1, 0])


def test_a_pair_across_a_range_edge_is_two_errors():
  metric = _Scored(_Boxes([29.9]), _Boxes([30], scores=[1]))
  assert _Counts(metric, _VEHICLE) == [1, 0, 0]
  assert _Counts(metric, 'RANGE_TYPE_VEHICLE_[0, 30)_LEVEL_2') == [0, 0, 1]
  assert _Counts(metric, 'RANGE_TYPE_VEHICLE_[30, 50)_LEVEL_2') == [0, 1, 0]


def test_by_rotation_and_points():
  truth = _Boxes([5, 15], headings=[0.01, -math.pi / 2], num_points=[3, 50])
  found = _Boxes([5, 25], headings=[-0.01, 2], scores=[1, 1])
  metric = _Scored(
    truth, found, rotation_edges=[0, 90, 180], points_edges=[1, 10, math.inf]
  )
  assert _Counts(metric, 'ROTATION_TYPE_VEHICLE_[0, 90)_LEVEL_2') == [1, 0, 0]
  assert _Counts(metric, 'ROTATION_TYPE_VEHICLE_[90, 180)_LEVEL_2') == [0, 1, 1]
  assert _Counts(metric, 'POINTS_TYPE_VEHICLE_[1, 10)_LEVEL_2') == [1, 1, 0]
  assert _Counts(metric, 'POINTS_TYPE_VEHICLE_[10, +inf)_LEVEL_2') == [0, 1, 1]


def test_empty_frames_and_padding():
  metric = _Scored(_Boxes([]), _Boxes([], scores=[]))
  assert metric.value == 0
  metric.Update(_Boxes([5, math.nan], paddings=[0, 1]), _Boxes([], scores=[]))
  metric.Update(_Boxes([]), _Boxes([5, 5], scores=[1, -1], paddings=[0, 1]))
  assert _Counts(metric, _VEHICLE) == [0, 1, 1]


@pytest.mark.parametrize(
  ('found', 'message'),
  [
    (_Boxes([5]), "'scores' is missing"),
    (_Boxes([5], score=[1]), "Did you mean 'scores'"),
    (_Boxes([5], scores=[1, 1]), 'there are 1 boxes'),
    (_Boxes([5], scores=[-2.5]), 'from 0 to 1, not -2.5'),
    (_Boxes([math.nan], scores=[1]), 'not finite'),
    (_Boxes([5], scores=[1], types=[5]), 'from 0 to 4'),
    (_Boxes([5], scores=[1], boxes=np.zeros((1, 1, 7))), 'one frame'),
  ],
)
def test_bad_frames(found, message):
  with pytest.raises(DataError, match=message):
    _Scored(_Boxes([5]), found)


def test_points_are_needed_to_bin_by_them():
  with pytest.raises(DataError, match="'num_points' is missing"):
    _Scored(_Boxes([5]), _Boxes([], scores=[]), points_edges=[1, 9])


@pytest.mark.parametrize(
  'fields',
  [
    {'range_edges': [30, 0]},
    {'iou_thresholds': [0.5]},
    {'box_type': '2d'},
    {'level': 3},
  ],
)
def test_bad_fields(fields):
  with pytest.raises(ConfigError, match=next(iter(fields))):
    WaymoApMetric(**fields)
