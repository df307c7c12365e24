import dataclasses
import itertools

import numpy as np
import pyarrow.parquet
import pytest

import toys
from lingo import config, data, errors, text
from lingo.data import exclusion, rounds
from lingo.tasks.lm import input as lm_input
from lingo.tasks.mt import input as mt_input

_WORDS = ['red', 'blue', 'cat', 'dog', 'runs', 'sees', 'the', 'a']


def _Input(folder, cls, pattern, dropout=0.0, **fields):
  for name in 'train.en', 'train.de':
    rows = (' '.join([word] * (1 + i % 3)) for i, word in enumerate(_WORDS))
    (folder / name).write_text(''.join(f'{row}\n' for row in rows))
  p = cls.Params().Set(datadir=str(folder), **fields)
  p.tokenizer.Set(vocab_size=60, merge_prob=1 - dropout)
  p.file_datasource = data.SimpleDataSource.Params().Set(file_pattern=pattern)
  with config.UseAssets(folder / 'assets'):
    source = p.Instantiate()
  source.Fit()
  return source


def _Pairs(folder, cls=mt_input.TranslationInput, **fields):
  return _Input(folder, cls, 'train.en|train.de', max_length=16, **fields)


def _Both(source, *listed):
  delivery = next(source.TrainBatches())
  return delivery.batch, exclusion.Exclusion(listed, [source]).Apply(delivery).batch


@pytest.mark.parametrize('pack', [False, True])
def test_an_example_becomes_filler_and_the_others_stay(tmp_path, pack):
  source = _Pairs(tmp_path, batch_size=8, pack=pack)
  before, after = _Both(source, 'train.de:2, 4 - 5,\r')
  changed = before.target_paddings != after.target_paddings
  words = source.tokenizer.Decode(before.target[changed].tolist())
  assert all(word in words for word in ('blue', 'dog', 'runs'))
  lines = (tmp_path / 'train.de').read_text().splitlines()
  assert changed.sum() == sum(
    len(source.tokenizer.Encode(lines[i])) + 1 for i in (1, 3, 4)
  )
  assert not after.target[changed].any()
  np.testing.assert_array_equal(before.target[~changed], after.target[~changed])
  np.testing.assert_array_equal(after.weight, after.target_paddings.min(1) == 0)
  if pack:
    np.testing.assert_array_equal(after.source_segment_ids == 0, after.source_paddings)


@pytest.mark.parametrize('dropout', [0.0, 0.5])
def test_a_window_loses_only_the_weights_of_the_line(tmp_path, dropout):
  source = _Input(
    tmp_path, lm_input.PackedTextInput, 'train.en', dropout, batch_size=1, seq_len=120
  )
  before, after = _Both(source, f'{tmp_path}/train.en:3')
  np.testing.assert_array_equal(before.ids, after.ids)
  gone, kept = (
    source.tokenizer.DecodeDocument(after.labels[after.weights == w].tolist())
    for w in (0, 1)
  )
  assert 'cat cat cat\n' in gone and set(gone) <= set('cat \n')
  assert 'cat' not in kept and 'blue blue\ndog\n' in kept


@pytest.mark.parametrize(
  'given, message',
  [
    ('train.fr:1', "reads no file 'train.fr'. Did you mean"),
    ('train.en:0', 'lines count from 1'),
    ('train.en:5-3', 'a range runs upwards'),
    ('train.en:x', 'takes FILE:LINES'),
    ('train.en:9-20', 'no training example comes from train.en:9-20'),
  ],
)
def test_a_mistake_is_named(tmp_path, given, message):
  with pytest.raises(errors.ConfigError, match=message):
    exclusion.Exclusion([given], [_Pairs(tmp_path, batch_size=8)])


@pytest.mark.parametrize('root', ['', 'file://'])
def test_rows_of_parquet_shards_in_any_round(tmp_path, monkeypatch, root):
  monkeypatch.setattr(rounds, 'LEAST_BYTES', 1)
  monkeypatch.setenv('LINGO_CONVERTERS', '1')
  for i, word in enumerate(_WORDS):
    table = pyarrow.table({'text': [f'{word} {word}', f'{word} X {word}', word]})
    pyarrow.parquet.write_table(table, tmp_path / f'train-{i}.parquet', 2)
  p = toys.Lm()._Input(data.SimpleDataSource.Params().Set(file_pattern='*.parquet'))
  p.Set(datadir=f'{root}{tmp_path}', tokenizer=text.CharTokenizer.Params())
  (source := p.Set(batch_size=2, seq_len=8).Instantiate()).Fit()
  listed = exclusion.Exclusion([f'train-{i}.parquet:2' for i in range(8)], [source])
  seen = {0: '', 1: ''}
  for delivery in itertools.islice(source.TrainBatches(), 40):
    batch = listed.Apply(delivery).batch
    np.testing.assert_array_equal(batch.ids, delivery.batch.ids)
    for w in seen:
      seen[w] += source.tokenizer.Decode(batch.labels[batch.weights == w].tolist())
  assert delivery.epoch > 2 and len(source._rounds['', 0]) == 2
  assert seen[0].count('X') >= 16 and 'X' not in seen[1] and 'blue blue' in seen[1]


def test_an_input_that_cannot_do_it_is_refused(tmp_path):
  class Doubled(mt_input.TranslationInput):
    def TrainBatches(self, step=0, state=None):
      for x in super().TrainBatches(step, state):
        yield dataclasses.replace(x, batch=x.batch.Transform(lambda y: y * 2))

  with pytest.raises(errors.ConfigError, match='cannot make this batch again'):
    _Both(_Pairs(tmp_path, Doubled, batch_size=8), 'train.en')
  with pytest.raises(errors.ConfigError, match='only a RecordInput'):
    exclusion.Exclusion(['train.en:1'], [toys.Points.Params().Instantiate()])
