"""The boxes of one frame, checked."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from lingo.errors import DataError, Suggest

BOX_FIELDS = 'x, y, z, length, width, height, heading'


@dataclasses.dataclass(frozen=True)
class GroundTruth:
  """The labelled boxes of a frame."""

  boxes: np.ndarray
  types: np.ndarray
  difficulties: np.ndarray
  num_points: np.ndarray

  @classmethod
  def From(cls, fields: Mapping[str, Any], num_types: int, need_points: bool) -> Self:
    optional = ['difficulties'] + ([] if need_points else ['num_points'])
    name = 'ground truth'
    truth = cls(**_Columns(name, cls, fields, optional, num_types))
    _CheckRange(name, 'difficulties', truth.difficulties, 2)
    _CheckRange(name, 'num_points', truth.num_points, np.inf)
    return truth


@dataclasses.dataclass(frozen=True)
class Predictions:
  """The detected boxes of a frame."""

  boxes: np.ndarray
  types: np.ndarray
  scores: np.ndarray
  overlaps_nlz: np.ndarray

  @classmethod
  def From(cls, fields: Mapping[str, Any], num_types: int) -> Self:
    found = cls(**_Columns('predictions', cls, fields, ['overlaps_nlz'], num_types))
    _CheckRange('predictions', 'scores', found.scores, 1)
    return found


def _CheckRange(name: str, field: str, values: np.ndarray, most: float) -> None:
  wrong = values[(values < 0) | (values > most)]
  if wrong.size:
    raise DataError(
      f'{field} of the {name} must be from 0 to {most}, not {wrong[0]:g}.'
    )


def _Columns(
  name: str, cls: type, given: Mapping[str, Any], optional: list[str], num_types: int
) -> dict[str, np.ndarray]:
  """Returns the fields of `cls` without the padded rows. Optional ones default to 0."""
  known = [*(f.name for f in dataclasses.fields(cls)), 'paddings']
  for key in given:
    if key not in known:
      raise DataError(f'Unknown field {key!r} in the {name}.{Suggest(key, known)}')
  for key in known[:-1]:
    if given.get(key) is None and key not in optional:
      raise DataError(f'The field {key!r} is missing from the {name}.')

  boxes = np.asarray(given['boxes'], np.float64)
  if boxes.shape == (0,):
    boxes = boxes.reshape(0, 7)
  if boxes.ndim != 2 or boxes.shape[1] != 7:
    raise DataError(
      f'boxes of the {name} must be one frame of shape [N, 7] ({BOX_FIELDS}), '
      f'not {list(boxes.shape)}.'
    )
  columns = {'boxes': boxes}
  for key in known[1:]:
    value = given.get(key)
    columns[key] = (
      np.zeros(len(boxes)) if value is None else np.asarray(value, np.float64)
    )
    if columns[key].shape != (len(boxes),):
      raise DataError(
        f'{key} of the {name} has shape {list(columns[key].shape)}, but there are '
        f'{len(boxes)} boxes.'
      )
  real = columns.pop('paddings') == 0
  columns = {key: x[real] for key, x in columns.items()}
  for key, x in columns.items():
    if not np.isfinite(x).all():
      raise DataError(f'{key} of the {name} holds a number that is not finite.')
  _CheckRange(name, 'types', columns['types'], num_types)
  if (columns['types'] % 1).any():
    raise DataError(f'types of the {name} must be whole numbers.')
  columns['types'] = columns['types'].astype(int)
  return columns
