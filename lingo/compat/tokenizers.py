"""`lingvo.core.tokenizers`."""

from lingo.compat import _refusals
from lingo.text import (
  AsciiTokenizer,
  BaseTokenizer,
  SentencePieceTokenizer,
  VocabFileTokenizer,
  WpmTokenizer,
)

__all__ = [
  'AsciiTokenizer',
  'BaseTokenizer',
  'SentencePieceTokenizer',
  'VocabFileTokenizer',
  'WpmTokenizer',
]
__getattr__ = _refusals.ForModule(__name__, __all__)
