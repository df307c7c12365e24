"""Learns vocabularies from text, deterministically."""

import collections
import io
import logging
import re
from collections.abc import Iterable

import sentencepiece

from lingo import errors
from lingo.text import wpm

_SAMPLE_CHARACTERS = 32 << 20
_INDENTS = [wpm.WORD_START * width for width in (2, 4, 8)]
_LONGEST_WORD = 256

_log = logging.getLogger(__name__)


def LearnWordPieces(lines: Iterable[str], vocab_size: int) -> list[str]:
  """Returns at most `vocab_size` pieces for `WpmEncoder`, in the order of joining."""
  sample = _Sample(lines)
  indents = _INDENTS if any(line.startswith(('  ', '\t')) for line in sample) else []
  model = sentencepiece.SentencePieceProcessor(
    model_proto=_Train(sample, vocab_size, 'bpe', len(indents))
  )
  pieces = [model.id_to_piece(i) for i in range(len(model))] + indents
  _NoteSize(len(pieces), vocab_size)
  return pieces


def LearnSentencePiece(
  lines: Iterable[str], vocab_size: int, model_type: str = 'unigram'
) -> bytes:
  """Returns a serialised SentencePiece model that leaves text unnormalised."""
  proto = _Train(_Sample(lines), vocab_size, model_type)
  _NoteSize(len(sentencepiece.SentencePieceProcessor(model_proto=proto)), vocab_size)
  return proto


def LearnCharacters(lines: Iterable[str], most: int) -> list[str]:
  """Returns the line end and the commonest characters, `most` at most, sorted."""
  counts: collections.Counter[str] = collections.Counter()
  for line in lines:
    counts.update(line)
  del counts['\n']
  return sorted(['\n', *_Commonest(counts, most - 1)])


def _Commonest(counts: collections.Counter[str], most: int) -> list[str]:
  if not counts:
    raise errors.DataError('There is no text to learn a vocabulary from.')
  if most < 1:
    raise errors.ConfigError('`vocab_size` leaves no room for any character. Raise it.')
  if len(counts) > most:
    _log.warning(
      'The text has %d different characters and `vocab_size` has room for %d; the '
      'rarest become <unk>.',
      len(counts),
      most,
    )
  return sorted(counts, key=lambda c: (-counts[c], c))[:most]


def _Sample(lines: Iterable[str]) -> list[str]:
  """Returns evenly spaced lines, so that memory is bounded whatever the text's size."""
  kept: list[str] = []
  size, stride = 0, 1
  for i, line in enumerate(lines):
    if i % stride == 0:
      kept.append(line)
      size += len(line)
      if size > _SAMPLE_CHARACTERS:
        kept, stride = kept[::2], stride * 2
        size = sum(map(len, kept))
  return kept


def _Train(
  lines: list[str], vocab_size: int, model_type: str, reserved: int = 0
) -> bytes:
  words: collections.Counter[str] = collections.Counter()
  for line in lines:
    words.update(wpm.SplitWords(line.replace(wpm.WORD_START, ' ')))
  characters: collections.Counter[str] = collections.Counter()
  for word, count in words.items():
    for character in word:
      characters[character] += count
  del characters['\0']  # A vocabulary file cannot hold it.
  alphabet = _Commonest(characters, vocab_size - reserved - len(wpm.SPECIALS) - 1)
  # SentencePiece skips text that spells a special piece, characters and all.
  runs = re.compile(f'[{re.escape("".join(alphabet))}]{{1,{_LONGEST_WORD}}}')
  rows = [
    f'{run}\t{count}'
    for word, count in sorted(words.items())
    for part in re.split(r'(?<=<)(?=/?s>|unk>)', word)
    for run in runs.findall(part)
  ]
  model = io.BytesIO()
  sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(rows),
    model_writer=model,
    input_format='tsv',
    model_type=model_type,
    vocab_size=vocab_size - reserved,
    hard_vocab_limit=False,
    character_coverage=1.0,
    normalization_rule_name='identity',
    num_threads=1,
    minloglevel=2,
  )
  return model.getvalue()


def _NoteSize(reached: int, asked: int) -> None:
  if reached < asked:
    _log.info('The text is too small for %d pieces; it gives %d.', asked, reached)
