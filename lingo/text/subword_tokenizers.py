"""Tokenizers that cut words into pieces."""

import functools
import itertools
import math
import pathlib
import random
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sentencepiece

from lingo import config, errors
from lingo.config import params as params_lib
from lingo.text import (
  file_tokenizer,
  learning,
  tokenizer_json,
  wpm,
  wpm_corpus,
)

_WORDS = re.compile('▁+(?=▁)|▁?[^▁]+|▁')
_INDENTED = re.compile('\n[ \t]').search
_MOST_SEGMENTATIONS = 64
_MOST_NBEST = 1024


class WpmTokenizer(file_tokenizer.NormalizingTokenizer[wpm.WpmEncoder]):
  """Lingvo's word pieces. Documents keep their lines and indentation."""

  _path_field = 'vocab_filepath'
  _suffix = '.voc'

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('vocab_filepath', None, 'One piece a line. None learns the pieces.')
    p.Define('merge_prob', 1.0, 'Below 1, subword dropout in training.')
    p.vocab_size = 4096
    return p

  def Learn(self, lines: Iterable[str]) -> bytes:
    pieces = learning.LearnWordPieces(self._ForLearning(lines), self.params.vocab_size)
    return ''.join(f'{piece}\n' for piece in pieces).encode()

  def _Load(self, path: pathlib.Path) -> wpm.WpmEncoder:
    return wpm.WpmEncoder(path, self.params.merge_prob)

  def _Size(self, vocabulary: wpm.WpmEncoder) -> int:
    return len(vocabulary.pieces)

  def _Pieces(self, vocabulary: wpm.WpmEncoder) -> list[str]:
    return vocabulary.pieces

  def _SpecialIds(self) -> tuple[int, int, int]:
    if (encoder := self._Available()) is None:
      return super()._SpecialIds()
    return encoder.unk_id, encoder.sentence_start_id, encoder.sentence_end_id

  def Encode(self, text: str) -> list[int]:
    return self._vocabulary.EncodeIds(self.Normalize(text))

  def Decode(self, ids: Iterable[int]) -> str:
    return self._vocabulary.Join(ids).strip(wpm.ASCII_SPACE)

  def IdToPiece(self, token_id: int) -> str:
    return self._vocabulary.pieces[token_id]

  def ToHuggingFace(self) -> dict[str, Any]:
    return tokenizer_json.OfWordPieces(
      self._vocabulary.pieces, self._SpecialIds(), self._normal_form, _WORDS.pattern
    )

  def _EncodeLine(self, line: str) -> list[int]:
    encoder = self._vocabulary
    ids = encoder.EncodeIds(self.Normalize(line))
    if ids and line[0] in ' \t':
      indent = line[: len(line) - len(line.lstrip(' \t'))].expandtabs(4)
      return encoder.Merge(wpm.WORD_START * len(indent)) + ids
    return ids

  def _EncodeDocuments(self, texts: Sequence[str]) -> list[np.ndarray]:
    found = self._corpus_encoder.Encode(list(map(self.Normalize, texts)))
    if _INDENTED('\n'.join(['', *texts])):
      for i in (i for i, text in enumerate(texts) if _INDENTED(f'\n{text}')):
        found[i] = np.array(self.EncodeDocument(texts[i]), np.int32)
    return found

  @functools.cached_property
  def _corpus_encoder(self) -> wpm_corpus.CorpusEncoder:
    return wpm_corpus.CorpusEncoder(self._vocabulary)

  def _DecodeLine(self, ids: list[int]) -> str:
    return self._vocabulary.Join(ids).removeprefix(' ')

  @property
  def is_stochastic(self) -> bool:
    return self.params.merge_prob < 1

  def _ResampleRun(self, ids: list[int], seed: str) -> list[int]:
    encoder = self._vocabulary
    text = ''.join(encoder.pieces[i] for i in ids)
    rng = random.Random(f'{seed} {text}')
    return [i for word in _WORDS.findall(text) for i in encoder.Merge(word, rng)]


