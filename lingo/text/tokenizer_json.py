"""Writes vocabularies that lingo has learned as a Hugging Face `tokenizer.json`."""

from collections.abc import Sequence
from typing import Any

from lingo.text import wpm

_SpecialIds = tuple[int, int, int]  # Unknown, start and end.


def OfCharacters(
  pieces: Sequence[str], specials: _SpecialIds, form: str
) -> dict[str, Any]:
  return _Described(pieces, specials, [], _Normalized(form), None, [{'type': 'Fuse'}])


def OfWordPieces(
  pieces: Sequence[str], specials: _SpecialIds, form: str, word: str
) -> dict[str, Any]:
  """Joining the pair with the lowest id is byte-pair encoding, with merges in that order.

  The end token is what a line end becomes, so it is spelled as one, and is not special.
  """
  plain = {piece for i, piece in enumerate(pieces) if i not in specials}
  merges = [
    [piece[:n], piece[n:]]
    for piece in dict.fromkeys(pieces)
    for n in range(1, len(piece))
    if {piece, piece[:n], piece[n:]} <= plain
  ]
  normalizers = [
    *_Normalized(form),
    _Replace(r'[ \t\r\f\v]+$', ''),
    _Replace(r'(?<=[^ \t])[ \t\r\f\v]+', ' '),
    _Replace(r'\t', '    '),
    {'type': 'Prepend', 'prepend': wpm.WORD_START},
    _Replace(' ', wpm.WORD_START),
  ]
  words = {
    'type': 'Split',
    'pattern': {'Regex': word},
    'behavior': 'Isolated',
    'invert': False,
  }
  decoders = [
    _Replace(wpm.WORD_START, ' '),
    {'type': 'Fuse'},
    _Replace(r'\n ', '\n'),
    {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0},
  ]
  spelled = ['\n' if i == specials[2] else piece for i, piece in enumerate(pieces)]
  return _Described(spelled, specials, merges, normalizers, words, decoders)


def Pieces(described: dict[str, Any]) -> dict[int, str]:
  """The tokens of any tokenizer.json, by id. A unigram model lists them with scores."""
  vocab = described['model']['vocab']
  if isinstance(vocab, list):
    vocab = {piece: i for i, (piece, _) in enumerate(vocab)}
  added = {x['id']: x['content'] for x in described.get('added_tokens', ())}
  return {i: piece for piece, i in vocab.items()} | added


def Framed(
  described: dict[str, Any], before: Sequence[int], after: Sequence[int]
) -> dict[str, Any]:
  """Has one of those put ids around a text. The second of a pair only gets `after`."""
  pieces = Pieces(described)

  def Items(text: str, first: Sequence[int], kind: int) -> list[Any]:
    marks = [
      {'SpecialToken': {'id': pieces[i], 'type_id': kind}} for i in [*first, *after]
    ]
    marks.insert(len(first), {'Sequence': {'id': text, 'type_id': kind}})
    return marks

  template = {
    'type': 'TemplateProcessing',
    'single': Items('A', before, 0),
    'pair': Items('A', before, 0) + Items('B', [], 1),
    'special_tokens': {
      pieces[i]: {'id': pieces[i], 'ids': [i], 'tokens': [pieces[i]]}
      for i in [*before, *after]
    },
  }
  return described | {'post_processor': template}


def _Normalized(form: str) -> list[Any]:
  return [{'type': form}] if form else []


def _Replace(pattern: str, content: str) -> dict[str, Any]:
  kind = 'Regex' if len(pattern) > 1 else 'String'
  return {'type': 'Replace', 'pattern': {kind: pattern}, 'content': content}


def _Described(
  pieces: Sequence[str],
  specials: _SpecialIds,
  merges: list[list[str]],
  normalizers: list[Any],
  pre_tokenizer: Any,
  decoders: list[Any],
) -> dict[str, Any]:
  flags = dict.fromkeys(('single_word', 'lstrip', 'rstrip', 'normalized'), False)
  return {
    'version': '1.0',
    'added_tokens': [
      {'id': i, 'content': pieces[i], 'special': pieces[i] != '\n', **flags}
      for i in sorted(specials)
    ],
    'normalizer': {'type': 'Sequence', 'normalizers': normalizers},
    'pre_tokenizer': pre_tokenizer,
    'post_processor': None,
    'decoder': {'type': 'Sequence', 'decoders': decoders},
    'model': {
      'type': 'BPE',
      'unk_token': pieces[specials[0]],
      'vocab': {piece: i for i, piece in enumerate(pieces)},
      'merges': merges,
    },
  }
