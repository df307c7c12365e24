"""`lingvo.core.generic_input`, on `tf.data`."""

import inspect
import itertools
import logging
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, errors
from lingo.compat import _built_once, _refusals
from lingo.data import files, formats, in_graph, patterns, tf_sources

__all__ = ['GenericInput']
__getattr__ = _refusals.ForModule(__name__, __all__)

_CHUNK = 256  # Records that cross from Python at once.
_TYPES = {'text': 'text', 'tfrecord': 'tfrecord', 'tfrecord_gzip': 'tfrecord'}
_UNNEEDED = {
  'bucket_adjust_every_n': 0,
  'fatal_errors': [],
  'file_buffer_size_in_seconds': 0,
  'flush_every_n': 0,
  'input_replica_id': 0,
  'name': None,
  'num_input_replicas': 1,
  'num_threads': 1,
}

_log = logging.getLogger(__name__)


def GenericInput(
  processor: Callable[..., Any],
  *,
  file_pattern: str,
  bucket_upper_bound: Sequence[int],
  bucket_batch_limit: Sequence[int],
  input_source_weights: Sequence[float] | None = None,
  file_random_seed: int = 301,
  file_buffer_size: int = 10000,
  file_parallelism: int = 16,
  require_sequential_order: bool = False,
  repeat_count: int = -1,
  source_id_offset: int = 0,
  dynamic_padding_dimensions: Sequence[int] = (),
  dynamic_padding_constants: Sequence[int] = (),
  **unneeded: Any,
) -> tuple[Any, tf.Tensor]:
  """Returns a batch of what `processor` makes of each record, and its bucket keys.

  `processor` takes `record`, or `source_id` and `record`. It returns tensors and a key.
  A negative key drops the record. So does one above the last bound, with a warning.
  """
  if not in_graph.IsBuilding():
    raise errors.UnsupportedError(
      'GenericInput needs a graph: call it in an input generator, or under a tf.Graph.'
    )
  tf.compat.v1.add_to_collection(_built_once.NEEDS_GRAPH, True)
  for name, value in unneeded.items():
    if name not in _UNNEEDED:
      raise TypeError(f'GenericInput has no argument {name!r}.')
    if value != _UNNEEDED[name]:
      errors.NoticeOnce(f'Not needed by GenericInput, and so ignored: {name}.')
  buckets = config.Params()
  buckets.Define('bucket_upper_bound', list(bucket_upper_bound), '')
  buckets.Define('bucket_batch_limit', list(bucket_batch_limit), '')
  tf_sources.CheckBuckets(buckets)

  kind, _, globs = file_pattern.partition(':')
  if kind not in _TYPES:
    raise errors.ConfigError(
      f'GenericInput: {file_pattern!r} must start with a type: {":, ".join(_TYPES)}:.'
    )
  groups = [tuple(patterns.Split(globs, ','))]
  if input_source_weights:
    groups = [(glob,) for glob in groups[0]]
    if len(groups) != len(input_source_weights):
      raise errors.ConfigError(
        f'GenericInput: give {file_pattern!r} one weight a pattern.'
      )

  def Source(index: int, globs: tuple[str, ...]) -> tf.data.Dataset:
    part = files.FileSet(globs, files.ReadOptions(file_type=_TYPES[kind]))
    seed = None if require_sequential_order else file_random_seed + index
    records = tf.data.Dataset.from_generator(
      lambda: _Chunks(part, seed, file_parallelism, repeat_count),
      output_signature=tf.TensorSpec([None], tf.string),
    ).unbatch()
    if seed is not None:
      records = records.shuffle(file_buffer_size, seed)
    return records.map(lambda record: (index + source_id_offset, record))

  sources = list(itertools.starmap(Source, enumerate(groups)))
  dataset = sources[0]
  if input_source_weights:
    shares = [w / sum(input_source_weights) for w in input_source_weights]
    dataset = tf.data.Dataset.sample_from_datasets(sources, shares, file_random_seed)
  structures = []

  def Process(source_id: tf.Tensor, record: tf.Tensor) -> Any:
    takes_id = 'source_id' in inspect.signature(processor).parameters
    found, key = (
      processor(source_id=source_id, record=record) if takes_id else processor(record)
    )
    structures.append(tuple(found) if isinstance(found, list) else found)
    return tuple(tf.nest.flatten(found)), tf.reshape(tf.cast(key, tf.int32), [])

  dataset = _Batched(
    dataset.map(tf.autograph.experimental.do_not_convert(Process)),
    list(bucket_upper_bound),
    list(bucket_batch_limit),
    dynamic_padding_constants if dynamic_padding_dimensions else None,
  )
  if repeat_count >= 0:
    tf.compat.v1.add_to_collection(_built_once.ENDS, True)
  flat, keys = in_graph.Iterator(dataset.prefetch(1)).get_next()
  return tf.nest.pack_sequence_as(structures[0], flat), keys


def _Chunks(
  part: files.FileSet, seed: int | None, parallelism: int, epochs: int
) -> Iterator[np.ndarray]:
  """Yields the records in order or, with a seed, from several files in turn."""
  rng = random.Random(seed)
  for _ in itertools.count() if epochs < 0 else range(epochs):
    groups, is_empty = part.Match(), True
    if seed is not None:
      rng.shuffle(groups)
    width = 1 if seed is None else max(parallelism, 1)
    for start in range(0, len(groups), width):
      readers = [
        formats.Get(part.file_type).read(g, part.options)
        for g in groups[start : start + width]
      ]
      turns = itertools.chain.from_iterable(itertools.zip_longest(*readers))
      records = (
        x if isinstance(x, bytes) else x.encode() for _, x in filter(None, turns)
      )
      while chunk := list(itertools.islice(records, _CHUNK)):
        is_empty = False
        yield np.array(chunk, object)
    if is_empty:
      raise errors.DataError(f'{part} holds no records.')


def _Batched(
  examples: tf.data.Dataset,
  bounds: list[int],
  limits: list[int],
  fills: Sequence[int] | None,
) -> tf.data.Dataset:
  dropped = itertools.count(1)

  def Drop() -> bool:
    if (count := next(dropped)).bit_count() == 1:
      _log.warning('Dropped %d examples longer than %d so far.', count, bounds[-1])
    return False

  def Fits(_: Any, key: tf.Tensor) -> tf.Tensor:
    return tf.cond(
      key <= bounds[-1],
      lambda: key >= 0,
      lambda: tf.reshape(tf.numpy_function(Drop, [], tf.bool), []),
    )

  def Size(bucket: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.constant(limits, tf.int64), bucket)

  def Batch(bucket: tf.Tensor, window: tf.data.Dataset) -> tf.data.Dataset:
    if fills is None:
      return window.batch(Size(bucket))
    values = tuple(
      tf.constant('') if spec.dtype == tf.string else tf.cast(fill, spec.dtype)
      for fill, spec in zip(fills, examples.element_spec[0], strict=True)
    )
    return window.padded_batch(Size(bucket), padding_values=(values, 0))

  return examples.filter(Fits).group_by_window(
    lambda _, key: tf.reduce_sum(tf.cast(key > bounds, tf.int64)),
    Batch,
    window_size_func=Size,
  )
