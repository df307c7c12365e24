"""`lingvo.core.tokenizers`."""

from lingo import text
from lingo.compat import _adapting, _refusals
from lingo.text import (
  AsciiTokenizer,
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


class BaseTokenizer(
  _adapting.LikeALayer, text.BaseTokenizer, _adapting.Adapter, adapts=text.BaseTokenizer
):
  """lingo's, which can have children."""
