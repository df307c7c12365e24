"""BLEU and chrF."""

import collections
import logging
import math
from typing import Any

from lingo.config import InstantiableParams
from lingo.errors import ConfigError
from lingo.metrics import scripts
from lingo.metrics.base import BaseMetric
from lingo.metrics.text import AsText, Text, TextPairMetric

# sacreBLEU's other tokenizers download a model.
_TOKENIZERS = ('auto', '13a', 'intl', 'char', 'zh', 'ja-mecab', 'ko-mecab', 'none')

_log = logging.getLogger(__name__)


def _Ngrams(tokens: list[str], n: int) -> collections.Counter[tuple[str, ...]]:
  return collections.Counter(
    tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1)
  )


class CorpusBleuMetric(BaseMetric):
  """Lingvo's BLEU, from 0 to 1. To compare with papers, use `SacreBleuMetric`.

  It splits at white space, and leaves out the n-gram orders that have no match.
  """

  _POSITIONAL = ('max_ngram', 'separator_type')

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('max_ngram', 4, 'The longest n-gram.')
    p.Define('separator_type', None, "Joins 'wpm', 'spm' or 'bpe' pieces into words.")
    return p

  def _Start(self) -> None:
    p = self.params
    self._RequireChoice('separator_type', (None, 'wpm', 'spm', 'bpe'))
    if p.max_ngram < 1:
      raise ConfigError(f'max_ngram must be at least 1, not {p.max_ngram}.')
    self._matches = [0] * p.max_ngram
    self._totals = [0] * p.max_ngram
    self._ref_length = 0

  def Update(self, ref_str: Text, hyp_str: Text) -> None:
    """Adds one reference and the hypothesis for it."""
    ref, hyp = self._Words(AsText(ref_str)), self._Words(AsText(hyp_str))
    self._ref_length += len(ref)
    for i in range(self.params.max_ngram):
      ngrams = _Ngrams(hyp, i + 1)
      self._matches[i] += (ngrams & _Ngrams(ref, i + 1)).total()
      self._totals[i] += ngrams.total()

  @property
  def value(self) -> float:
    logs = [
      math.log(m / t) for m, t in zip(self._matches, self._totals, strict=True) if m
    ]
    if not logs:
      return 0.0
    brevity = min(0.0, 1 - self._ref_length / self._totals[0])
    return math.exp(brevity + sum(logs) / len(logs))

  def _IsEmpty(self) -> bool:
    return not self._ref_length

  def unsegmenter(self, text: Text) -> str:
    """Returns the words that a text's pieces spell."""
    return ' '.join(self._Words(AsText(text)))

  def _Words(self, text: str) -> list[str]:
    if self.params.separator_type == 'bpe':
      text = text.replace('@@ ', '')
    elif self.params.separator_type:
      text = text.replace(' ', '').replace('▁', ' ')
    return text.split()


class _SacreMetric(TextPairMetric):
  """A corpus score of detokenised text, from 0 to 100."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('lowercase', False, 'Whether to ignore case.')
    return p

  @property
  def value(self) -> float:
    if not self._refs:
      return 0.0
    return float(self._Scorer().corpus_score(self._hyps, [self._refs]).score)

  @property
  def signature(self) -> str:
    """sacreBLEU's record of its settings and version, to quote beside the score."""
    scorer = self._Scorer()
    scorer.corpus_score([''], [['']])  # Tells it that there is one reference.
    return str(scorer.get_signature())

  def WriteSummaries(self, name: str, step: int) -> None:
    import tensorflow as tf

    tf.summary.text(f'{name}/signature', self.signature, step=step)

  def _Scorer(self) -> Any:
    raise NotImplementedError


class SacreBleuMetric(_SacreMetric):
  """sacreBLEU's BLEU, from 0 to 100."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define(
      'tokenize',
      '13a',
      "'13a', 'intl', 'char', 'zh', 'ja-mecab', 'ko-mecab' or 'none'. 'auto' goes by the "
      "references: 'zh' for Chinese, 'char' for other scripts without spaces, else '13a'.",
    )
    return p

  def _Start(self) -> None:
    super()._Start()
    self._RequireChoice('tokenize', _TOKENIZERS)
    if self.params.tokenize.endswith('mecab'):
      try:
        self._Scorer()
      except RuntimeError:
        raise ConfigError(
          f'The BLEU tokenizer {self.params.tokenize!r} needs MeCab: pip install '
          f"'sacrebleu[{self.params.tokenize[:2]}]'"
        ) from None

  def Scalars(self, name: str) -> dict[str, float]:
    if self.params.tokenize in ('13a', 'intl') and scripts.LacksSpaces(self._refs):
      _log.warning(
        f'{name} means little here: its tokenizer {self.params.tokenize!r} splits at '
        "spaces, which the references lack. Choose 'auto' (in the built-in task, "
        'task.bleu_tokenize=auto).'
      )
    return super().Scalars(name)

  def _Scorer(self) -> Any:
    import sacrebleu

    p = self.params
    chosen = scripts.BleuTokenizer(self._refs) if p.tokenize == 'auto' else p.tokenize
    return sacrebleu.BLEU(lowercase=p.lowercase, tokenize=chosen)


class ChrfMetric(_SacreMetric):
  """sacreBLEU's chrF, from 0 to 100."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('word_order', 0, 'The longest word n-gram. 2 gives chrF++.')
    return p

  def _Scorer(self) -> Any:
    import sacrebleu

    p = self.params
    return sacrebleu.CHRF(lowercase=p.lowercase, word_order=p.word_order)
