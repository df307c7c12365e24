"""`lingvo.core.ops`: its packing ops, with no native code."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo.compat import _refusals

__all__ = ['apply_packing', 'pack_sequences', 'pack_single_sequence']
__getattr__ = _refusals.ForModule(__name__, __all__)


def pack_sequences(
  src_actual_seq_len: Any,
  tgt_actual_seq_len: Any,
  packed_batch_size: int,
  packed_src_seq_len: int,
  packed_tgt_seq_len: int,
  seed: int = 0,
  name: str | None = None,
) -> tuple[tf.Tensor, ...]:
  """Returns segment ids, positions and input rows: of the sources, then of the targets.

  Each pair goes into the first row with room. Pairs that are empty or too long are
  dropped, as are rows beyond `packed_batch_size`, at random. A size of 0 keeps all rows.
  """
  widths, rng = (packed_src_seq_len, packed_tgt_seq_len), np.random.default_rng(seed)

  def Pack(*sides: np.ndarray) -> list[np.ndarray]:
    rows = _FirstFit(np.stack(sides, 1), widths)
    if 0 < packed_batch_size < len(rows):
      rows = [rows[i] for i in sorted(rng.choice(len(rows), packed_batch_size, False))]
    rows += [[]] * (packed_batch_size - len(rows))
    return [
      x for side in zip(sides, widths, strict=True) for x in _Pattern(rows, *side)
    ]

  found = tf.numpy_function(
    Pack, [src_actual_seq_len, tgt_actual_seq_len], [tf.int32] * 6, name=name
  )
  size = packed_batch_size or None
  return tuple(tf.ensure_shape(x, [size, widths[i // 3]]) for i, x in enumerate(found))


def pack_single_sequence(
  input_lengths: Any,
  max_packed_length: int,
  require_sequential_order: bool = False,
  name: str | None = None,
) -> tuple[tf.Tensor, ...]:
  """Returns segment ids and input rows (-1 in padding), in as many rows as it takes."""

  def Pack(lengths: np.ndarray) -> list[np.ndarray]:
    if lengths.max(initial=0) > max_packed_length:
      raise ValueError(f'A length of {lengths.max()} is over {max_packed_length}.')
    order = np.argsort(-lengths * (not require_sequential_order), kind='stable')
    rows = _FirstFit(
      lengths[order, None], [max_packed_length], require_sequential_order
    )
    ids, _, indices = _Pattern(
      [sorted(order[x]) for x in rows], lengths, max_packed_length
    )
    return [ids, indices - (ids == 0)]

  found = tf.numpy_function(Pack, [input_lengths], [tf.int32] * 2, name=name)
  return tuple(tf.ensure_shape(x, [None, max_packed_length]) for x in found)


def apply_packing(
  input: Any,
  padding: Any,
  segment_ids: Any,
  indices_in_input: Any,
  name: str | None = None,
) -> tf.Tensor:
  """Lays out [N, T, ...] by a pattern. Of a vector, it sums or joins each row's entries."""
  with tf.name_scope(name or 'apply_packing'):
    x, ids = tf.convert_to_tensor(input), tf.convert_to_tensor(segment_ids)
    is_real = ids > 0
    is_first = is_real & tf.not_equal(ids, tf.pad(ids, [[0, 0], [1, 0]])[:, :-1])
    if x.shape.rank == 1:
      entries = tf.ragged.boolean_mask(
        tf.gather(x, tf.nn.relu(indices_in_input)), is_first
      )
      if x.dtype == tf.string:
        return tf.strings.reduce_join(entries, 1, separator=padding)
      return tf.reduce_sum(entries, 1)
    flat = tf.reshape(is_first, [-1])
    here = tf.reshape(tf.range(tf.size(ids)), tf.shape(ids))
    starts = tf.concat([[0], tf.cast(tf.where(flat)[:, 0], tf.int32)], 0)
    start = tf.gather(
      starts, tf.reshape(tf.cumsum(tf.cast(flat, tf.int32)), tf.shape(ids))
    )
    places = (
      tf.stack([indices_in_input, here - start], -1)
      * tf.cast(is_real, tf.int32)[..., None]
    )
    mask = is_real[(..., *[None] * (x.shape.rank - 2))]
    return tf.where(mask, tf.gather_nd(x, places), tf.cast(padding, x.dtype))


def _FirstFit(
  lengths: np.ndarray, widths: Sequence[int], only_last: bool = False
) -> list[list[int]]:
  rows: list[list[int]] = []
  room = np.tile(widths, [len(lengths), 1])
  for i, needed in enumerate(lengths):
    if (needed > 0).all() and (needed <= widths).all():
      first = max(len(rows) - 1, 0) if only_last else 0
      row = first + int((room[first : len(rows) + 1] >= needed).all(1).argmax())
      rows += [[]] * (row == len(rows))
      rows[row].append(i)
      room[row] -= needed
  return rows


def _Pattern(
  rows: list[list[int]], lengths: np.ndarray, width: int
) -> list[np.ndarray]:
  ids, positions, indices = np.zeros([3, len(rows), width], np.int32)
  for r, row in enumerate(rows):
    edges = itertools.pairwise(itertools.accumulate(lengths[row], initial=0))
    for segment, (i, (start, stop)) in enumerate(zip(row, edges, strict=True), 1):
      ids[r, start:stop], indices[r, start:stop] = segment, i
      positions[r, start:stop] = range(stop - start)
  return [ids, positions, indices]
