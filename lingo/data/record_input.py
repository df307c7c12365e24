"""`RecordInput`: from records in files to batches, exactly repeatable and seekable."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from lingo import config, core, errors
from lingo.data import (
  base_input,
  base_source,
  batching,
  collation,
  contents,
  conversion,
  examples,
  files,
  helpers,
  in_graph,
  order,
  reader,
  records,
  rounds,
  shards,
  summary,
  tally,
  vocabulary,
)
from lingo.data import features as features_lib
from lingo.data.features import Example, Feature

_STATE_VERSION = 1
_SYNTHETIC_LENGTH = 32
# Fields that have no bearing on what is cached.
_READING_FIELDS = [
  'name',
  'random_seed',
  'vn',
  'datadir',
  'file_datasource',
  'batch_size',
  'token_budget',
  'num_buckets',
  'batch_multiple',
  'require_sequential_order',
  'start_early',
  'resettable',
  'is_inference',
  'eval_samples_per_summary',
  'decoder_samples_per_summary',
]

_Method = TypeVar('_Method')

_log = logging.getLogger(__name__)


def RowByRow(method: _Method) -> _Method:
  """Marks a `_FinishBatch` in which no row depends on the others, or on its own place.

  Each host of a mesh then prepares only the rows that its devices take.
  """
  method.is_row_by_row = True  # type: ignore[attr-defined]
  return method


class RecordInput(base_input.BaseInputGenerator):
  """A subclass declares `_Features` and writes `_Examples`, whose results are cached.

  A batch holds each feature; `<name>_paddings` for each sequence; `weight`, which is 0
  in filler rows; when packed, `<name>_segment_ids` (from 1) and `<name>_segment_pos`;
  and under a within-batch mix, `source_id`. `_FinishBatch` may rearrange them.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('tokenizer', None, 'The Params of a tokenizer, if there is text.')
    for name, (default, description) in batching.FIELDS.items():
      p.Define(name, default, description)
    p.Define(
      'start_early',
      True,
      'Whether the first epoch of a large set of files shuffles a few at a time, and '
      'then ever more, so that training can start before all are converted.',
    )
    config.params.Formerly(p, 'start_early', False)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self._assets = config.AssetsDir()
    self.tokenizer: Any = p.tokenizer.Instantiate() if p.tokenizer else None
    if self.tokenizer:
      self.tokenizer.RequireEncode(type(self).__name__)
    self._batches: Iterator[core.NestedMap] | None = None
    self._shards: dict[tuple[files.FileSet, bool], shards.Shards] = {}
    self._feeds = [
      dataclasses.replace(feed, parts=tuple(map(self._WithColumns, feed.parts)))
      for feed in self._feeds
    ]

  # What a subclass writes.

  def _Features(self) -> dict[str, Feature]:
    raise NotImplementedError(f'{type(self).__name__} does not define _Features.')

  def _Examples(self, record: records.Record) -> Iterable[Example]:
    """Yields a record's examples. A ValueError is reported with its file and line."""
    raise NotImplementedError(f'{type(self).__name__} does not define _Examples.')

  def _Columns(self) -> tuple[str, ...]:
    """The columns, keys or arrays to read, where the source names none."""
    return ()

  def _Texts(self, record: records.Record) -> Iterable[str]:
    """The text in a record, from which a vocabulary is learned."""
    return record.Texts()

  def _CacheKey(self) -> str:
    """Describes what `_Examples` reads other than params, tokenizer and record."""
    return ''

  @RowByRow
  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    """Rearranges the NumPy arrays of a batch, before `_PreprocessInputBatch`."""
    return batch

  def _NumTokens(self, batch: core.NestedMap) -> int:
    """Counts, before `_FinishBatch`, the last feature that holds tokens."""
    names = [name for name, f in self.features.items() if f.is_tokens]
    return int((batch[f'{names[-1]}_paddings'] == 0).sum()) if names else 0

  def _Records(self, part: files.FileSet) -> Iterator[records.Record]:
    return records.ReadRecords(part)

  def _InBulk(self) -> conversion.Bulk | None:
    return None

  def _IsSeparable(self, part: files.FileSet) -> bool:
    """Whether `_Records` gives the same when it is asked for each file, or piece, apart."""
    return type(self)._Records.__module__.startswith('lingo.')

  def _Windows(self, unit: files.FileSet) -> list[tuple[int, int | None]]:
    """Ranges of a small file's records that are slow enough to convert apart."""
    return []

  def _FilesKey(self, unit: files.FileSet) -> str:
    """Describes the other files that the records of these refer to."""
    return ''

  def _View(self, rows: examples.TableExamples, seed: int | None) -> examples.Examples:
    """The examples that the cached rows stand for. In evaluation there is no seed."""
    return rows

  def _Batching(self) -> batching.Options:
    return batching.Options.FromParams(self.params)

  # What the runtime calls.

  def Fit(self) -> None:
    _ = self._batching  # It is refused before a vocabulary is learned.
    super().Check()
    self._FitTokenizer()
    self.Check()

  def Check(self) -> None:
    self._Batcher(self.do_eval)

  def Prepare(self) -> list[str]:
    opened = {x: self._Open(x, self.do_eval) for x in self.parts}
    return summary.Lines(opened, self.features, self.tokenizer) if opened else []

  def StepsFor(self, epochs: float) -> int:
    if len(self._feeds) > 1 or not self._feeds[0].parts:
      return super().StepsFor(epochs)
    tally.Each(lambda part: self._Shards(part, False).Convert(), self.parts)
    return self._Reader(self._feeds[0], self._Batcher(is_eval=False)).StepsFor(epochs)

  def Summary(self) -> list[str]:
    opened = self._FirstRows(self.do_eval)
    return summary.Lines(opened, self.features, self.tokenizer) if opened else []

  @property
  def inexact_reason(self) -> str | None:
    return None if all(feed.parts for feed in self._feeds) else super().inexact_reason

  def TrainBatches(
    self, step: int = 0, state: Any = None
  ) -> Iterator[base_input.Delivery]:
    return self._Deliveries(step, state, lambda total: None)

  def TrainRows(
    self, step: int, state: Any, choose: Callable[[int], np.ndarray | None]
  ) -> Iterator[base_input.Delivery]:
    cls = type(self)
    names = 'TrainBatches', 'Collate', '_PreprocessInputBatch'
    is_usual = all(getattr(cls, name) is getattr(RecordInput, name) for name in names)
    if is_usual and hasattr(cls._FinishBatch, 'is_row_by_row'):
      return self._Deliveries(step, state, choose)
    return self.TrainBatches(step, state)

  def _Deliveries(
    self, step: int, state: Any, choose: Callable[[int], np.ndarray | None]
  ) -> Iterator[base_input.Delivery]:
    def Whole(draw: reader.Draw, now: int) -> core.NestedMap:
      return self._Finish(self.Collate(draw), now)

    for now, (feed, draw, after, epoch) in enumerate(self._Draws(step, state), step):
      if draw is None:
        batch = self._Call(functools.partial(self._Pull, feed), now)
        yield base_input.Delivery(batch, after, feed.variable_filter)
        continue
      own, part, total = draw, None, draw.shape[0]
      if (rows := choose(total)) is not None:
        real = [draw.rows[i] for i in rows if i < len(draw.rows)]
        own = reader.Draw(draw.parts, real, (len(rows), *draw.shape[1:]))
        part = base_input.Part(rows, total, functools.partial(Whole, draw, now))
      batch = self.Collate(own)
      tokens = self._NumTokens(batch) * total // own.shape[0]
      yield base_input.Delivery(
        self._Finish(batch, now),
        after,
        feed.variable_filter,
        tokens,
        draw.Origins,
        part=part,
        contents=contents.Contents(
          draw,
          feed.parts,
          self.features,
          self.tokenizer,
          functools.partial(self.Collate, draw),
          functools.partial(self._Finish, step=now),
        ),
        epoch=epoch,
      )

  def EvalBatches(self) -> Iterator[core.NestedMap]:
    return (delivery.batch for delivery in self._EvalDeliveries())

  def EvalDeliveries(self) -> Iterator[base_input.Delivery]:
    if type(self).EvalBatches is RecordInput.EvalBatches:
      return self._EvalDeliveries()
    return super().EvalDeliveries()

  def _EvalDeliveries(self) -> Iterator[base_input.Delivery]:
    file_numbers = [
      {name: i for i, name in enumerate(self._Open(part, is_eval=True).names)}
      for part in self.parts
    ]

    def Places(draw: reader.Draw) -> list[base_input.Place]:
      places = []
      for part, row, epoch in itertools.chain.from_iterable(draw.rows):
        file, _, line = draw.parts[part].Origin(row, epoch).rpartition(':')
        rank = part, file_numbers[part][file], int(line), row
        places.append(base_input.Place(rank, file, int(line)))
      return places

    for step, draw in enumerate(self.EvalDraws()):
      yield base_input.Delivery(
        self._Finish(self.Collate(draw), step, is_eval=True),
        origins=draw.Origins,
        places=functools.partial(Places, draw),
      )
    self.datasource.Reset()
    for feed in self._feeds:
      if not feed.parts:
        pull = functools.partial(self._Pull, feed)
        yield from map(base_input.Delivery, self._OnePass(pull, feed))

  def _RecordInputs(self) -> list[Any]:
    return [self]

  def SyntheticBatch(self, seed: int = 0) -> core.NestedMap:
    """Returns a batch of random examples. It reads no file."""
    length = self._batching.length or _SYNTHETIC_LENGTH
    shape = self._batching.Shape(length)
    vocab_size = self.tokenizer.vocab_size if self.tokenizer else 2
    fakes = examples.Synthetic(self.features, length, vocab_size, seed)
    rows = [[reader.Ref(0, i, 0)] for i in range(shape[0])]
    return self._Finish(self.Collate(reader.Draw([fakes], rows, shape)), 0)

  # The same, before examples are loaded.

  def Draws(
    self, step: int = 0, state: Any = None
  ) -> Iterator[tuple[base_source.Feed, reader.Draw | None, Any]]:
    """Yields each step's feed, its examples if it has files, and the state after."""
    return (found[:3] for found in self._Draws(step, state))

  def _Draws(
    self, step: int, state: Any
  ) -> Iterator[tuple[base_source.Feed, reader.Draw | None, Any, float | None]]:
    if state is not None and state.get('version') != _STATE_VERSION:
      raise errors.DataError(
        'The input state is of a newer lingo, or of another input.'
      )
    self._FitTokenizer()
    batcher = self._Batcher(is_eval=False)
    if len(batcher.shapes) > 1:
      shapes = ', '.join(f'{rows}x{length}' for rows, length in batcher.shapes)
      _log.info(
        'Batches have %d shapes, each compiled once: %s.', len(batcher.shapes), shapes
      )
    self.datasource.Seek(step)
    readers = {}
    for feed in (feed for feed in self._feeds if feed.parts):
      readers[feed.path] = cursor = self._Reader(feed, batcher)
      if state is None:
        cursor.Skip(feed.turns(step))
      else:
        cursor.Restore(state['feeds'].get(feed.path, [0, 0]), state.get('batcher'))
    header = {'version': _STATE_VERSION, 'batcher': batcher.ToJson()}
    for now in itertools.count(step):
      feed = base_source.FeedAt(self._feeds, now)
      draw = readers[feed.path].Next() if feed.parts else None
      cursors = {path: cursor.state for path, cursor in readers.items()}
      epoch = readers[feed.path].epoch if feed.parts else None
      yield feed, draw, {**header, 'feeds': cursors}, epoch

  def EvalDraws(self) -> Iterator[reader.Draw]:
    batcher = self._Batcher(is_eval=True)
    views = [self._View(self._Open(part, is_eval=True), None) for part in self.parts]
    return reader.Reader(views, None, batcher, 0, shuffle=False).OnePass()

  def Collate(self, draw: reader.Draw) -> core.NestedMap:
    """Returns the batch that `_FinishBatch` is given."""
    features = self.features
    is_plain = not (self._batching.pack or any(feed.weights for feed in self._feeds))
    if is_plain and (batch := collation.Gathered(draw, features)):
      return batch
    rows = [[draw.parts[i].Get(n, epoch) for i, n, epoch in row] for row in draw.rows]
    if any(feed.weights for feed in self._feeds):
      features = {**features, 'source_id': Feature(np.int32)}
      for row, refs in zip(rows, draw.rows, strict=True):
        for example, ref in zip(row, refs, strict=True):
          example['source_id'] = ref.part
    return collation.Collate(rows, draw.shape, features, self._batching.pack)

  # Lingvo's interface.

  def GetPreprocessedInputBatch(self) -> core.NestedMap:
    """Returns the next batch. In evaluation, the end is an OutOfRangeError."""
    if not tf.executing_eagerly():
      is_fixed = len(self._Batcher(self.do_eval).shapes) == 1
      return in_graph.Batch(self._Next, lambda: next(self._DirectBatches()), is_fixed)
    if (batch := self._Next()) is None:
      raise tf.errors.OutOfRangeError(None, None, 'Every example has been read.')
    return batch.Transform(tf.convert_to_tensor)

  def _Next(self) -> core.NestedMap | None:
    if self._batches is None:
      self._batches = self._DirectBatches()
    return next(self._batches, None)

  def Reset(self, sess: Any = None) -> None:
    super().Reset()
    self._batches = None

  def _DirectBatches(self) -> Iterator[core.NestedMap]:
    return (
      self.EvalBatches() if self.do_eval else (d.batch for d in self.TrainBatches())
    )

  # The rest.

  @functools.cached_property
  def features(self) -> dict[str, Feature]:
    return self._Features()

  @functools.cached_property
  def _batching(self) -> batching.Options:
    return self._Batching()

  def _WithColumns(self, part: files.FileSet) -> files.FileSet:
    columns = part.options.columns or tuple(self._Columns())
    options = dataclasses.replace(part.options, columns=columns)
    return dataclasses.replace(part, options=options)

  @property
  def parts(self) -> list[files.FileSet]:
    if not self._feeds:
      raise errors.ConfigError(f'{type(self).__name__} needs a `file_datasource`.')
    return list(dict.fromkeys(part for feed in self._feeds for part in feed.parts))

  def _FitTokenizer(self) -> None:
    if self.tokenizer:
      vocabulary.Fit(self)

  @functools.cached_property
  def _settings(self) -> str:
    p = self.params
    return p.Copy().Delete(*(name for name in _READING_FIELDS if name in p)).ToText()

  @functools.cached_property
  def _converters(self) -> list[conversion.Converter]:
    """That of training, then that of evaluation, which never drops an example."""
    p = self.params
    key = [
      conversion.CodeDigest(type(self), type(self.tokenizer)),
      self._settings,
      self.tokenizer.Digest() if self.tokenizer else '',
      self._CacheKey(),
    ]

    def Read(part: files.FileSet) -> Iterator[records.Record]:
      yield from itertools.islice(self._Records(part), p.num_samples)
      tally.Note(f'the first {p.num_samples:,} records at most')

    read, limit = Read if p.num_samples else self._Records, self._batching.max_length
    return [
      conversion.Converter(
        read,
        self._Examples,
        self.features,
        limit,
        cut,
        key,
        self.tokenizer,
        self._InBulk(),
      )
      for cut in (self._batching.cut_long, True)
    ]

  def _Shards(self, part: files.FileSet, is_eval: bool) -> shards.Shards:
    if (part, is_eval) not in self._shards:
      self._shards[part, is_eval] = self._NewShards(part, is_eval)
    return self._shards[part, is_eval]

  def _NewShards(
    self, part: files.FileSet, is_eval: bool, former: Any = None
  ) -> shards.Shards:
    is_whole = self.params.num_samples or not self._IsSeparable(part)
    return shards.Shards(
      part,
      self._converters[is_eval],
      None if is_whole else self._Windows,
      self._FilesKey,
      functools.partial(helpers.Start, self, part, is_eval),
      former,
    )

  def _Recall(self, former: dict[tuple[str, str], str]) -> set[tuple[str, str]]:
    """Trains on what files held before, if the cache has that; returns which files.

    `former` is as for `Shards`. Call it before any batch is asked for.
    """
    self._FitTokenizer()
    found = {part: self._NewShards(part, False, former) for part in self.parts}
    recalled = set()
    for part, old in found.items():
      own = former.keys() & part.Digests().items()
      if not {(name, former[name, now]) for name, now in own} <= old.Cached():
        return set()
      recalled |= own
    self._shards |= {(part, False): old for part, old in found.items()}
    return recalled

  def _Open(self, part: files.FileSet, is_eval: bool) -> examples.TableExamples:
    """Returns the examples of all files."""
    return self._Shards(part, is_eval).whole

  def _StartsEarly(self, part: files.FileSet) -> bool:
    """Not if a batch's length depends on all examples, or if files are mere records."""
    return bool(
      getattr(self.params, 'start_early', False)
      and (self._batching.length or not features_lib.LengthNames(self.features))
      and self._IsSeparable(part)
      and part.file_type != 'bytes'
    )

  def _Seed(self, feed: base_source.Feed) -> int:
    return order.Key(self.params.random_seed or 0, feed.path)

  @functools.cached_property
  def _rounds(self) -> dict[tuple[str, int], rounds.Rounds]:
    """Those of each part of each feed, with the first converted."""

    def Of(item: tuple[base_source.Feed, int]) -> rounds.Rounds:
      feed, i = item
      part, key = feed.parts[i], order.Key(self._Seed(feed), 'files', i)
      return rounds.Rounds(
        self._Shards(part, is_eval=False),
        self._StartsEarly(part),
        None if self.params.require_sequential_order else key,
      )

    items = [(feed, i) for feed in self._feeds for i in range(len(feed.parts))]
    keys = [(feed.path, i) for feed, i in items]
    return dict(zip(keys, tally.Each(Of, items), strict=True))

  def _FirstRows(self, is_eval: bool) -> dict[files.FileSet, examples.TableExamples]:
    """Returns the examples that are converted before the first batch."""
    parts = self.parts
    if not is_eval:
      return {x.shards.part: x.first for x in self._rounds.values()}
    return dict(
      zip(parts, tally.Each(lambda x: self._Open(x, True), parts), strict=True)
    )

  def _Batcher(self, is_eval: bool) -> batching.Batcher:
    tables = [rows.table for rows in self._FirstRows(is_eval).values()]
    are_all = is_eval or all(len(x) == 1 for x in self._rounds.values())
    return self._batching.Batcher(tables, are_all)

  def _Reader(self, feed: base_source.Feed, batcher: batching.Batcher) -> reader.Reader:
    def View(i: int, rows: examples.TableExamples, number: int) -> examples.Examples:
      key = order.Key(seed, i, number) if number else order.Key(seed, i)
      view, longest = self._View(rows, key), batcher.shapes[-1][1]
      if not (self.tokenizer and self.tokenizer.is_stochastic):
        return view
      return examples.Resampled(view, self.features, self.tokenizer, longest, key)

    seed, shuffle = self._Seed(feed), not self.params.require_sequential_order
    chains = [
      self._rounds[feed.path, i].Chain(functools.partial(View, i))
      for i in range(len(feed.parts))
    ]
    return reader.Reader(chains, feed.weights, batcher, seed, shuffle)

  def _Finish(
    self, batch: core.NestedMap, step: int, is_eval: bool | None = None
  ) -> core.NestedMap:
    def Finish() -> core.NestedMap:
      return self._PreprocessInputBatch(self._FinishBatch(batch))

    return self._Call(Finish, step, is_eval)
