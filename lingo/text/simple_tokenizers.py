"""Tokenizers of characters and of whole words."""

import json
import pathlib
import re
import string
from collections.abc import Iterable
from typing import Any

import numpy as np

from lingo import config, errors
from lingo.text import (
  base_tokenizer,
  file_tokenizer,
  learning,
  lines,
  tokenizer_json,
  wpm,
)

_ASCII = [
  *wpm.SPECIALS,
  ' ',
  '<noise>',
  *string.ascii_lowercase,
  *".'-:!~`;",
  *string.digits,
  *'"#$%&()*+,/<=>?@[\\]^_{|}',
  '<epsilon>',
  '<text_only>',
  '<sorw>',
]
_ASCII_IDS = {token.encode(): i for i, token in enumerate(_ASCII)}
_ASCII_TOKENS = re.compile(b'<(?:unk|noise|epsilon|text_only|sorw)>|.', re.DOTALL)


class _Tokens:
  """Tokens and their ids, both ways."""

  def __init__(self, ids: dict[str, int], special_ids: tuple[int, int, int]) -> None:
    self.tokens = {i: token for token, i in ids.items()}
    self.size = max([*self.tokens, *special_ids]) + 1
    self.special_ids = special_ids
    # Text that spells `</s>` stays text.
    self._ids = {token: i for token, i in ids.items() if i not in special_ids[1:]}

  def Ids(self, tokens: Iterable[str]) -> list[int]:
    find, unk_id = self._ids.get, self.special_ids[0]
    return [find(token, unk_id) for token in tokens]

  def Join(self, ids: Iterable[int], delimiter: str) -> str:
    return delimiter.join(self.tokens.get(int(i), '<unk>') for i in ids)


class _TableTokenizer(file_tokenizer.NormalizingTokenizer[_Tokens]):
  def _Pieces(self, vocabulary: _Tokens) -> Iterable[str]:
    return vocabulary.tokens.values()

  def _Size(self, vocabulary: _Tokens) -> int:
    return vocabulary.size

  def _SpecialIds(self) -> tuple[int, int, int]:
    vocabulary = self._Available()
    return vocabulary.special_ids if vocabulary else super()._SpecialIds()


class AsciiTokenizer(base_tokenizer.BaseTokenizer):
  """Lingvo's 76 lower-case characters and markers. Any other byte is unknown."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    return super().Params().Set(vocab_size=len(_ASCII))

  def Encode(self, text: str) -> list[int]:
    tokens = _ASCII_TOKENS.findall(text.encode().lower())
    return [_ASCII_IDS.get(token, 0) for token in tokens]

  def Decode(self, ids: Iterable[int]) -> str:
    return ''.join(_ASCII[i if 0 <= i < len(_ASCII) else 0] for i in ids)

  def _Pad(self, rows: list[list[int]], length: int, eos: bool) -> list[np.ndarray]:
    return super()._Pad([row[: length - 1] for row in rows], length, eos)


class CharTokenizer(_TableTokenizer):
  """One id a character, the line end included. Documents come back unchanged."""

  keeps_blank_lines = True
  _path_field = 'vocab_filepath'
  _suffix = '.json'

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('vocab_filepath', None, 'The assets file of another run. None learns.')
    p.vocab_size = 256
    return p

  def Learn(self, lines: Iterable[str]) -> bytes:
    most = self.params.vocab_size - len(wpm.SPECIALS)
    characters = ''.join(learning.LearnCharacters(self._ForLearning(lines), most))
    return json.dumps({'version': 1, 'characters': characters}).encode()

  def _Load(self, path: pathlib.Path) -> _Tokens:
    try:
      stored = json.loads(path.read_bytes())
      characters, version = stored['characters'], stored.get('version', 1)
      is_text = isinstance(characters, str | list) and ''.join(characters)
      if version != 1 or not is_text:
        raise ValueError
    except (ValueError, KeyError, TypeError, RecursionError) as e:
      raise errors.DataError(
        f'{path} is not a character vocabulary, which is JSON such as '
        '{"version": 1, "characters": "abc"}.'
      ) from e
    tokens = [*wpm.SPECIALS, *characters]
    return _Tokens({token: i for i, token in enumerate(tokens)}, (0, 1, 2))

  def Encode(self, text: str) -> list[int]:
    return self._vocabulary.Ids(self.Normalize(text))

  def Decode(self, ids: Iterable[int]) -> str:
    return self._vocabulary.Join(ids, '')

  def ToHuggingFace(self) -> dict[str, Any]:
    pieces = [self.Decode([i]) for i in range(self.vocab_size)]
    return tokenizer_json.OfCharacters(pieces, self._SpecialIds(), self._normal_form)

  @property
  def line_end_id(self) -> int:
    return self.Encode('\n')[0] if self._Available() else len(wpm.SPECIALS)

  def EncodeDocument(self, text: str) -> list[int]:
    return self.Encode(text)

  def DecodeDocument(self, ids: Iterable[int]) -> str:
    return self.Decode(ids)


class VocabFileTokenizer(_TableTokenizer):
  """Looks whole tokens up in a file."""

  _path_field = 'token_vocab_filepath'
  _suffix = '.txt'

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('token_vocab_filepath', None, 'One token a line.')
    p.Define('tokens_delimiter', ' ', "What separates tokens; '' means characters.")
    p.Define(
      'load_token_ids_from_vocab',
      True,
      'Whether a line is token, tab, id. If not, or with no tabs, lines count from 0.',
    )
    return p

  def _Load(self, path: pathlib.Path) -> _Tokens:
    ids: dict[str, int] = {}
    numbered = enumerate(lines.ReadLines(path, keep_marks=True), 1)
    rows = [(number, line) for number, line in numbered if line]
    has_ids = any('\t' in line for _, line in rows)
    for position, (number, line) in enumerate(rows):
      token, _, rest = line.partition('\t')
      given = rest.split('\t')[0].strip()
      if not (has_ids and self.params.load_token_ids_from_vocab):
        ids[token.strip(' ') or token] = position
      elif given.isdecimal():
        if len(given) > 9 or int(given) >= file_tokenizer.MAX_VOCAB_SIZE:
          raise errors.DataError(
            f'{path}:{number}: the id {given} is past the limit of '
            f'{file_tokenizer.MAX_VOCAB_SIZE:,} ids.'
          )
        ids[token] = int(given)
      elif line.strip():
        raise errors.DataError(
          f'{path}:{number}: expected a token, a tab and an id. To number the lines '
          'instead, set `load_token_ids_from_vocab` to False.'
        )
    if missing := [s for s in wpm.SPECIALS if s not in ids and s.upper() not in ids]:
      raise errors.DataError(f'{path} lacks {", ".join(missing)}. Add a line for each.')
    unk, sos, eos = (ids[s if s in ids else s.upper()] for s in wpm.SPECIALS)
    return _Tokens(ids, (unk, sos, eos))

  def Encode(self, text: str) -> list[int]:
    delimiter, text = self.params.tokens_delimiter, self.Normalize(text)
    return self._vocabulary.Ids(
      filter(None, text.split(delimiter) if delimiter else text)
    )

  def Decode(self, ids: Iterable[int]) -> str:
    return self._vocabulary.Join(ids, self.params.tokens_delimiter)
