"""Lingvo's word-piece algorithm."""

import heapq
import operator
import os
import random
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors
from lingo.text import lines

WORD_START = '▁'
SPECIALS = ('<unk>', '<s>', '</s>')
ASCII_SPACE = ' \t\n\r\f\v'
SplitWords = re.compile(f'[^{ASCII_SPACE}]+').findall

_NO_PIECE = sys.maxsize
_LONG_WORD = 48  # Up to here, scanning a list is quicker than keeping a heap.
_MOST_REMEMBERED = 500_000


def ReadPieces(path: str | os.PathLike) -> list[str]:
  """Returns the part of each line before its first tab. Blank lines take no id."""
  read = lines.ReadLines(path, keep_marks=True)
  stripped = (line.strip(ASCII_SPACE) for line in read)
  return [line.split('\t')[0] for line in stripped if line]


def _WantsTensors(given: Any) -> bool:
  return tf.is_tensor(given) or not tf.compat.v1.executing_eagerly_outside_functions()


class WpmEncoder:
  """Cuts text into word pieces by always joining the pair with the lowest id.

  Args:
    wpm_filepath: A file with one piece a line, or the list of pieces itself.
    merge_prob: The chance to go on before each join. Below 1 it is subword dropout.
  """

  def __init__(
    self, wpm_filepath: str | os.PathLike | list[str], merge_prob: float = 1.0
  ) -> None:
    if not 0 <= merge_prob <= 1:
      raise errors.ConfigError(f'`merge_prob` must be from 0 to 1, not {merge_prob}.')
    if isinstance(wpm_filepath, list):
      self.pieces, where = wpm_filepath, 'The vocabulary'
    else:
      self.pieces, where = ReadPieces(wpm_filepath), str(wpm_filepath)
    self._merge_prob = merge_prob
    self._ids = {piece: i for i, piece in enumerate(self.pieces)}
    if missing := [s for s in SPECIALS if s not in self._ids]:
      raise errors.DataError(
        f'{where} lacks {", ".join(missing)}. A word-piece vocabulary has one piece '
        f'a line, among them {", ".join(SPECIALS)}.'
      )
    # Out of the table, so that text which spells `</s>` stays text.
    self.unk_id, self.sentence_start_id, self.sentence_end_id = (
      self._ids.pop(special) for special in SPECIALS
    )
    self._known_words: dict[str, list[int]] = {}

  def Encode(self, text: Any, seed: int = 0) -> tuple[Any, Any]:
    """Returns ids and pieces: lists or, for a tensor or in a `tf.Graph`, tensors.

    Dropout is a function of `text` and `seed`.
    """
    if not _WantsTensors(text):
      return self._Encode(text, seed)
    ids = tf.numpy_function(
      lambda x: np.array(self._Encode(x, seed)[0], np.int32),
      [text],
      tf.int32,
      stateful=False,
    )
    ids = tf.ensure_shape(ids, [None])
    return ids, tf.gather(self.pieces, ids)

  def _Encode(self, text: str | bytes, seed: int) -> tuple[list[int], list[str]]:
    if isinstance(text, bytes):
      text = text.decode(errors='replace')
    ids = self.Sample(text, seed) if self._merge_prob < 1 else self.EncodeIds(text)
    return ids, [self.pieces[i] for i in ids]

  def EncodeIds(self, text: str) -> list[int]:
    """Returns the ids without dropout."""
    known = self._known_words
    ids: list[int] = []
    # The only white space that is printable is the ASCII space.
    for word in text.split() if text.isprintable() else SplitWords(text):
      word_ids = known.get(word)
      if word_ids is None:
        word_ids = self.Merge(WORD_START + word)
        if len(known) >= _MOST_REMEMBERED:
          known.clear()
        if len(word) < _LONG_WORD:
          known[word] = word_ids
      ids += word_ids
    return ids

  def Sample(self, text: str, seed: int) -> list[int]:
    """Returns the ids with dropout."""
    rng = random.Random(f'{seed} {text}')
    return [i for word in SplitWords(text) for i in self.Merge(WORD_START + word, rng)]

  def Decode(self, ids: Any) -> Any:
    """Returns the text: a string or, for a tensor or in a `tf.Graph`, a tensor."""
    if not _WantsTensors(ids):
      return self.Join(ids).strip(ASCII_SPACE)
    text = tf.strings.reduce_join(tf.gather(self.pieces, tf.cast(ids, tf.int32)))
    return tf.strings.strip(tf.strings.regex_replace(text, WORD_START, ' '))

  def Join(self, ids: Iterable[int]) -> str:
    """Returns the text of `ids`, with a space before each word."""
    return ''.join([self.pieces[i] for i in ids]).replace(WORD_START, ' ')

  def Merge(self, word: str, rng: random.Random | None = None) -> list[int]:
    """Returns the ids of exactly these characters; with `rng`, it may stop early."""
    joins = len(word) - 1
    if rng is not None:
      stops = (n for n in range(joins) if rng.random() >= self._merge_prob)
      joins = next(stops, joins)
    find = self._ids.get
    # An unknown character joins nothing, and no piece holds a line end.
    parts = [c if c in self._ids else '\n' for c in word]
    merge = self._MergeByScan if len(word) <= _LONG_WORD else self._MergeByHeap
    return [find(part, self.unk_id) for part in merge(parts, joins)]

  def _MergeByScan(self, parts: list[str], joins: int) -> Sequence[str]:
    find = self._ids.get
    ranks = [find(pair, _NO_PIECE) for pair in map(operator.add, parts, parts[1:])]
    for _ in range(joins):
      best = min(ranks)
      if best == _NO_PIECE:
        break
      i = ranks.index(best)
      del ranks[i], parts[i]
      parts[i] = joined = self.pieces[best]
      if i:
        ranks[i - 1] = find(parts[i - 1] + joined, _NO_PIECE)
      if i < len(ranks):
        ranks[i] = find(joined + parts[i + 1], _NO_PIECE)
    return parts

  def _MergeByHeap(self, parts: list[str], joins: int) -> Sequence[str]:
    # A part stays at the position of its first character; joined ones are emptied.
    size = len(parts)
    before = list(range(-1, size))
    heap: list[tuple[int, int]] = []

    def Rank(left: int) -> int | None:
      right = left + len(parts[left])
      if left < 0 or not parts[left] or right >= size:
        return None
      return self._ids.get(parts[left] + parts[right])

    def Offer(left: int) -> None:
      if (rank := Rank(left)) is not None:
        heapq.heappush(heap, (rank, left))

    for left in range(size):
      Offer(left)
    while heap and joins:
      rank, left = heapq.heappop(heap)
      if Rank(left) == rank:
        parts[left + len(parts[left])] = ''
        parts[left] = self.pieces[rank]
        before[left + len(parts[left])] = left
        joins -= 1
        Offer(before[left])
        Offer(left)
    return [part for part in parts if part]
