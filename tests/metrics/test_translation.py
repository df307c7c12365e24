import pytest

from lingo import metrics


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
