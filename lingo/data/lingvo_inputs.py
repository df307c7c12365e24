"""Lingvo's other base classes for input generators."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors, text
from lingo.data import base_input, file_sources, record_input, records, tf_sources
from lingo.data.features import Example, Feature

_NATIVE_READER_FIELDS = {
  'file_random_seed': 301,
  'file_buffer_size': 10000,
  'file_parallelism': 16,
  'num_batcher_threads': 1,
  'repeat_count': -1,
  'flush_every_n': 0,
}


class BaseInputGeneratorFromFiles(base_input.BaseInputGenerator):
  """A subclass writes `_DataSourceFromFilePattern`."""

  _UNNEEDED = (*base_input.BaseInputGenerator._UNNEEDED, *_NATIVE_READER_FIELDS)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('file_pattern', '', 'A `type:glob`, or a list of (pattern, weight).')
    for name, default in _NATIVE_READER_FIELDS.items():
      p.Define(name, default, "Tunes Lingvo's native reader; lingo does not need it.")
    return p

  def _SourceParams(self) -> config.InstantiableParams | None:
    p = self.params
    if not p.file_pattern:
      return p.file_datasource
    if p.file_datasource:
      raise errors.ConfigError('Set `file_pattern` or `file_datasource`, not both.')
    source = file_sources.SimpleDataSource.Params().Set(file_pattern=p.file_pattern)
    if isinstance(p.file_pattern, list) and isinstance(p.file_pattern[0], list | tuple):
      source.file_pattern = [entry[0] for entry in p.file_pattern]
      source.weights = [entry[1] for entry in p.file_pattern]
    return source


class BaseSequenceInputGenerator(BaseInputGeneratorFromFiles):
  """Adds tokenizers, and the bucket sizes with which a subclass batches."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('batch_size')
    p.Define('bucket_upper_bound', [2560], 'The longest length in each bucket.')
    p.Define('bucket_batch_limit', [8], 'The batch size of each bucket.')
    p.Define('source_max_length', None, 'The length of StringsToIds for a source.')
    p.Define('target_max_length', 300, 'The length of StringsToIds for a target.')
    p.Define(
      'pad_to_max_seq_length', False, 'Makes StringsToIds give that full length.'
    )
    p.Define('tokenizer', text.AsciiTokenizer.Params(), 'The default tokenizer.')
    p.Define('tokenizer_dict', {}, 'More tokenizers, by key.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    tf_sources.CheckBuckets(p)
    self.tokenizer_dict: dict[str, text.BaseTokenizer] = {}
    for key, tokenizer in {'default': p.tokenizer, **p.tokenizer_dict}.items():
      if tokenizer:
        pad = tokenizer.pad_to_max_length or p.pad_to_max_seq_length
        self.tokenizer_dict[key] = (
          tokenizer.Copy().Set(pad_to_max_length=pad).Instantiate()
        )
    self.tokenizer = self.tokenizer_dict.get('default')

  def Fit(self) -> None:
    super().Fit()

    def Lines() -> Iterator[str]:
      for part in (part for feed in self._feeds for part in feed.parts):
        for record in records.ReadRecords(part):
          yield from record.Texts()

    for tokenizer in self.tokenizer_dict.values():
      tokenizer.Fit(Lines, str(self.params.datadir or ''))

  def Initialize(self, sess: Any = None) -> None:
    super().Initialize(sess)
    for tokenizer in self.tokenizer_dict.values():
      tokenizer.Initialize(sess)

  @property
  def infeed_bucket_batch_limit(self) -> list[int]:
    return list(self.params.bucket_batch_limit)

  def GlobalBatchSize(self) -> int:
    return max(self.params.bucket_batch_limit)

  def StringsToIds(
    self,
    strs: Any,
    is_source: bool = False,
    external_max_length: int | None = None,
    external_append_eos: bool | None = None,
    key: str | None = None,
    languages: Any = None,
  ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns ids, labels and paddings."""
    field = 'source_max_length' if is_source else 'target_max_length'
    length = external_max_length
    if length is None and (length := self.params.Get(field)) is None:
      raise errors.ConfigError(f'StringsToIds needs `{field}`.')
    more = {} if languages is None else {'languages': languages}
    return self._Tokenizer(key).StringsToIds(strs, length, external_append_eos, **more)

  def IdsToStrings(self, ids: Any, lens: Any, key: str | None = None) -> tf.Tensor:
    return self._Tokenizer(key).IdsToStrings(ids, lens)

  def _Tokenizer(self, key: str | None) -> text.BaseTokenizer:
    key = key or 'default'
    if key not in self.tokenizer_dict:
      hint = errors.Suggest(key, self.tokenizer_dict)
      raise errors.ConfigError(f'There is no tokenizer {key!r}.{hint}')
    return self.tokenizer_dict[key]


class BaseTinyDatasetInput(record_input.RecordInput):
  """Batches of `raw`, `data`, `label`, `weight` and `sample_ids`, from a checkpoint."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('ckpt', None, 'The prefix of a checkpoint of arrays, or an .npz file.')
    p.Define('data', 'x_train', 'The name of the array of inputs.')
    p.Define('data_dtype', tf.uint8, 'The dtype of the stored examples.')
    p.Define('data_shape', (0, 0, 0), 'The shape of one input.')
    p.Define('label', 'y_train', 'The name of the array of labels.')
    p.Define('label_dtype', tf.uint8, 'The dtype of the stored labels.')
    p.Define('repeat', True, 'If not, GetPreprocessedInputBatch ends after one epoch.')
    return p

  def _SourceParams(self) -> config.InstantiableParams | None:
    if not self.params.ckpt:
      return self.params.file_datasource
    source = file_sources.SimpleDataSource.Params()
    return source.Set(file_pattern=self.params.ckpt, file_type='arrays')

  def _Columns(self) -> tuple[str, ...]:
    return self.params.data, self.params.label

  def _Features(self) -> dict[str, Feature]:
    p = self.params
    return {
      'raw': Feature(tf.as_dtype(p.data_dtype).as_numpy_dtype, tuple(p.data_shape)),
      'label': Feature(tf.as_dtype(p.label_dtype).as_numpy_dtype),
      'sample_ids': Feature(np.int32),
    }

  def _Examples(self, record: records.Record) -> Iterator[Example]:
    p = self.params
    raw, label = record.value.values()
    for field, array in (('data_dtype', raw), ('label_dtype', label)):
      dtype = tf.as_dtype(p.Get(field))
      if not dtype.is_floating and np.any(array.astype(dtype.as_numpy_dtype) != array):
        raise ValueError(f'holds {array.dtype}, which `{field}` {dtype.name} cannot.')
    yield {'raw': raw, 'label': label, 'sample_ids': record.line - 1}

  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    batch.raw = batch.raw.astype(np.float32)
    batch.label = batch.label.astype(np.float32)
    batch.data = self._Preprocess(tf.convert_to_tensor(batch.raw))
    return batch

  def _Preprocess(self, raw: tf.Tensor) -> tf.Tensor:
    return raw

  def _DirectBatches(self) -> Iterator[core.NestedMap]:
    return super()._DirectBatches() if self.params.repeat else self.EvalBatches()
