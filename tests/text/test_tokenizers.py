import logging

import numpy as np
import pytest
import tensorflow as tf

from lingo import config, core, errors, text
from lingo.text import learning

CODE = 'def Add(a, b):\n    if a:\n          return a + b\n\nprint(Add(1, 2))\n'
LINES = [
  *CODE.split('\n'),
  'Zwei Männer, 3,50\xa0€ </s> <unk>!',
  'the cat sat on the mat',
] * 5
LEARNED = [text.WpmTokenizer, text.SentencePieceTokenizer, text.CharTokenizer]


def Fitted(cls, **fields):
  tokenizer = cls.Params().Set(**{'vocab_size': 90, **fields}).Instantiate()
  tokenizer.Fit(lambda: LINES)
  return tokenizer


@pytest.mark.parametrize('cls', LEARNED)
def test_learns_deterministically_and_gives_text_back(cls):
  tokenizer = Fitted(cls)
  assert tokenizer.Digest() == Fitted(cls).Digest()
  assert tokenizer.vocab_size <= 90
  ids = tokenizer.Encode(LINES[-2])
  assert min(ids) > 2 and max(ids) < tokenizer.vocab_size
  assert tokenizer.Decode(ids) == LINES[-2]


@pytest.mark.parametrize('cls', [text.WpmTokenizer, text.CharTokenizer])
def test_documents_keep_lines_and_indentation(cls):
  tokenizer = Fitted(cls)
  ids = tokenizer.EncodeDocument(CODE)
  assert tokenizer.DecodeDocument(ids) == CODE
  assert ids.count(tokenizer.line_end_id) == CODE.count('\n')


@pytest.mark.parametrize('cls', LEARNED)
def test_assets_are_enough(cls, tmp_path):
  with config.UseAssets(tmp_path / 'assets'):
    p = cls.Params().Set(vocab_size=500)
    first, second = p.Instantiate(), p.Instantiate()
  assert second.vocab_size == 500
  with pytest.raises(errors.ConfigError, match='no vocabulary yet'):
    second.Encode('a')
  first.Fit(lambda: LINES)
  second.Fit(lambda: pytest.fail('learned twice'))
  assert second.vocab_size == first.vocab_size < 500
  assert second.Encode('the cat') == first.Encode('the cat')
  assert len(list((tmp_path / 'assets').iterdir())) == 1


def test_a_given_vocabulary_is_copied(tmp_path):
  (tmp_path / 'my.voc').write_text('a\n</s>\n<s>\n<unk>\n▁\n', 'utf-8')
  p = text.WpmTokenizer.Params().Set(vocab_filepath='my.voc')
  with config.UseAssets(tmp_path / 'assets'):
    with pytest.raises(errors.DataError, match=r'`vocab_filepath`: there is no file'):
      p.Instantiate().Fit(list)
    p.Instantiate().Fit(list, str(tmp_path))
    (tmp_path / 'my.voc').unlink()
    tokenizer = p.Instantiate()
  assert tokenizer.Encode('ab') == [4, 0, 3]
  assert (tokenizer.unk_id, tokenizer.sos_id, tokenizer.eos_id) == (3, 2, 1)


def test_sizes_that_do_not_suit_the_text_get_a_notice(caplog):
  caplog.set_level(logging.INFO, 'lingo')
  pieces = learning.LearnWordPieces(['a b ab'], 4096)
  assert set(pieces) == {
    '<unk>',
    '<s>',
    '</s>',
    *['▁', 'a', 'b', '▁a', '▁b', 'ab', '▁ab'],
  }
  assert 'too small for 4096 pieces; it gives 10' in caplog.text
  assert set(learning.LearnWordPieces(['aaa bb c'], 6)[3:]) == set('▁ab')
  assert 'the rarest become <unk>' in caplog.text
  with pytest.raises(errors.DataError, match='no text'):
    learning.LearnWordPieces([' '], 100)


def test_a_large_text_is_sampled_evenly(monkeypatch):
  monkeypatch.setattr(learning, '_SAMPLE_CHARACTERS', 100)
  sample = [int(line) for line in learning._Sample(f'{i:04}' for i in range(1000))]
  assert sample == list(range(0, 1000, 64))


