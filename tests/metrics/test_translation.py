import importlib.util

import pytest
import sacrebleu

from lingo import errors, metrics


def _Score(metric, ref, hyp):
  metric.Update(ref, hyp)
  return metric.value


def test_sacrebleu_by_hand():
  # 13a splits off the full stop. The precisions are 5/6, 3/5, 2/4 and 1/3.
  score = _Score(metrics.SacreBleuMetric(), 'a b c d e.', b'a b c d x.')
  assert score == pytest.approx(100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)


@pytest.mark.parametrize('cls', [metrics.SacreBleuMetric, metrics.ChrfMetric])
def test_case_counts_unless_told(cls):
  assert cls().value == 0
  pair = 'Ein Mann läuft schnell', 'ein mann läuft schnell'.encode()
  assert _Score(cls(), *pair) < 90
  assert _Score(cls(lowercase=True), *pair) == pytest.approx(100)


def test_signature(summaries):
  assert metrics.SacreBleuMetric().signature.startswith(
    'nrefs:1|case:mixed|eff:no|tok:13a'
  )
  assert b'nw:2' in summaries(metrics.ChrfMetric(word_order=2))['m/signature'].item()


def test_bpe_pieces_are_joined():
  assert _Score(metrics.CorpusBleuMetric(2, 'bpe'), 'wa@@ lk on', 'w@@ alk on') == 1


def test_a_batch_is_refused():
  with pytest.raises(TypeError, match='one string at a time'):
    metrics.SacreBleuMetric().Update(['a'], ['a'])


@pytest.mark.parametrize(
  ('text', 'tokenizer'),
  [
    ('这只猫在花园里睡觉。', 'zh'),
    ('我用 TensorFlow 和 Python 训练模型。', 'zh'),
    ('猫が庭で寝ています。', 'char'),
    ('แมวนอนอยู่ในสวนหลังบ้าน', 'char'),
    ('고양이가 정원에서 자고 있다.', '13a'),
    ('The word for a cat is 猫 in Chinese.', '13a'),
  ],
)
def test_the_tokenizer_goes_by_the_references(text, tokenizer):
  metric, hyp = metrics.SacreBleuMetric(tokenize='auto'), text[:-2]
  expected = sacrebleu.corpus_bleu([hyp], [[text]], tokenize=tokenizer).score
  assert _Score(metric, text, hyp) == expected > 40
  assert f'|tok:{tokenizer}|' in metric.signature


def test_a_tokenizer_that_needs_spaces_warns(caplog):
  metric = metrics.SacreBleuMetric()
  metric.Update(*['这只猫在花园里睡觉。'] * 2)
  assert metric.Scalars('bleu') == {'bleu': 0}
  assert 'task.bleu_tokenize=auto' in caplog.text


@pytest.mark.skipif(
  bool(importlib.util.find_spec('MeCab')), reason='MeCab is installed'
)
def test_mecab_says_how_to_install_it():
  with pytest.raises(errors.ConfigError, match=r'sacrebleu\[ja\]'):
    metrics.SacreBleuMetric(tokenize='ja-mecab')
