"""Word and character error rates, by jiwer."""

import logging
import textwrap
import types
from typing import Any

from lingo.config import InstantiableParams
from lingo.errors import ImportExtra
from lingo.metrics import scripts
from lingo.metrics.base import BaseMetric
from lingo.metrics.text import AsText, Text

_EDITS = ('substitutions', 'deletions', 'insertions')
_MOST_SHOWN = 20

_log = logging.getLogger(__name__)


class WordErrorRateMetric(BaseMetric):
  """Edits per reference word, as a fraction. Case and punctuation count."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define(
      'tokenize',
      'space',
      "'space' splits at white space. 'mixed' also makes a word of each character of a "
      'script without spaces, such as Chinese, Japanese or Thai.',
    )
    return p

  def _Start(self) -> None:
    self._tokenize = self.params.tokenize if 'tokenize' in self.params else ''
    if 'tokenize' in self.params:
      self._RequireChoice('tokenize', ('space', 'mixed'))
    self._refs: list[str] = []
    self._jiwer: types.ModuleType = ImportExtra('jiwer', 'audio')
    self._edits = dict.fromkeys(_EDITS, 0)
    self._length = 0
    self._shown: list[str] = []

  def Update(self, ref_str: Text, hyp_str: Text) -> None:
    """Adds one reference and the hypothesis for it. Either may be empty."""
    result = self._Compare(ref_str, hyp_str)
    self._refs.append(AsText(ref_str))
    for kind in _EDITS:
      self._edits[kind] += getattr(result, kind)
    self._length += result.hits + result.substitutions + result.deletions
    if len(self._shown) < _MOST_SHOWN and result.references != result.hypotheses:
      self._shown.append(self._Format(result))

  def Align(self, ref_str: Text, hyp_str: Text) -> str:
    """Returns the lines REF and HYP, aligned, above a line that marks S, D and I."""
    return self._Format(self._Compare(ref_str, hyp_str))

  @property
  def value(self) -> float:
    return sum(self._edits.values()) / max(self._length, 1)

  @property
  def signature(self) -> str:
    """Says what counted as a word, to quote beside the score."""
    return f'tok:{self._tokenize}' if self._tokenize else ''

  def Scalars(self, name: str) -> dict[str, float]:
    """Returns the rate, and its parts under `name/substitutions` and so on."""
    if not self._length:
      return {}
    if self._tokenize == 'space' and scripts.LacksSpaces(self._refs):
      _log.warning(
        f'{name} counts whole phrases as words, since the references lack spaces. Set its '
        "tokenize to 'mixed' (in the built-in task, task.wer_tokenize=mixed)."
      )
    parts = {f'{name}/{k}': n / self._length for k, n in self._edits.items()}
    return {name: self.value, **parts}

  def WriteSummaries(self, name: str, step: int) -> None:
    """Writes the first few errors, aligned."""
    import tensorflow as tf

    if self._shown:
      code = textwrap.indent(
        '\n\n'.join(self._shown), '    '
      )  # Markdown keeps spacing.
      tf.summary.text(f'{name}/errors', code, step=step)

  def _Compare(self, ref: Text, hyp: Text) -> Any:
    texts = [AsText(ref), AsText(hyp)]
    if self._tokenize == 'mixed':
      texts = [scripts.Spaced(text) for text in texts]
    return self._Process(*(' '.join(text.split()) for text in texts))

  def _Process(self, ref: str, hyp: str) -> Any:
    return self._jiwer.process_words(ref, hyp)

  def _Format(self, result: Any) -> str:
    text = self._jiwer.visualize_alignment(
      result, show_measures=False, skip_correct=False
    )
    return text[text.index('REF:') :].rstrip()


class CharacterErrorRateMetric(WordErrorRateMetric):
  """Edits per reference character, as a fraction. A run of white space is one."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    return super().Params().Delete('tokenize')

  def _Process(self, ref: str, hyp: str) -> Any:
    return self._jiwer.process_characters(ref, hyp)
