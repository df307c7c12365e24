"""Word pieces for many texts at once, with NumPy in the place of a loop over words."""

import itertools
from collections.abc import Sequence

import numpy as np

from lingo.text import wpm

_LINE_END = b'\xff'  # No text has this byte.
_SLOT_BITS = 18
_KEY_BYTES = (
  15  # A word up to this long is its own key, with its length, in two uint64s.
)
_MASKS = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_LONGEST_MERGED = 24  # Characters. A longer word is merged alone.
_MOST_WORDS, _MOST_IDS = 150_000, 1 << 22
_NONE = np.iinfo(np.int32).max


class CorpusEncoder:
  """Gives the ids that `WpmEncoder.EncodeIds` does, with an end of sentence for a line end.

  The ids of each word that has been met lie in a pool. A word's place there, which is
  `start << 32 | count`, is sought in a hash table of arrays, and then in a dict.
  """

  def __init__(self, encoder: wpm.WpmEncoder) -> None:
    self._encoder, ids = encoder, encoder._ids
    self._letters = np.full(0x110000, -1, np.int32)
    joins = {-1: _NONE, np.iinfo(np.int64).max: _NONE}
    for piece, joined in ids.items():
      if len(piece) == 1:
        self._letters[ord(piece)] = joined
      for left, right in ((piece[:i], piece[i:]) for i in range(1, len(piece))):
        if left in ids and right in ids:
          joins[ids[left] << 32 | ids[right]] = joined
    self._pairs, self._joined = np.array(sorted(joins.items())).T.copy()
    self._Forget()

  def _Forget(self) -> None:
    self._low, self._high = np.zeros((2, 1 << _SLOT_BITS), np.uint64)
    self._places = np.zeros(1 << _SLOT_BITS, np.int64)
    self._pool = np.array([self._encoder.sentence_end_id], np.int32)
    self._known = {_LINE_END: 1}

  def Encode(self, texts: Sequence[str]) -> list[np.ndarray]:
    if len(self._known) > _MOST_WORDS or len(self._pool) > _MOST_IDS:
      self._Forget()
    spaced = b' %b ' % _LINE_END
    parts = [x.encode(errors='surrogatepass').replace(b'\n', spaced) for x in texts]
    content = b' '.join([b'', *parts, b' ' * 16])
    codes = np.frombuffer(content, np.uint8)
    is_space = (codes == 32) | (codes - np.uint8(9) < 5)
    starts, stops = (np.flatnonzero(is_space[1:] != is_space[:-1]) + 1).reshape(-1, 2).T
    places = self._Places(content, starts.copy(), stops - starts)
    counts = places & 0xFFFFFFFF
    edges = np.concatenate([[0], np.cumsum(counts)])
    ids = self._pool[
      np.repeat((places >> 32) - edges[:-1], counts) + np.arange(edges[-1])
    ]
    firsts = np.cumsum([1, *(len(part) + 1 for part in parts)])
    bounds = edges[np.searchsorted(starts, firsts)].tolist()
    return [ids[start:stop] for start, stop in itertools.pairwise(bounds)]

  def _Places(
    self, content: bytes, starts: np.ndarray, sizes: np.ndarray
  ) -> np.ndarray:
    eights = np.ndarray(len(content) - 7, '<u8', content, strides=[1])
    low = eights[starts] & _MASKS.take(sizes, mode='clip')
    high = np.minimum(sizes, _KEY_BYTES + 1).view(np.uint64) << np.uint64(56)
    long = np.flatnonzero(sizes > 8)
    high[long] |= eights[starts[long] + 8] & _MASKS[np.minimum(sizes[long] - 8, 7)]
    mixed = (low ^ high * _MIXERS[1]) * _MIXERS[0]
    slots = (mixed >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    places = self._places[slots]
    missed = np.flatnonzero((self._low[slots] != low) | (self._high[slots] != high))
    spans = zip(
      starts[missed].tolist(), (starts[missed] + sizes[missed]).tolist(), strict=True
    )
    words = [content[start:stop] for start, stop in spans]
    self._Learn([word for word in dict.fromkeys(words) if word not in self._known])
    places[missed] = list(map(self._known.__getitem__, words))
    # One word for each slot, so that its key and its place agree.
    kept = missed[sizes[missed] <= _KEY_BYTES]
    kept = kept[np.unique(slots[kept], return_index=True)[1]]
    self._low[slots[kept]], self._high[slots[kept]] = low[kept], high[kept]
    self._places[slots[kept]] = places[kept]
    return places

  def _Learn(self, words: list[bytes]) -> None:
    texts = {x: wpm.WORD_START + x.decode(errors='surrogatepass') for x in words}
    short = [word for word in words if len(texts[word]) <= _LONGEST_MERGED]
    long = [word for word in words if len(texts[word]) > _LONGEST_MERGED]
    ids, counts = self._Merged([texts[word] for word in short])
    others = [np.array(self._encoder.Merge(texts[word]), np.int32) for word in long]
    counts = np.concatenate([counts, np.array(list(map(len, others)), np.int64)])
    places = (len(self._pool) + np.cumsum(counts) - counts) << 32 | counts
    self._known.update(zip(short + long, places.tolist(), strict=True))
    self._pool = np.concatenate([self._pool, ids, *others], dtype=np.int32)

  def _Merged(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids of all, end to end, and how many each has.

    Each round joins, in every word, the first of the pairs that give the lowest id.
    """
    counts = np.array(list(map(len, words)), np.int64)
    letters = ''.join(words).encode('utf-32-le', 'surrogatepass')
    ids = self._letters[np.frombuffer(letters, '<u4')].astype(np.int64)
    ranks = self._Ranks(ids, np.roll(ids, -1))  # Of each part, joined with the next.
    while len(ids):
      stops = np.cumsum(counts)
      ranks[stops - 1] = _NONE
      best = np.minimum.reduceat(ranks << 32 | np.arange(len(ids)), stops - counts)
      if not (goes_on := best >> 32 < _NONE).any():
        break
      at = best[goes_on] & 0xFFFFFFFF
      ids[at], counts = ranks[at], counts - goes_on
      ids, ranks = np.delete(ids, at + 1), np.delete(ranks, at + 1)
      at -= np.arange(len(at))
      near = np.concatenate([at - 1, at])
      ranks[near] = self._Ranks(ids[near], ids.take(near + 1, mode='wrap'))
    return np.where(ids < 0, self._encoder.unk_id, ids), counts

  def _Ranks(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    pairs = left << 32 | right  # Negative if either is unknown.
    found = np.searchsorted(self._pairs, pairs)
    return np.where(self._pairs[found] == pairs, self._joined[found], _NONE)