class SentencePieceTokenizer(
  file_tokenizer.NormalizingTokenizer[sentencepiece.SentencePieceProcessor]
):
  """A SentencePiece model."""

  _path_field = 'spm_model'
  _suffix = '.model'

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('spm_model', None, 'A model file. None learns a unigram model.')
    p.Define('alpha', 1.0, 'Sharpens the choice among segmentations.')
    p.Define(
      'nbest_size',
      0,
      'Above 1, training samples from this many of the best segmentations; below 0, '
      f'from {_MOST_SEGMENTATIONS}. It needs a unigram model.',
    )
    p.Define(
      'add_missing_ids',
      True,
      'Whether a model with no BOS or EOS gets them after its pieces, unless '
      '`target_sos_id` or `target_eos_id` is changed. If not, those fields always count.',
    )
    params_lib.Formerly(p, 'add_missing_ids', False)
    p.vocab_size = 4096
    return p

  def Learn(self, lines: Iterable[str]) -> bytes:
    return learning.LearnSentencePiece(self._ForLearning(lines), self.params.vocab_size)

  def _Load(self, path: pathlib.Path) -> sentencepiece.SentencePieceProcessor:
    errors.RequireAtMost('`nbest_size`', self.params.nbest_size, _MOST_NBEST)
    model = sentencepiece.SentencePieceProcessor()
    try:
      model.load_from_serialized_proto(path.read_bytes())
    except (RuntimeError, ValueError) as e:
      raise errors.DataError(f'{path} is not a SentencePiece model.') from e
    if self.is_stochastic:
      try:
        model.nbest_encode_as_ids('a', 2)
      except (RuntimeError, ValueError) as e:
        raise errors.ConfigError(
          f'`nbest_size` needs a unigram model, which {path} is not.'
        ) from e
    return model

  def _Size(self, vocabulary: sentencepiece.SentencePieceProcessor) -> int:
    added = self._Ends(vocabulary) if self.params.add_missing_ids else ()
    return max([len(vocabulary), *(i + 1 for i in added)])

  def _Pieces(self, vocabulary: sentencepiece.SentencePieceProcessor) -> list[str]:
    return [vocabulary.id_to_piece(i) for i in range(len(vocabulary))]

  def _SpecialIds(self) -> tuple[int, int, int]:
    if (model := self._Available()) is None:
      return super()._SpecialIds()
    return model.unk_id(), *self._Ends(model)

  def _Ends(self, model: sentencepiece.SentencePieceProcessor) -> tuple[int, int]:
    """Returns the SOS and EOS. Ids 1 and 2 of a model that has none are plain pieces."""
    p, new = self.params, itertools.count(len(model))

    def Choose(own: int, given: int, usual: int) -> int:
      if own >= 0:
        return own
      return next(new) if p.add_missing_ids and given == usual else given

    sos = Choose(model.bos_id(), p.target_sos_id, 1)
    return sos, Choose(model.eos_id(), p.target_eos_id, 2)

  def Encode(self, text: str) -> list[int]:
    return self._vocabulary.encode(' '.join(wpm.SplitWords(self.Normalize(text))))

  def Decode(self, ids: Iterable[int]) -> str:
    model = self._vocabulary
    added = [i for i in self._Ends(model) if i >= len(model)]
    return model.decode([int(i) for i in ids if i not in added])

  def IdToPiece(self, token_id: int) -> str:
    if token_id >= len(self._vocabulary) and token_id in (self.sos_id, self.eos_id):
      return '<s>' if token_id == self.sos_id else '</s>'
    return self._vocabulary.id_to_piece(token_id)

  @property
  def is_stochastic(self) -> bool:
    return self.params.nbest_size not in (0, 1)

  def _ResampleRun(self, ids: list[int], seed: str) -> list[int]:
    # SentencePiece's own sampler cannot be seeded call by call.
    p, model = self.params, self._vocabulary
    starts = (n for n, i in enumerate(ids) if model.id_to_piece(i)[0] == wpm.WORD_START)
    start = next(starts, len(ids))  # What comes before is the end of a word.
    text = model.decode(ids[start:])
    if not text:
      return ids
    count = p.nbest_size if p.nbest_size > 0 else _MOST_SEGMENTATIONS
    options = model.nbest_encode_as_ids(text, count)
    scores = [p.alpha * sum(map(model.get_score, option)) for option in options]
    odds = [math.exp(score - max(scores)) for score in scores]
    return ids[:start] + random.Random(f'{seed} {text}').choices(options, odds)[0]

  def _Pad(self, rows: list[list[int]], length: int, eos: bool) -> list[np.ndarray]:
    ids, labels, paddings = super()._Pad(rows, length, eos)
    labels[paddings > 0] = self.unk_id
    ids[:, 1:] = labels[:, :-1]
    return [ids, labels, paddings]
