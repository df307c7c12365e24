"""Lays out the examples of a batch as arrays."""

from collections.abc import Mapping, Sequence

import numpy as np

from lingo import core
from lingo.data import examples, reader
from lingo.data import features as features_lib


def Collate(
  rows: Sequence[Sequence[features_lib.Example]],
  shape: tuple[int, int],
  features: Mapping[str, features_lib.Feature],
  is_packed: bool,
) -> core.NestedMap:
  """Returns the arrays of a batch; `RecordInput` describes its keys."""
  num_rows, length = shape
  batch = core.NestedMap(weight=(np.arange(num_rows) < len(rows)).astype(np.float32))
  for name, f in features.items():
    if not f.is_sequence:
      # Packed examples share a row, so what each has once is repeated along it.
      if is_packed:
        batch[name] = _Spread(rows, shape, name, features)
        continue
      if f.is_string:
        batch[name] = np.full(num_rows, b'', object)
      else:
        batch[name] = np.zeros((num_rows, *f.item_shape), f.dtype)
      for i, (example,) in enumerate(rows):
        batch[name][i] = example[name]
      continue
    values = np.zeros((num_rows, f.pad_to or length, *f.item_shape), f.dtype)
    segment_ids, segment_pos = np.zeros((2, *values.shape[:2]), np.int32)
    for i, row in enumerate(rows):
      end = 0
      for segment, example in enumerate(row, 1):
        start, end = end, end + len(example[name])
        values[i, start:end] = example[name]
        segment_ids[i, start:end] = segment
        if is_packed:
          segment_pos[i, start:end] = np.arange(end - start)
    batch[name] = values
    batch[f'{name}_paddings'] = (segment_ids == 0).astype(np.float32)
    if is_packed:
      batch[f'{name}_segment_ids'] = segment_ids
      batch[f'{name}_segment_pos'] = segment_pos
  return batch


def _Spread(
  rows: Sequence[Sequence[features_lib.Example]],
  shape: tuple[int, int],
  name: str,
  features: Mapping[str, features_lib.Feature],
) -> np.ndarray:
  """Returns a feature at each position of its example's first sequence."""
  f = features[name]
  along = features_lib.LengthNames(features)[0]
  if f.is_string:
    values = np.full(shape, b'', object)
  else:
    values = np.zeros((*shape, *f.item_shape), f.dtype)
  for i, row in enumerate(rows):
    end = 0
    for example in row:
      start, end = end, end + len(example[along])
      values[i, start:end] = example[name]
  return values


def Gathered(
  draw: reader.Draw, features: Mapping[str, features_lib.Feature]
) -> core.NestedMap | None:
  """Collates a full batch of one table's fixed-size features, with one look-up each."""
  part = draw.parts[0]
  if (
    len(draw.parts) > 1
    or type(part) is not examples.TableExamples
    or any(f.is_sequence or f.is_string for f in features.values())
    or len(draw.rows) < draw.shape[0]
  ):
    return None
  indices = np.array([ref.row for (ref,) in draw.rows])
  batch = core.NestedMap(weight=np.ones(len(indices), np.float32))
  batch.update({name: part.table.Take(name, indices) for name in features})
  return batch