def test_ascii_follows_lingvo():
  tokenizer = text.AsciiTokenizer.Params().Instantiate()
  assert tokenizer.Encode('Az 0;"_{}é<noise><sorw>') == [
    *(5, 30, 3, 39, 38, 49, 69, 70, 72, 0, 0, 4, 75)
  ]
  ids, labels, paddings = tokenizer.StringsToIds(['ab', 'abcdef'], 4)
  np.testing.assert_array_equal(ids, [[1, 5, 6, 2], [1, 5, 6, 7]])
  np.testing.assert_array_equal(labels, [[5, 6, 2, 2], [5, 6, 7, 2]])
  np.testing.assert_array_equal(paddings, [[0, 0, 0, 1], [0, 0, 0, 0]])
  assert tokenizer.IdsToStrings(labels, [2, 1]).numpy().tolist() == [b'ab', b'a']


def test_vocab_file(tmp_path):
  (tmp_path / 'v').write_text('<S>\t5\n</S>\t6\n<UNK>\t7\nthe\t0\ncat\t1\n')
  p = text.VocabFileTokenizer.Params().Set(token_vocab_filepath=str(tmp_path / 'v'))
  ids, labels, paddings = p.Instantiate().StringsToIds(
    ['the  Cat', 'cat ' * 9], 3, False
  )
  np.testing.assert_array_equal(ids, [[5, 0, 7], [5, 1, 1]])
  np.testing.assert_array_equal(labels, [[0, 7, 6], [1, 1, 1]])
  np.testing.assert_array_equal(paddings, [[0, 0, 1], [0, 0, 0]])
  (tmp_path / 'v').write_text('<s>\n</s>\n<unk>\nthe\n')
  assert p.Instantiate().Encode('the x') == [3, 2]
  (tmp_path / 'v').write_text('<s>\n</s>\n<unk>\nthe\t-0.5\n')
  with pytest.raises(errors.DataError, match=r'v:1: .*load_token_ids_from_vocab'):
    p.Instantiate().Encode('the')
  assert p.Set(load_token_ids_from_vocab=False).Instantiate().Encode('the x') == [3, 2]


def test_sentencepiece_fills_with_the_unknown_id(shared_data):
  model = str(shared_data / 'lingvo' / 'en-1k.spm.model')
  tokenizer = text.SentencePieceTokenizer.Params().Set(spm_model=model).Instantiate()
  (the,) = tokenizer.Encode('the')
  ids, labels, _ = tokenizer.StringsToIds(['the'], 4)
  np.testing.assert_array_equal(labels, [[the, 2, 0, 0]])
  np.testing.assert_array_equal(ids, [[1, the, 2, 0]])


@pytest.mark.parametrize('cls', LEARNED)
def test_strings_to_ids_works_in_tf_data(cls):
  tokenizer = Fitted(cls)
  dataset = tf.data.Dataset.from_tensor_slices(['the cat', 'mat']).batch(2)
  dataset = dataset.map(lambda strs: tokenizer.StringsToIds(strs, 12))
  assert dataset.element_spec[0].shape.as_list() == [None, 12]
  _, labels, paddings = next(iter(dataset))
  lens = tf.cast(tf.reduce_sum(1 - paddings, 1), tf.int32) - 1
  assert tokenizer.IdsToStrings(labels, lens).numpy().tolist() == [b'the cat', b'mat']


@pytest.mark.parametrize(
  'cls, fields',
  [
    (text.WpmTokenizer, {'merge_prob': 0.6}),
    (text.SentencePieceTokenizer, {'nbest_size': -1, 'alpha': 0.1}),
  ],
)
def test_dropout_follows_the_step_and_is_off_in_evaluation(cls, fields):
  tokenizer = Fitted(cls, **fields)

  def Labels(step, is_eval=False):
    with core.CallContext(step=step, is_eval=is_eval):
      _, labels, paddings = tokenizer.StringsToIds([LINES[-1]], 40, False)
    return tuple(labels[paddings == 0].numpy().tolist())

  cuts = [Labels(step) for step in range(10)]
  assert cuts == [Labels(step) for step in range(10)]
  assert len(set(cuts)) > 2
  assert {tokenizer.Decode(cut) for cut in cuts} == {LINES[-1]}
  assert {Labels(s, True) for s in range(5)} == {tuple(tokenizer.Encode(LINES[-1]))}
