import itertools

import numpy as np
import pytest

from lingo import config, core, data, errors, text
from lingo.tasks.lm.input import PackedTextInput

TEXT = ''.join(
  f'line {i} says {"la " * (i % 7)}end\n' + '\n' * (i % 3 == 0) for i in range(60)
)


@pytest.fixture
def make(tmp_path):
  def Make(content, tokenizer=text.CharTokenizer, source=None, name='f.txt', **fields):
    (tmp_path / name).write_bytes(content.encode())
    p = PackedTextInput.Params().Set(
      datadir=str(tmp_path),
      file_datasource=data.SimpleDataSource.Params().Set(file_pattern=name),
      tokenizer=tokenizer.Params(),
      batch_size=4,
      seq_len=16,
    )
    p.file_datasource.Set(**source or {})
    with config.UseAssets(tmp_path / 'assets'):
      generator = p.Set(**fields).Instantiate()
    generator.Fit()
    return generator

  return Make


def Predicted(generator):
  with core.SetEval(True):
    labels = [b.labels[b.weights > 0] for b in generator.EvalBatches()]
  return generator.tokenizer.DecodeDocument(np.concatenate(labels))


def Batches(generator, count, step=0):
  return [d.batch for d in itertools.islice(generator.TrainBatches(step), count)]


def test_evaluation_predicts_each_character_once_and_spans_cut_exactly(make):
  assert Predicted(make(TEXT)) == TEXT
  for fraction in (0.9, 0.5, 0.0117):
    cut = int(fraction * len(TEXT))
    assert Predicted(make(TEXT, source={'span': (0, fraction)})) == TEXT[:cut]
    assert Predicted(make(TEXT, source={'span': (fraction, 1)})) == TEXT[cut:]


def test_training_windows_cover_each_epoch_on_a_shifting_grid(make):
  generator = make(TEXT, batch_size=1)
  per_epoch = -(-len(TEXT) // 16)
  batches = Batches(generator, 3 * per_epoch)
  for batch in batches:
    assert generator.tokenizer.Decode([*batch.ids[0], batch.labels[0, -1]]) in TEXT * 2
    np.testing.assert_array_equal(batch.ids[:, 1:], batch.labels[:, :-1])
    assert batch.weights.all()
  epochs = np.reshape([batch.labels for batch in batches], [3, -1, 16])
  want = np.bincount(generator.tokenizer.Encode(TEXT))
  assert all((np.bincount(epoch.ravel()) >= want).all() for epoch in epochs)
  assert len({frozenset(map(bytes, epoch)) for epoch in epochs}) > 1


def test_word_pieces_ignore_how_the_file_was_saved(make):
  clean = TEXT.replace('\n\n', '\n')
  want = Batches(make(clean, text.WpmTokenizer), 5)
  messy = make('\ufeff' + TEXT.replace('\n', '\r\n').rstrip(), text.WpmTokenizer)
  np.testing.assert_equal(Batches(messy, 5), want)
  assert Predicted(messy) == clean


def test_isolated_documents(make):
  generator = make('ab\n\ncde\n' + 'f' * 9, seq_len=8, isolate_documents=True)
  (delivery,) = itertools.islice(generator.TrainBatches(), 1)
  batch, decode = delivery.batch, generator.tokenizer.Decode
  documents = set()
  for row in range(4):
    for segment in set(batch.segment_ids[row]) - {0}:
      at = batch.segment_ids[row] == segment
      documents.add((decode(batch.ids[row, at]), decode(batch.labels[row, at])))
      assert batch.segment_pos[row, at].tolist() == list(range(at.sum()))
  assert documents == {
    ('\nab', 'ab\n'),
    ('\ncde', 'cde\n'),
    ('\n' + 'f' * 7, 'f' * 8),
    ('\nf', 'f\n'),
  }
  np.testing.assert_array_equal(batch.weights, batch.segment_ids > 0)
  assert delivery.num_tokens == 17


@pytest.mark.parametrize('isolate', [False, True])
def test_subword_dropout_is_repeatable_and_only_in_training(make, isolate):
  plain = make(TEXT, text.WpmTokenizer, isolate_documents=isolate)
  noisy = make(
    TEXT, text.WpmTokenizer, isolate_documents=isolate, **{'tokenizer.merge_prob': 0.7}
  )
  batches = Batches(noisy, 30)
  np.testing.assert_equal(Batches(noisy, 2, 28), batches[28:])
  pieces = [
    len(np.unique([b.labels for b in bs])) for bs in (Batches(plain, 30), batches)
  ]
  assert pieces[1] > pieces[0]
  np.testing.assert_equal(list(noisy.EvalBatches()), list(plain.EvalBatches()))


def test_tiny_files_and_other_formats(make):
  for side in (False, True):
    generator = make('hi', source={'holdout': 0.05, 'read_holdout': side})
    assert Predicted(generator) == 'hi\n'
  assert Batches(generator, 1)[0].weights.all()
  assert Predicted(make('{"text": "h\\ni", "id": "h"}', name='f.jsonl')) == 'h\ni\n'


def test_an_empty_file_is_named(make):
  with pytest.raises(errors.DataError, match=r'f.txt is empty'):
    make('\n \n')


@pytest.mark.parametrize('isolate', [False, True])
def test_synthetic_batches_need_no_data(make, isolate):
  real = make(TEXT, isolate_documents=isolate)
  fake = real.params.Copy().Set(datadir='/absent').Instantiate().SyntheticBatch()
  specs = [
    b.Transform(lambda x: (x.shape, x.dtype)) for b in (fake, Batches(real, 1)[0])
  ]
  assert specs[0] == specs[1]
  assert specs[0].ids == ((4, 16), np.int32) and specs[0].weights[1] == np.float32
