import json
import random

import hypothesis
import hypothesis.strategies as st
import pytest

from lingo import errors, text
from lingo.text import wpm

PIECES = [
  '<unk>',
  '<s>',
  '</s>',
  *['▁', 'a', 'b', 'c', 'ab', 'bc', 'aa', '▁a', 'abc', 'aaa', '▁abc', 'cab', 'bb'],
]


@pytest.mark.parametrize('vocab', ['wpm-ende.voc', 'wpm-ende-2k.voc'])
def test_gives_lingvos_ids(vocab, shared_data, reference):
  encoder = text.WpmEncoder(shared_data / 'lingvo' / vocab)
  cases = json.loads((reference / 'wpm.json').read_text('utf-8'))['cases']
  assert len(cases) > 50
  for case in cases:
    ids, _ = encoder.Encode(case['text'])
    assert ids == case['ids'][vocab], case['text']
    assert encoder.Decode(ids) == case['decoded'][vocab]


def ByTheRule(word):
  parts = [c if c in PIECES else '<unk>' for c in '▁' + word]
  while True:
    joined = [parts[i] + parts[i + 1] for i in range(len(parts) - 1)]
    options = [(PIECES.index(j), i) for i, j in enumerate(joined) if j in PIECES]
    if not options:
      return parts
    i = min(options)[1]
    parts[i : i + 2] = [joined[i]]


@hypothesis.given(st.text('aabcx', min_size=1, max_size=20), st.sampled_from([1, 50]))
def test_short_and_long_words_follow_the_rule(unit, repeats):
  word = (unit * repeats)[:200]
  assert text.WpmEncoder(PIECES).Encode(word)[1] == ByTheRule(word)


def test_a_long_word_takes_linearly_many_lookups():
  class Counting(dict):
    lookups = 0

    def get(self, *args):
      self.lookups += 1
      return super().get(*args)

  encoder = text.WpmEncoder(PIECES)
  encoder._ids = Counting(encoder._ids)
  encoder._MergeByScan = None  # Its time is quadratic.
  word = ''.join(random.Random(0).choices('abc', k=100_000))
  assert encoder.Decode(encoder.Encode(word)[0]) == word
  assert encoder._ids.lookups < 10 * len(word)


def test_dropout_at_zero_gives_characters(shared_data):
  encoder = text.WpmEncoder(shared_data / 'lingvo' / 'wpm-ende.voc', merge_prob=0)
  assert ' '.join(encoder.Encode('Ditto')[1]) == '▁ D i t t o'


def test_dropout_is_seeded_and_stops_at_the_stated_rate():
  encoder = text.WpmEncoder(PIECES, merge_prob=0.7)
  results = [encoder.Encode('abc', seed)[1] for seed in range(2000)]
  assert results[:50] == [encoder.Encode('abc', seed)[1] for seed in range(50)]
  assert results.count(['▁', 'a', 'b', 'c']) / 2000 == pytest.approx(0.3, abs=0.03)
  assert results.count(['▁', 'ab', 'c']) / 2000 == pytest.approx(0.21, abs=0.03)


def test_text_cannot_spell_a_special_piece():
  encoder = text.WpmEncoder([*PIECES, '<', '/', 's', '>', '</', 's>'])
  ids, _ = encoder.Encode('</s>')
  assert encoder.sentence_end_id not in ids
  assert encoder.Decode(ids) == '</s>'


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'utf-16'])
def test_reads_a_vocabulary_as_windows_saves_it(tmp_path, encoding):
  content = '\r\n\r\n'.join(f'{piece}\t-1.5' for piece in PIECES)
  (tmp_path / 'v').write_bytes(content.encode(encoding))
  assert wpm.ReadPieces(tmp_path / 'v') == PIECES


def test_refuses_bad_settings():
  with pytest.raises(errors.DataError, match='lacks </s>'):
    text.WpmEncoder(['<unk>', '<s>', 'a'])
  with pytest.raises(errors.ConfigError, match='merge_prob'):
    text.WpmEncoder(PIECES, 1.5)
