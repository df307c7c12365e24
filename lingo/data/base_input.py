"""`BaseInputGenerator`: what the runtime asks of an input, and Lingvo's way to answer."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lingo import config, core, errors
from lingo.data import base_source, file_sources, files, limits, patterns, tally
from lingo.data import contents as contents_lib

_ENDLESS_EVAL_SAMPLES = 1000

_log = logging.getLogger(__name__)


class Place(NamedTuple):
  """Where an example comes from. Ranks sort in the order of the input."""

  rank: tuple[int, ...]
  file: str
  line: int


class Part(NamedTuple):
  """Which `rows`, of so many in all, a batch holds; and how to make the `whole` one."""

  rows: np.ndarray
  total: int
  whole: Callable[[], core.NestedMap]


@dataclasses.dataclass(frozen=True)
class Delivery:
  """One batch.

  Attributes:
    batch: NumPy arrays, with examples along the first axis.
    state: The reader's state after this batch, small and fit for JSON.
    variable_filter: A regex to search for in the names of variables to update.
    num_tokens: How many tokens the batch holds, if it is text.
    origins: Returns 'file:line' for each example.
    places: In evaluation, returns a `Place` for each real example, row by row and then
      segment by segment; or nothing, if the input cannot say.
    part: Set if `batch` has only some rows, as `TrainRows` allows.
    contents: In training, the examples of the whole batch, if the input can say.
    epoch: How many passes over the data end with this batch, if the input can say.
  """

  batch: core.NestedMap
  state: Any = None
  variable_filter: str = ''
  num_tokens: int = 0
  origins: Callable[[], list[str]] = list
  places: Callable[[], list[Place]] = list
  part: Part | None = None
  contents: contents_lib.Contents | None = None
  epoch: float | None = None


class Varying(np.ndarray):
  """An array of a batch, for a task that needs no static size along `axes`.

  Without XLA, one trace then serves all batches.
  """

  axes: tuple[int, ...] = ()

  @classmethod
  def Of(cls, x: Any, axes: Iterable[int]) -> Any:
    if not (isinstance(x, np.ndarray) and (axes := tuple(axes))):
      return np.asarray(x) if isinstance(x, cls) else x
    view = x.view(cls)
    view.axes = axes
    return view

  def __array_finalize__(self, source: Any) -> None:
    self.axes = VaryingAxes(source) if np.ndim(source) == self.ndim else ()


def VaryingAxes(x: Any) -> tuple[int, ...]:
  return x.axes if isinstance(x, Varying) else ()


def NumRows(batch: core.NestedMap) -> int:
  return next((x.shape[0] for x in batch.Flatten() if HasRows(x)), 1)


def SliceBatch(batch: core.NestedMap, index: int, count: int) -> core.NestedMap:
  """Returns the `index`-th of `count` contiguous shares of a batch's rows."""
  if not 0 <= index < count:
    raise ValueError(f'There is no slice {index} of {count}.')
  rows = NumRows(batch)
  return SliceRows(batch, rows * index // count, rows * (index + 1) // count)


def HasRows(x: Any) -> bool:
  return len(getattr(x, 'shape', ())) > 0


def SliceRows(batch: core.NestedMap, start: int, stop: int) -> core.NestedMap:
  return batch.Transform(lambda x: x[start:stop] if HasRows(x) else x)


def ToArrays(batch: Any) -> core.NestedMap:
  if not isinstance(batch, dict):
    raise errors.ConfigError(
      f'An input batch must be a NestedMap, not a {type(batch).__name__}.'
    )

  def Convert(x: Any) -> Any:
    if x is None or isinstance(x, np.ndarray | np.generic):
      return x
    return np.asarray(tf.convert_to_tensor(x).numpy())

  return core.NestedMap.FromNestedDict(batch).Transform(Convert)


class BaseInputGenerator(core.BaseLayer):
  """Makes batches. A subclass writes `_InputBatch`, or has a `file_datasource`.

  `_InputBatch` runs eagerly, once a step. A run resumes exactly if it is a function of
  `GetGlobalStep()` and `random_seed`. To read files, subclass `RecordInput` instead.
  """

  # Fields that are accepted, and have no effect.
  _UNNEEDED: tuple[str, ...] = (
    'params_init',
    'fprop_dtype',
    'skip_lp_regularization',
    'vn',
  )

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.name = 'input'
    p.Define('batch_size', 0, 'The rows of a batch, over all workers.')
    p.Define('num_samples', 0, 'The size of the data set. 0 means until it ends.')
    p.Define('file_datasource', None, 'The Params of a data source.')
    p.Define('datadir', '', 'The folder at which relative file patterns start.')
    p.Define('require_sequential_order', False, 'Turns shuffling off.')
    p.Define('resettable', False, 'Whether `_InputBatch` ends with OutOfRangeError.')
    p.Define('eval_samples_per_summary', None, "Overrides the task's limit on eval.")
    p.Define('decoder_samples_per_summary', None, 'The same, for decoding.')
    return p

  @classmethod
  def ReadFrom(cls, p: config.Params, path: str) -> None:
    """Changes `p` to read all of one file, with the columns that it reads now."""
    old, new = p.file_datasource, file_sources.SimpleDataSource.Params()
    new.file_pattern = patterns.Literal(path)
    if not old and getattr(p, 'file_pattern', None):
      kind = isinstance(p.file_pattern, str) and patterns.SplitType(p.file_pattern)[0]
      p.Set(file_pattern=f'{kind or "tfrecord"}:{new.file_pattern}', num_samples=0)
      return
    if not old:
      raise errors.ConfigError(
        f'A {cls.__name__} reads no files, so it takes no --input.'
      )
    if isinstance(pattern := getattr(old, 'file_pattern', None), str):
      is_alike = patterns.Ending(pattern) == patterns.Ending(path)
      kind = old.file_type or patterns.SplitType(pattern)[0]
      new.Set(encoding=old.encoding, columns=old.columns, has_header=old.has_header)
      new.file_type = kind if is_alike else ''
    p.Set(file_datasource=new, num_samples=0)

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    limits.CheckFields(params, limits.INPUT_FIELDS)
    self._built_for_eval = super().do_eval
    usual = self.Params()
    if tuned := [
      k for k in self._UNNEEDED if repr(params.Get(k)) != repr(usual.Get(k))
    ]:
      errors.NoticeOnce(f'Not needed by an input, and so ignored: {", ".join(tuned)}.')
    self._feeds: list[base_source.Feed] = []
    self.CreateDatasource()
    self.datasource: Any = getattr(self, 'datasource', None)
    if self.datasource:
      self.datasource.SetInputGenerator(self)
      self._feeds = [f.Under(self.params.datadir) for f in self.datasource.Feeds()]

  def CreateDatasource(self) -> None:
    """Makes `self.datasource`. An override may first change `file_datasource`."""
    if (source := self._SourceParams()) is not None:
      is_params = isinstance(source, config.InstantiableParams)
      if not (is_params and issubclass(source.cls, base_source.DataSource)):
        raise errors.ConfigError(
          '`file_datasource` needs the Params of a data source, such as '
          f'SimpleDataSource.Params(), but is {source!r}.'
        )
      self.datasource = source.Instantiate()

  def _SourceParams(self) -> config.InstantiableParams | None:
    return self.params.file_datasource

  @property
  def do_eval(self) -> bool:
    return self._built_for_eval or super().do_eval

  # What the runtime calls.

  def Fit(self) -> None:
    """Checks the training files, and makes the assets that the run lacks."""
    self.Check()

  def Check(self) -> None:
    """Raises DataError now for whatever would fail later. It needs the assets."""
    tally.Each(files.FileSet.Match, (p for feed in self._feeds for p in feed.parts))

  def Prepare(self) -> list[str]:
    """Converts all that training would leave for later, and returns its `Summary`."""
    self.Check()
    return self.Summary()

  def StepsFor(self, epochs: float) -> int:
    """Returns how many training steps make so many passes over the data."""
    if not (size := self._StepsInEpoch()):
      raise errors.ConfigError(
        f'--epochs needs the length of an epoch, which this {type(self).__name__} does '
        'not have: it takes turns among several sources or tasks, or lacks `num_samples` '
        'or `batch_size`. Give --max_steps instead.'
      )
    return math.ceil(round(epochs * size, 6))

  def _StepsInEpoch(self) -> float:
    rows = getattr(self.params, 'batch_size', 0)
    return self.params.num_samples / rows if rows and len(self._feeds) < 2 else 0

  def Summary(self) -> list[str]:
    """Returns lines on how the data was read, if that is known. Call `Check` first."""
    return []

  def Fingerprint(self) -> dict[str, str]:
    """Returns a digest of each file, by its name relative to `datadir`."""
    parts = (part for feed in self._feeds for part in feed.parts)
    return {name: digest for p in parts for name, digest in p.Fingerprint().items()}

  @property
  def inexact_reason(self) -> str | None:
    """Why a resumed run may see other batches than an unbroken one, or None."""
    if not self._feeds:
      return None
    return (
      f'{type(self).__name__} reads through its own pipeline. A resume reads that '
      'again up to the step, which is exact only if the pipeline is deterministic.'
    )

  def TrainBatches(self, step: int = 0, state: Any = None) -> Iterator[Delivery]:
    """Yields batches without end, from that of `step`.

    Args:
      step: The step of the first batch.
      state: That of the delivery before. If None, it is worked out from `step`.
    """
    if self.datasource:
      self.datasource.Seek(step)
    for now in itertools.count(step):
      try:
        batch = self._Call(self.GetPreprocessedInputBatch, now)
      except (tf.errors.OutOfRangeError, StopIteration):
        self.Reset()
        try:
          batch = self._Call(self.GetPreprocessedInputBatch, now)
        except (tf.errors.OutOfRangeError, StopIteration) as e:
          raise errors.DataError(
            f'{type(self).__name__} has no batch for step {now}, even after Reset.'
          ) from e
      regex = (
        base_source.FeedAt(self._feeds, now).variable_filter if self._feeds else ''
      )
      epoch = (now + 1) / size if (size := self._StepsInEpoch()) else None
      yield Delivery(batch, variable_filter=regex, epoch=epoch)

  def TrainRows(
    self, step: int, state: Any, choose: Callable[[int], np.ndarray | None]
  ) -> Iterator[Delivery]:
    """Like `TrainBatches`, but it may make only the rows `choose(total)` of a batch."""
    return self.TrainBatches(step, state)

  def EvalBatches(self) -> Iterator[core.NestedMap]:
    """Yields every example once."""
    with core.SetEval(True):
      self.Reset()
    if len(self._feeds) > 1:
      passes = [self._OnePass(functools.partial(self._Pull, f), f) for f in self._feeds]
    else:
      passes = [self._OnePass(self.GetPreprocessedInputBatch, *self._feeds)]
    left = self.params.num_samples
    for batch in itertools.chain(*passes):
      if self.params.num_samples and left <= NumRows(batch):
        yield SliceRows(batch, 0, left)
        return
      left -= NumRows(batch)
      yield batch

  def EvalDeliveries(self) -> Iterator[Delivery]:
    """Yields the batches of `EvalBatches`, with their examples' places if known."""
    return (Delivery(batch) for batch in self.EvalBatches())

  def _EvalPasses(self) -> Iterator[tuple[config.Params, Iterator[Delivery]]]:
    """Yields `EvalDeliveries` in parts, each with the config that may limit its size."""
    yield self.params, self.EvalDeliveries()

  def _RecordInputs(self) -> list[Any]:
    """Returns the `RecordInput`s that make its batches."""
    return []

  def SyntheticBatch(self, seed: int = 0) -> core.NestedMap:
    """Returns a batch of the real shapes and dtypes. Here, it is the first real one."""
    return next(self.EvalBatches()) if self.do_eval else next(self.TrainBatches()).batch

  def _Call(
    self, fn: Callable[[], Any], step: int, is_eval: bool | None = None
  ) -> core.NestedMap:
    with core.CallContext(step=step, seed=self.params.random_seed, is_eval=is_eval):
      return ToArrays(fn())

  def _Pull(self, feed: base_source.Feed) -> core.NestedMap:
    return self._PreprocessInputBatch(self.datasource.Pull(feed))

  def _OnePass(
    self, fn: Callable[[], Any], feed: base_source.Feed | None = None
  ) -> Iterator[core.NestedMap]:
    """Yields `fn()` until it runs out, or for a while if nothing says that it will."""
    p = self.params
    seen = 0
    for step in itertools.count():
      try:
        batch = self._Call(fn, step, is_eval=True)
      except (tf.errors.OutOfRangeError, StopIteration):
        return
      ends = p.num_samples or p.resettable or (feed and self.datasource.MayEnd(feed))
      if seen >= _ENDLESS_EVAL_SAMPLES and not ends:
        _log.warning(
          '%s has no known end, so evaluation stops after %d examples. Set its '
          '`num_samples`, or `resettable` if it raises OutOfRangeError.',
          type(self).__name__,
          seen,
        )
        return
      seen += NumRows(batch)
      yield batch

  # Lingvo's interface.

  def _InputBatch(self) -> core.NestedMap:
    if self.datasource is None:
      raise errors.ConfigError(
        f'{type(self).__name__} has no input: set `file_datasource`, or define '
        '_InputBatch.'
      )
    return self.datasource.GetNext()

  def _PreprocessInputBatch(self, batch: core.NestedMap) -> core.NestedMap:
    return batch

  def _DataSourceFromFilePattern(
    self, file_pattern: str, input_source_weights: list[float] | None = None
  ) -> Any:
    """Returns a `tf.data.Dataset` of batches or, at every step, one batch."""
    raise errors.ConfigError(
      f'{type(self).__name__} has files to read, but does not define '
      '_DataSourceFromFilePattern.'
    )

  def _InputShape(self, key: str) -> Any:
    """The shape of one example's `key`, with None for time. None: as in the dataset."""
    return () if key in ('bucket_keys', 'source_id') else None

  def _InputPaddingValue(self, key: str, tensorspec: tf.TensorSpec) -> tf.Tensor:
    fill = tf.ones if key.endswith('paddings') else tf.zeros
    return fill([], tensorspec.dtype)

  def GetPreprocessedInputBatch(self) -> core.NestedMap:
    return self._PreprocessInputBatch(self._InputBatch())

  def GlobalBatchSize(self) -> int:
    return self.params.batch_size

  def InfeedBatchSize(self) -> int:
    """The same as `GlobalBatchSize`: each worker makes the batch and slices it."""
    return self.GlobalBatchSize()

  def SplitInputBatch(self, num_splits: int) -> list[core.NestedMap]:
    batch = self.GetPreprocessedInputBatch()
    return [SliceBatch(batch, i, num_splits) for i in range(num_splits)]

  def Initialize(self, sess: Any = None) -> None:
    if self.datasource:
      self.datasource.Initialize(sess)

  def Reset(self, sess: Any = None) -> None:
    """Starts `GetPreprocessedInputBatch` from the beginning."""
    if self.datasource:
      self.datasource.Reset(sess)
