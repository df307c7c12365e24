"""Recognises the scripts that are written without spaces between words."""

import re
from collections.abc import Iterable

_HAN = '\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af'
_KANA = '\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f'
# Thai, Lao, Tibetan, Burmese and Khmer.
_OTHERS = '\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff'
_UNSPACED = _HAN + _KANA + _OTHERS
_PUNCTUATION = '\u3001-\u303f\uff01-\uff0f\uff1a-\uff20'
_LEAST_SHARE = 0.2  # Names and numbers in other scripts take many more letters.


def _Share(pattern: str, texts: Iterable[str]) -> float:
  text = ' '.join(texts)
  letters = len(re.findall(rf'[^\W\d_]|[{_UNSPACED}]', text))
  return sum(map(len, re.findall(pattern, text))) / max(letters, 1)


def BleuTokenizer(references: list[str]) -> str:
  """Returns the name of the sacreBLEU tokenizer that suits these texts."""
  unspaced = _Share(f'[{_UNSPACED}]+', references)
  if unspaced < _LEAST_SHARE:
    return '13a'
  return 'zh' if _Share(f'[{_HAN}]+', references) > 0.9 * unspaced else 'char'


def LacksSpaces(texts: list[str]) -> bool:
  """Whether splitting at spaces would give whole phrases, and not words."""
  return _Share(f'[{_HAN}{_KANA}]{{6,}}|[{_OTHERS}]{{15,}}', texts) >= _LEAST_SHARE


def Spaced(text: str) -> str:
  """Makes a word of each character of such a script."""
  return re.sub(f'[{_UNSPACED}{_PUNCTUATION}]', r' \g<0> ', text)
