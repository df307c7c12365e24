import math

import numpy as np
import pytest

from lingo.tasks.detection import Iou

_CUBE = [0, 0, 0, 2, 2, 2, 0]


@pytest.mark.parametrize(
  ('other', 'volume', 'footprint'),
  [
    ([1, 0, 0, 2, 2, 2, 0], 1 / 3, 1 / 3),
    ([0, 0, 1, 2, 2, 2, 0], 1 / 3, 1),
    ([0, 0, 5, 2, 2, 2, 0], 0, 1),
    ([0, 0, 0, 2, 2, 2, math.pi / 4], 0.5**0.5, 0.5**0.5),  # A regular octagon.
    ([0, 2, 0, 4, 2, 2, math.pi / 2], 0.2, 0.2),  # Length lies along the heading.
    ([2, 0, 0, 2, 2, 2, 0], 0, 0),
    ([0, 0, 0, 2, 0.01, 2, 0], 0, 0),
    ([0, 0, 0, 1e6, 2, 2, 0], 0, 0),
  ],
)
def test_known_overlaps(other, volume, footprint):
  assert Iou([_CUBE], [other]).item() == pytest.approx(volume)
  assert Iou([other], [_CUBE], birds_eye=True).item() == pytest.approx(footprint)


def test_headings_turn_from_x_towards_y():
  small, turned = (
    [1, 1, 0, 0.2, 0.2, 1, 0],
    [[0, 0, 0, 4, 1, 1, h] for h in (0.78, -0.78)],
  )
  assert Iou([small], turned)[0] == pytest.approx([0.01, 0])


def test_a_box_turned_round_coincides_with_itself():
  low, high = [-3000, -3000, -2, 0.3, 0.3, 1, -4], [3000, 3000, 2, 9, 3, 3, 4]
  boxes = np.random.default_rng(0).uniform(low, high, (2000, 7))
  turned = boxes + np.eye(7)[6] * math.pi
  np.testing.assert_allclose(np.diag(Iou(boxes, turned)), 1, atol=1e-7)


def test_no_boxes():
  assert Iou(np.zeros((0, 7)), [_CUBE]).shape == (0, 1)
