"""Input generators as Lingvo's users write them."""

import itertools
import logging

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, data, errors, layers, text
from lingo.data import report


def Take(generator, count, step=0):
  return [d.batch for d in itertools.islice(generator.TrainBatches(step), count)]


def ForEval(p):
  with core.SetEval(True):
    return p.Instantiate()


class StepInput(data.BaseInputGenerator):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('dropout', layers.DropoutLayer.Params().Set(keep_prob=0.5))

  def _InputBatch(self):
    return core.NestedMap(n=core.GetGlobalStep() * 16 + tf.range(16, dtype=tf.int64))

  def _PreprocessInputBatch(self, batch):
    batch.name = tf.strings.as_string(batch.n)
    batch.noise = self.dropout.FPropDefaultTheta(tf.ones([16]))
    return batch


def test_an_input_batch_is_a_function_of_the_step():
  generator = StepInput.Params().Instantiate()
  whole = Take(generator, 4)
  np.testing.assert_equal(dict(Take(generator, 1, 3)[0]), dict(whole[3]))
  assert whole[3].name[0] == b'48' and (whole[2].noise != whole[3].noise).any()
  assert generator.inexact_reason is None
  np.testing.assert_equal(dict(generator.SyntheticBatch()), dict(whole[0]))
  assert [len(part.n) for part in generator.SplitInputBatch(2)] == [8, 8]
  assert report.Describe(generator, 1, 1)['examples'][2]['features']['name'] == '18'


def test_evaluation_ends_at_num_samples_or_says_that_it_guessed(caplog):
  batches = list(ForEval(StepInput.Params().Set(num_samples=103)).EvalBatches())
  assert np.concatenate([b.n for b in batches]).tolist() == list(range(103))
  assert all(b.noise.all() for b in batches)
  assert len(list(ForEval(StepInput.Params()).EvalBatches())) == 63
  assert 'no known end' in caplog.text


class LineInput(data.BaseSequenceInputGenerator):
  def _DataSourceFromFilePattern(self, file_pattern, input_source_weights=None):
    lines = tf.data.TextLineDataset(file_pattern.removeprefix('text:'))
    return lines.batch(self.infeed_bucket_batch_limit[0]).map(
      lambda strs: core.NestedMap(text=strs, labels=self.StringsToIds(strs)[1])
    )


def test_a_pipeline_from_a_file_pattern(tmp_path, caplog):
  caplog.set_level(logging.INFO, 'lingo')
  (tmp_path / 'f').write_text('a\nb\nc\n')
  p = LineInput.Params().Set(
    file_pattern='text:f',
    datadir=str(tmp_path),
    bucket_batch_limit=[2],
    target_max_length=3,
    tokenizer=text.CharTokenizer.Params(),
    file_buffer_size=1,
  )
  generator = p.Instantiate()
  assert 'ignored: file_buffer_size' in caplog.text
  generator.Fit()
  assert [b.text.tolist() for b in Take(generator, 2, 1)] == [[b'c'], [b'a', b'b']]
  for _ in range(2):
    assert [b.labels[:, 0].tolist() for b in generator.EvalBatches()] == [[4, 5], [6]]
  assert 'pipeline' in generator.inexact_reason
  assert list(generator.Fingerprint()) == ['f']


class DatasetInput(data.BaseInputGenerator):
  def LoadDataset(self, start=1, stop=9):
    return tf.data.Dataset.range(start, stop).map(
      lambda n: core.NestedMap(n=n, ids=tf.fill([n], n), paddings=tf.zeros([n]))
    )

  def Batch(self, dataset, size):
    return dataset.padded_batch(size)

  def GetSequenceLength(self, example):
    return example.n


def Load(**kwargs):
  return data.TFDatasetFnInput.Params().Set(kwargs=kwargs)


def Batched(source):
  return data.CustomTFDatasetTransform.Params().Set(
    sub=source, fn='Batch', kwargs={'size': 4}
  )


