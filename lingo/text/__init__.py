"""Tokenizers, word pieces and vocabulary learning."""

from lingo.text.base_tokenizer import BaseTokenizer
from lingo.text.chat import ChatTemplate
from lingo.text.file_tokenizer import FileTokenizer
from lingo.text.hugging_face import HuggingFaceTokenizer
from lingo.text.lines import ReadLines
from lingo.text.simple_tokenizers import (
  AsciiTokenizer,
  CharTokenizer,
  VocabFileTokenizer,
)
from lingo.text.subword_tokenizers import SentencePieceTokenizer, WpmTokenizer
from lingo.text.wpm import WpmEncoder

__all__ = [
  'AsciiTokenizer',
  'BaseTokenizer',
  'CharTokenizer',
  'ChatTemplate',
  'FileTokenizer',
  'HuggingFaceTokenizer',
  'ReadLines',
  'SentencePieceTokenizer',
  'VocabFileTokenizer',
  'WpmEncoder',
  'WpmTokenizer',
]
