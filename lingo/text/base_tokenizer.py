"""The interface of all tokenizers."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, errors
from lingo.core import context
from lingo.text import host_calls

LinesFn = Callable[[], Iterable[str]]

_log = logging.getLogger(__name__)


class BaseTokenizer(config.Configurable):
  """Turns text into ids and back. A subclass writes `Encode` and `Decode`."""

  # Whether language models see blank lines, which are otherwise skipped.
  keeps_blank_lines = False
  _num_cut = 0  # By `StringsToIds`.

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('name', 'vocab', 'Names a learned vocabulary among the assets.')
    p.Define('vocab_size', 64, 'The size to learn. A given vocabulary has its own.')
    p.Define('append_eos', True, 'Whether StringsToIds counts the EOS as a label.')
    p.Define('pad_to_max_length', True, 'If not, StringsToIds pads to the longest.')
    p.Define('target_unk_id', 0, 'The unknown id, unless the vocabulary says.')
    p.Define('target_sos_id', 1, 'The start id, unless the vocabulary says.')
    p.Define('target_eos_id', 2, 'The end id, unless the vocabulary says.')
    return p

  def Fit(self, lines_fn: LinesFn, datadir: str = '') -> None:
    """Puts the vocabulary among the assets, unless it is there.

    Args:
      lines_fn: Gives the training text. It is called only to learn a vocabulary.
      datadir: Where else to look for a vocabulary file with a relative path.
    """

  def Encode(self, text: str) -> list[int]:
    """Returns the ids of one sentence, with no SOS, EOS or dropout."""
    raise NotImplementedError

  def Decode(self, ids: Iterable[int]) -> str:
    raise NotImplementedError

  def Normalize(self, text: str) -> str:
    """Returns text in the Unicode normal form that `Encode` reads and `Decode` gives."""
    return text

  def IdToPiece(self, token_id: int) -> str:
    """Returns a token as it is shown, with `▁` for a space."""
    return self.Decode([token_id]).replace(' ', '▁')

  def EncodeDocument(self, text: str) -> list[int]:
    """Returns the ids of several lines. Each line end becomes an EOS."""
    first, *rest = text.split('\n')
    ids = self._EncodeLine(first)
    for line in rest:
      ids.append(self.eos_id)
      if line:
        ids += self._EncodeLine(line)
    return ids

  def _EncodeDocuments(self, texts: Sequence[str]) -> list[np.ndarray]:
    """`EncodeDocument` of each. A faster way passes by a subclass's methods."""
    return [np.array(self.EncodeDocument(text), np.int32) for text in texts]

  def DecodeDocument(self, ids: Iterable[int]) -> str:
    lines: list[list[int]] = [[]]
    eos_id = self.eos_id
    for i in map(int, ids):
      if i == eos_id:
        lines.append([])
      else:
        lines[-1].append(i)
    return '\n'.join(map(self._DecodeLine, lines))

  def _EncodeLine(self, line: str) -> list[int]:
    return self.Encode(line)

  def _DecodeLine(self, ids: list[int]) -> str:
    return self.Decode(ids)

  @property
  def is_stochastic(self) -> bool:
    """Whether training text is cut differently each time it is seen."""
    return False

  def Resample(self, ids: Sequence[int], seed: int) -> list[int]:
    """Returns the same text as `ids` under subword dropout. Special ids stay."""
    result: list[int] = []
    specials = (self.unk_id, self.sos_id, self.eos_id)
    start = 0
    for end in [*(n for n, i in enumerate(ids) if i in specials), len(ids)]:
      if end > start:
        result += self._ResampleRun(list(ids[start:end]), f'{seed} {start}')
      result += ids[end : end + 1]
      start = end + 1
    return result

  def _ResampleRun(self, ids: list[int], seed: str) -> list[int]:
    return ids

  def ToHuggingFace(self) -> dict[str, Any]:
    """Returns the content of a `tokenizer.json` that encodes documents as this does."""
    raise errors.ConfigError(
      f'input.tokenizer is a {type(self).__name__}, which cannot be written as a '
      'tokenizer.json. A HuggingFaceTokenizer, WpmTokenizer or CharTokenizer can.'
    )

  def Digest(self) -> str:
    """Returns a digest of the vocabulary, for keying what is cached with it."""
    return ''

  @property
  def vocab_size(self) -> int:
    """The real size once there is a vocabulary, and the size asked for before."""
    return self.params.vocab_size

  @property
  def unk_id(self) -> int:
    return self._SpecialIds()[0]

  @property
  def sos_id(self) -> int:
    return self._SpecialIds()[1]

  @property
  def eos_id(self) -> int:
    return self._SpecialIds()[2]

  @property
  def line_end_id(self) -> int:
    """What ends a line of a document, and so comes before the next."""
    return self.eos_id

  def _SpecialIds(self) -> tuple[int, int, int]:
    p = self.params
    return p.target_unk_id, p.target_sos_id, p.target_eos_id

  def Initialize(self, sess: Any = None) -> None:
    """Is called before an input that was built as a graph is first run."""

  def StringsToIds(
    self,
    strs: Any,
    max_length: Any,
    external_append_eos: bool | None = None,
    languages: Any = None,
  ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns ids, labels and paddings, each [B, max_length]. Works in `tf.data`.

    A `max_length` of None is the longest text's. Subword dropout applies outside
    evaluation, keyed by the text and the step. `languages` is for a subclass.
    """
    p = self.params
    append_eos = p.append_eos if external_append_eos is None else external_append_eos
    return self._StringsToIdsImpl(strs, max_length, append_eos, languages)

  def _StringsToIdsImpl(
    self, strs: Any, max_length: Any, append_eos: bool, languages: Any
  ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    p = self.params
    sample = self.is_stochastic and not context.Current().is_eval

    step = context.GetGlobalStep() if sample else 0
    arrays = host_calls.Call(
      self._ToIds,
      [bool(append_eos), sample, max_length is None or not p.pad_to_max_length],
      [
        tf.convert_to_tensor(strs, tf.string),
        2**31 - 1 if max_length is None else max_length,
        step,
      ],
      [tf.int32, tf.int32, tf.float32],
    )
    width = max_length if p.pad_to_max_length and isinstance(max_length, int) else None
    rows = tf.reshape(strs, [-1]).shape[0]
    ids, labels, paddings = (tf.ensure_shape(a, [rows, width]) for a in arrays)
    return ids, labels, paddings

  def _ToIds(
    self,
    eos: bool,
    sample: bool,
    is_snug: bool,
    texts: np.ndarray,
    length: int,
    step: int,
  ) -> list[np.ndarray]:
    rows = [self.Encode(text.decode(errors='replace')) for text in texts.flat]
    if sample:
      rows = [self.Resample(row, int(step)) for row in rows]
    self._CountCuts(sum(len(row) + eos > length for row in rows), length)
    if is_snug:
      length = min(length, max(map(len, rows), default=0) + 1)
    return self._Pad(rows, int(length), eos)

  def _CountCuts(self, count: int, length: int) -> None:
    """A pipeline has no end at which to report, so it warns as the count doubles."""
    before, self._num_cut = self._num_cut, self._num_cut + int(count)
    if self._num_cut.bit_length() > before.bit_length():
      _log.warning('Cut %d texts to %d tokens so far.', self._num_cut, length)

  def _Pad(self, rows: list[list[int]], length: int, eos: bool) -> list[np.ndarray]:
    """Returns the ids, labels and paddings of rows of tokens."""
    labels = np.full([len(rows), length], self.eos_id, np.int32)
    paddings = np.ones(labels.shape, np.float32)
    for i, row in enumerate(rows):
      labels[i, : len(row)] = row[:length]
      paddings[i, : len(row) + eos] = 0
    ids = np.roll(labels, 1, axis=1)
    ids[:, :1] = self.sos_id
    return [ids, labels, paddings]

  def IdsToStrings(self, ids: Any, lens: Any, languages: Any = None) -> tf.Tensor:
    """Returns the text of the first `lens[i]` ids of each row."""
    (texts,) = host_calls.Call(self._ToStrings, [], [ids, lens], [tf.string])
    return tf.reshape(texts, [-1])

  def _ToStrings(self, rows: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    pairs = zip(rows, np.maximum(lengths, 0), strict=True)
    return [
      np.array([self.Decode(row[:n].tolist()).encode() for row, n in pairs], object)
    ]

  def RequireEncode(self, user: str) -> None:
    """Refuses a subclass whose own way to make ids `Encode` would pass by."""
    for cls in type(self).__mro__:
      if 'Encode' in vars(cls):
        return
      if '_StringsToIdsImpl' in vars(cls):
        raise errors.ConfigError(
          f'{user} calls Encode, which {cls.__name__} must define beside _StringsToIdsImpl.'
        )