def test_a_dataset_is_shuffled_by_the_seed_and_resumes():
  source = data.TFDatasetPrefetch.Params().Set(sub=Batched(Load()))
  p = DatasetInput.Params().Set(file_datasource=source)

  def Numbers(p, count, step=0):
    return [n for b in Take(p.Instantiate(), count, step) for n in b.n]

  whole = Numbers(p, 4)
  assert sorted(whole[:8]) == sorted(whole[8:]) == [*range(1, 9)] != whole[:8]
  assert Numbers(p, 1, 3) == whole[12:]
  assert Numbers(p.Copy().Set(random_seed=3), 4) != whole
  assert Numbers(p.Copy().Set(require_sequential_order=True), 1) == [1, 2, 3, 4]
  assert [b.n.tolist() for b in ForEval(p).EvalBatches()] == [
    [1, 2, 3, 4],
    [5, 6, 7, 8],
  ]


def test_a_users_own_dataset_source():
  class Squares(data.TFDatasetSource):
    def GetDataset(self):
      return tf.data.Dataset.range(4).map(lambda n: core.NestedMap(n=n * n))

  p = DatasetInput.Params().Set(file_datasource=Batched(Squares.Params()))
  assert [b.n.tolist() for b in Take(p.Instantiate(), 2, 0)] == [[0, 1, 4, 9]] * 2


def test_batch_by_sequence_length(caplog):
  source = data.TFDatasetBatchBySequenceLength.Params().Set(
    sub=Load(), bucket_upper_bound=[3, 6], bucket_batch_limit=[3, 2]
  )
  generator = ForEval(DatasetInput.Params().Set(file_datasource=source))
  batches = list(generator.EvalBatches())
  assert [b.bucket_keys.tolist() for b in batches] == [[1, 2, 3], [4, 5], [6]]
  assert batches[1].paddings.tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 1]]
  assert generator.datasource.num_dropped == 2
  assert 'Dropped 2 examples longer than 6' in caplog.text


def test_mixer():
  source = data.TFDatasetMixer.Params().Set(
    sub=[Load(stop=3), Load(start=3)], weights=[4, 1]
  )
  batches = Take(
    DatasetInput.Params().Set(file_datasource=Batched(source)).Instantiate(), 250
  )
  ids = np.concatenate([b.source_id for b in batches])
  np.testing.assert_array_equal(ids, np.concatenate([b.n for b in batches]) >= 3)
  assert ids.mean() == pytest.approx(0.2, abs=0.04)


def test_datasets_nest_in_a_curriculum():
  source = data.CurriculumDataSource.Params().Set(
    sub=[Batched(Load(stop=5)), Batched(Load(start=5))], boundaries=[2]
  )
  p = DatasetInput.Params().Set(file_datasource=source)
  assert [b.n.min() for b in Take(p.Instantiate(), 4)] == [1, 1, 5, 5]
  assert [n for b in ForEval(p).EvalBatches() for n in b.n] == [*range(1, 9)]


def test_pipelines_that_cannot_work():
  for source, message in [
    (Batched(Load()).Set(fn='Bach'), "Did you mean 'Batch'"),
    (Batched(Load(stop=1)), 'no batch for step 0'),
    (
      data.SimpleDataSource.Params().Set(file_pattern='f'),
      '_DataSourceFromFilePattern',
    ),
  ]:
    with pytest.raises(errors.UserError, match=message):
      Take(DatasetInput.Params().Set(file_datasource=source).Instantiate(), 1)


class Halved(data.BaseTinyDatasetInput):
  def _Preprocess(self, raw):
    return raw / 2


def test_tiny_dataset(tmp_path):
  labels = np.arange(5, dtype=np.uint8)
  images = np.tile(labels[:, None, None], [1, 2, 2])
  core.WriteNpArrays(
    str(tmp_path / 'c'), core.NestedMap(x_train=images, y_train=labels)
  )
  p = Halved.Params().Set(ckpt=str(tmp_path / 'c'), data_shape=(2, 2, 1), batch_size=3)
  for batch in Take(p.Instantiate(), 3):
    assert batch.raw.dtype == batch.label.dtype == np.float32
    np.testing.assert_array_equal(batch.data[:, 1, 1, 0] * 2, batch.label)
    np.testing.assert_array_equal(batch.sample_ids, batch.label)
  once = p.Copy().Set(repeat=False).Instantiate()
  weights = [once.GetPreprocessedInputBatch().weight for _ in range(2)]
  np.testing.assert_array_equal(weights, [[1, 1, 1], [1, 1, 0]])
  with pytest.raises(tf.errors.OutOfRangeError):
    once.GetPreprocessedInputBatch()
  with pytest.raises(errors.DataError, match=r'declared with shape \[3, 3\]'):
    p.Set(data_shape=(3, 3)).Instantiate().Fit()
