"""Intersection over union of upright, rotated boxes.

A box is (x, y, z, length, width, height, heading), and z is its middle.
"""

import numpy as np
import numpy.typing as npt

from lingo.errors import ImportExtra

_LEAST_SIDE, _MOST_SIDE = 0.01, 1e6
_CORNERS = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) / 2
# Snapping to this grid, in metres, keeps coinciding edges from upsetting the overlay.
_GRID = 1e-9


def _Footprints(boxes: np.ndarray) -> np.ndarray:
  x, y, _, length, width, _, heading = boxes.T[:, :, None]
  offsets = length * _CORNERS.real + 1j * width * _CORNERS.imag
  corners = x + 1j * y + offsets * np.exp(1j * heading)
  shapely = ImportExtra('shapely', 'detection')
  return shapely.polygons(np.stack([corners.real, corners.imag], -1))


def _Sound(boxes: np.ndarray, birds_eye: bool) -> np.ndarray:
  """Returns the indices of the boxes that have a size."""
  sides = boxes[:, 3:5] if birds_eye else boxes[:, 3:6]
  return np.flatnonzero(((sides > _LEAST_SIDE) & (sides < _MOST_SIDE)).all(1))


def Overlaps(
  a: np.ndarray, b: np.ndarray, birds_eye: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  """Returns indices into `a`, indices into `b` and IoUs. Pairs left out have IoU 0."""
  shapely = ImportExtra('shapely', 'detection')
  sound_a, sound_b = _Sound(a, birds_eye), _Sound(b, birds_eye)
  feet_a, feet_b = _Footprints(a[sound_a]), _Footprints(b[sound_b])
  i, j = shapely.STRtree(feet_b).query(feet_a)
  common = shapely.area(shapely.intersection(feet_a[i], feet_b[j], grid_size=_GRID))
  i, j = sound_a[i], sound_b[j]
  a, b = a[i], b[j]
  size_a, size_b = a[:, 3] * a[:, 4], b[:, 3] * b[:, 4]
  if not birds_eye:
    top = np.minimum(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
    base = np.maximum(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2)
    common *= np.maximum(top - base, 0)
    size_a, size_b = size_a * a[:, 5], size_b * b[:, 5]
  return i, j, np.minimum(common / (size_a + size_b - common), 1)


def Iou(a: npt.ArrayLike, b: npt.ArrayLike, birds_eye: bool = False) -> np.ndarray:
  """Returns the IoUs [N, M] of boxes [N, 7] and [M, 7], by volume or by footprint."""
  first, second = np.asarray(a, np.float64), np.asarray(b, np.float64)
  if first.shape[1:] != (7,) or second.shape[1:] != (7,):
    raise ValueError(
      f'Boxes must have shape [N, 7], not {first.shape} and {second.shape}.'
    )
  i, j, values = Overlaps(first, second, birds_eye)
  result = np.zeros((len(first), len(second)))
  result[i, j] = values
  return result
