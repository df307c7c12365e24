"""Sources around a user's own `tf.data` pipeline."""

import itertools
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.data import base_source
from lingo.data import limits as limits_lib

_log = logging.getLogger(__name__)


class TFDatasetSource(base_source.DataSource):
  """A subclass writes `GetDataset`."""

  def GetDataset(self) -> tf.data.Dataset:
    raise NotImplementedError(f'{type(self).__name__} does not define GetDataset.')

  def Produce(self, feed: base_source.Feed) -> tf.data.Dataset:
    return self.GetDataset()

  def _Method(self, field: str) -> Callable[..., Any]:
    """Returns the input generator's method that a field names."""
    generator, name = self._Generator(), self.params.Get(field)
    if not callable(method := getattr(generator, name or '', None)):
      raise errors.ConfigError(
        f'{type(self).__name__}: `{field}` is {name!r}, which is not a method of '
        f'{type(generator).__name__}.{errors.Suggest(name or "", dir(generator), 0)}'
      )
    return method

  def _SubDatasets(self) -> list[tf.data.Dataset]:
    datasets = []
    for source in self.sub:
      feeds = source.Feeds()
      dataset = feeds[0].source.Produce(feeds[0]) if len(feeds) == 1 else None
      if not isinstance(dataset, tf.data.Dataset):
        raise errors.ConfigError(
          f'{type(self).__name__} needs a tf.data.Dataset from `sub`, which '
          f'{type(source).__name__} does not give.'
        )
      datasets.append(dataset)
    return datasets

  def _Seed(self) -> int:
    return self._Generator().params.random_seed or 0


class TFDatasetFnInput(TFDatasetSource):
  """Gets a dataset from the input generator; in training, shuffles and repeats it."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('load_fn', 'LoadDataset', 'The name of a method of the input generator.')
    p.Define('kwargs', None, 'Its keyword arguments.')
    p.Define('shuffle_buffer_size', 10_000, 'How many elements are shuffled together.')
    return p

  def GetDataset(self) -> tf.data.Dataset:
    p, generator = self.params, self._Generator()
    dataset = self._Method('load_fn')(**(p.kwargs or {}))
    if generator.do_eval:
      return dataset
    if p.shuffle_buffer_size and not generator.params.require_sequential_order:
      dataset = dataset.shuffle(p.shuffle_buffer_size, seed=self._Seed())
    return dataset.repeat()


class TFDatasetTransform(TFDatasetSource):
  """A subclass writes `Transform`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('sub', None, 'The Params of the source to transform.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._CreateSub('sub', [self.params.sub])

  def GetDataset(self) -> tf.data.Dataset:
    return self.Transform(self._SubDatasets()[0])

  def Transform(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
    raise NotImplementedError(f'{type(self).__name__} does not define Transform.')


class CustomTFDatasetTransform(TFDatasetTransform):
  """Transforms a dataset with a method of the input generator."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('fn', '', 'The name of a method from a dataset to a dataset.')
    p.Define('kwargs', None, 'Its keyword arguments.')
    return p

  def Transform(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
    return self._Method('fn')(dataset, **(self.params.kwargs or {}))


class TFDatasetPrefetch(TFDatasetTransform):
  """Prepares elements ahead."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('buffer_size', 1, 'How many batches are made ahead.')
    return p

  def Transform(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
    return dataset.prefetch(self.params.buffer_size)


class TFDatasetBatchBySequenceLength(TFDatasetTransform):
  """Batches examples in buckets, pads them to the bound and adds `bucket_keys`.

  An example that is longer than the last bound is dropped, and counted in `num_dropped`.
  """

  num_dropped = 0

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('seqlen_fn', 'GetSequenceLength', "A method: an example's length.")
    p.Define('input_shape_fn', '_InputShape', "A method: a key's shape, None for time.")
    p.Define('input_padding_fn', '_InputPaddingValue', 'A method of a key and a spec.')
    p.Define('bucket_upper_bound', [], 'The longest length in each bucket.')
    p.Define('bucket_batch_limit', [], 'The batch size of each bucket.')
    return p

  def Transform(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
    p = self.params
    CheckBuckets(p)
    length, shape, padding = map(
      self._Method, ('seqlen_fn', 'input_shape_fn', 'input_padding_fn')
    )
    longest = p.bucket_upper_bound[-1]

    def AddKey(example: Any) -> core.NestedMap:
      example = core.NestedMap.FromNestedDict(example)
      example.bucket_keys = tf.cast(length(example), tf.int32)
      return example

    def Fits(example: core.NestedMap) -> tf.Tensor:
      return tf.cond(
        example.bucket_keys <= longest,
        lambda: True,
        lambda: tf.reshape(tf.numpy_function(self._Drop, [], tf.bool), []),
      )

    dataset = dataset.map(AddKey).filter(Fits)
    specs = dataset.element_spec

    def Shape(key: str, spec: tf.TensorSpec) -> tf.TensorShape:
      given = () if key == 'bucket_keys' else shape(key)
      return spec.shape if given is None else tf.TensorShape(given)

    return dataset.bucket_by_sequence_length(
      lambda example: example.bucket_keys,
      [bound + 1 for bound in p.bucket_upper_bound],
      [*p.bucket_batch_limit, 1],
      padded_shapes=specs.TransformWithKey(Shape),
      padding_values=specs.TransformWithKey(padding),
      pad_to_bucket_boundary=True,
    )

  def _Drop(self) -> bool:
    self.num_dropped += 1
    if self.num_dropped.bit_count() == 1:
      longest = self.params.bucket_upper_bound[-1]
      _log.warning(
        'Dropped %d examples longer than %d so far.', self.num_dropped, longest
      )
    return False


class TFDatasetMixer(TFDatasetSource):
  """Mixes the elements of several datasets. Those that are dicts get a `source_id`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('sub', [], 'The Params of each source.')
    p.Define('weights', None, "Each source's share. None means equal shares.")
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._CreateSub('sub', self.params.sub)
    given, count = self.params.weights, len(self.sub)
    weights = base_source.CheckWeights(self, given or [1] * count, count)
    self._shares = [weight / sum(weights) for weight in weights]

  def GetDataset(self) -> tf.data.Dataset:
    def Mark(source_id: int, dataset: tf.data.Dataset) -> tf.data.Dataset:
      if not isinstance(dataset.element_spec, dict):
        return dataset
      return dataset.map(lambda x: core.NestedMap({**x, 'source_id': source_id}))

    datasets = list(itertools.starmap(Mark, enumerate(self._SubDatasets())))
    return tf.data.Dataset.sample_from_datasets(datasets, self._shares, self._Seed())


def CheckBuckets(p: config.Params) -> None:
  bounds, limits = p.bucket_upper_bound, p.bucket_batch_limit
  limits_lib.Check('`bucket_batch_limit`', limits, limits_lib.ROWS)
  if not (
    0 < len(bounds) == len(limits)
    and all(a < b for a, b in itertools.pairwise([0, *bounds]))
    and min(limits) > 0
  ):
    raise errors.ConfigError(
      '`bucket_upper_bound` must increase, and `bucket_batch_limit` must have a '
      f'positive size for each bound, but they are {bounds} and {limits}.'
    )
