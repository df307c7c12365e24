from lingo import metrics


def test_word_error_rate_sums_over_the_corpus(summaries):
  metric = metrics.WordErrorRateMetric()
  assert metric.value == 0
  metric.Update('one two three', b'one\ttoo  three')
  metric.Update('four', '')
  metric.Update('', 'um er')
  assert metric.Scalars('wer') == {
    'wer': 1.0,
    'wer/substitutions': 0.25,
    'wer/deletions': 0.25,
    'wer/insertions': 0.5,
  }
  assert b'HYP: one too three' in summaries(metric)['m/errors'].item()


def test_alignment():
  aligned = metrics.WordErrorRateMetric().Align('a big cat', 'a cat')
  assert aligned.splitlines() == ['REF: a big cat', 'HYP: a *** cat', '         D']


def test_character_error_rate():
  metric = metrics.CharacterErrorRateMetric()
  metric.Update('kitten', 'sitting')
  metric.Update('', '')
  assert metric.value == 3 / 6


def test_characters_of_a_script_without_spaces_are_words(caplog):
  mixed, plain = (metrics.WordErrorRateMetric(tokenize=t) for t in ('mixed', 'space'))
  for metric in mixed, plain:
    metric.Update('我今天想听一首 jazz music', '我明天想听一首jazz music')
  assert mixed.Scalars('wer')['wer'] == 1 / 9 and mixed.signature == 'tok:mixed'
  assert not caplog.text
  assert plain.Scalars('wer')['wer'] == 2 / 3
  assert 'task.wer_tokenize=mixed' in caplog.text
