"""What every data source does: it says which feed gives the batch of a step."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors
from lingo.core import context
from lingo.data import files, in_graph

Turns = Callable[[int], int]  # From a step to the number of batches given before it.


@dataclasses.dataclass(frozen=True)
class Feed:
  """A leaf of a source tree. It gives whole batches, and has a cursor of its own.

  Attributes:
    source: The source that it belongs to.
    turns: How many batches it has given before a step.
    parts: Its files, or nothing if `source` makes batches itself.
    weights: The parts' shares of the examples. None reads them one after another.
    path: Its place in the tree, such as 'sub[1].sub[0]'.
    variable_filter: A regex for the variables that its batches update.
    filters: Lingvo's `bprop_variable_filters`, if the tree has them.
    selected: Its index in `filters`, under a cross-batch mix.
  """

  source: 'DataSource'
  turns: Turns
  parts: tuple[files.FileSet, ...] = ()
  weights: tuple[float, ...] | None = None
  path: str = ''
  variable_filter: str = ''
  filters: tuple[str, ...] | None = None
  selected: int | None = None

  def __str__(self) -> str:
    what = ' + '.join(map(str, self.parts)) or type(self.source).__name__
    return self.source.params.name or what

  def Under(self, datadir: str | None) -> 'Feed':
    """Returns this feed with its relative patterns starting at `datadir`."""
    root = str(datadir or '')
    parts = tuple(dataclasses.replace(p, root=p.root or root) for p in self.parts)
    return dataclasses.replace(self, parts=parts)


def FeedAt(feeds: Sequence[Feed], step: int) -> Feed:
  return next(feed for feed in feeds if feed.turns(step + 1) > feed.turns(step))


def CheckWeights(owner: object, weights: Any, count: int) -> tuple[float, ...]:
  if not (
    isinstance(weights, list | tuple)
    and len(weights) == count
    and all(isinstance(w, int | float) and 0 <= w < math.inf for w in weights)
    and sum(weights) > 0
  ):
    raise errors.ConfigError(
      f'{type(owner).__name__}: `weights` must be {count} numbers, one for each source, '
      f'none negative and not all zero, but is {weights!r}.'
    )
  return tuple(map(float, weights))


class DataSource(config.Configurable):
  """A node of a source tree. A subclass that makes batches itself writes `GetNext`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('name', '', 'What reports call it. Default: its file patterns.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.sub: list[DataSource] = []
    self._input_generator: Any = None
    self._iterators: dict[str, Iterator[Any]] = {}
    self._in_graph: dict[str, in_graph.Iterator] = {}
    self._chosen: tf.Tensor | None = None
    self._may_end: dict[str, bool] = {}
    self._first_step: int | None = None

  def _CreateSub(self, field: str, params: Any) -> None:
    """Instantiates the source, or sources, in a field."""
    for p in params if isinstance(params, list | tuple) and params else [params]:
      if not (
        isinstance(p, config.InstantiableParams) and issubclass(p.cls, DataSource)
      ):
        raise errors.ConfigError(
          f'{type(self).__name__}: `{field}` needs the Params of data sources, such as '
          f'SimpleDataSource.Params(), but has {p!r}.'
        )
      self.sub.append(p.Instantiate())

  def _Below(self) -> list['DataSource']:
    return self.sub

  def Feeds(self, turns: Turns = int) -> list[Feed]:
    """Returns the leaves below, given how many batches this source has given.

    The root gives one at every step, hence the default.
    """
    return [Feed(self, turns)]

  def SetInputGenerator(self, input_generator: Any) -> None:
    self._input_generator = input_generator
    for source in self._Below():
      source.SetInputGenerator(input_generator)

  def Initialize(self, sess: Any = None) -> None:
    """Readies a source for a new `tf.Session`. Iterators start when first read."""
    for iterator in self._in_graph.values():
      iterator.Restart()
    for source in self._Below():
      source.Initialize(sess)

  def Reset(self, sess: Any = None) -> None:
    self._iterators.clear()
    self._first_step = None
    for iterator in self._in_graph.values():
      iterator.Restart()
    for source in self._Below():
      source.Reset(sess)

  def Seek(self, step: int) -> None:
    """Makes every `tf.data` pipeline below endless, and starts it at `step`."""
    self.Reset()
    self._first_step = step

  def Choose(self, step: int) -> int:
    """Returns an index of `Feeds()`, for one more run of a graph at a global step."""
    return self.sub[0].Choose(step) if len(self.Feeds()) > 1 else 0

  def BuildDataSource(self, fn: Callable[..., Any]) -> core.NestedMap:
    """Returns `data = fn(file_pattern)` for the global step, and `GetMeta`'s keys."""

    def Build(feed: Feed) -> core.NestedMap:
      built = core.NestedMap(data=_Call(fn, feed) if feed.parts else self.Pull(feed))
      if feed.selected is not None:
        built.source_selected = _SourceSelected(feed, built.data)
      return built

    return core.NestedMap({**self.GetMeta(), **self._OfCurrent(Build)})

  def GetNext(self) -> Any:
    """Returns the batch of the global step, made by the input generator."""
    return self._OfCurrent(self.Pull)

  def GetMeta(self) -> core.NestedMap:
    meta = core.NestedMap()
    feeds = self.Feeds()
    feed = feeds[0] if in_graph.IsBuilding() else self._Current(feeds)
    if feed.filters is not None:
      meta.bprop_variable_filters = list(feed.filters)
    if feed.selected is not None:
      size = len(feed.filters or ())
      meta.selected_bprop = self._OfCurrent(lambda f: tf.one_hot(f.selected, size))
      meta.source_selected = meta.selected_bprop[None]
    return meta

  def Pull(self, feed: Feed) -> Any:
    """Returns the next batch of one feed, or raises OutOfRangeError."""
    iterators: dict[str, Any] = (
      self._in_graph if in_graph.IsBuilding() else self._iterators
    )
    if feed.path not in iterators:
      batch = feed.source.Produce(feed)
      if isinstance(batch, tf.data.Dataset):
        if self._first_step is not None:
          batch = batch.repeat().skip(feed.turns(self._first_step))
        iterators[feed.path] = (in_graph.Iterator if in_graph.IsBuilding() else iter)(
          batch
        )
        size = tf.get_static_value(batch.cardinality())
        self._may_end[feed.path] = size != tf.data.INFINITE_CARDINALITY
    if feed.path in iterators:
      batch = iterators[feed.path].get_next()
    if isinstance(batch, dict):
      batch = core.NestedMap.FromNestedDict(batch)
      if feed.selected is not None:
        batch.source_selected = _SourceSelected(feed, batch)
    return batch

  def MayEnd(self, feed: Feed) -> bool:
    """Whether `Pull` has found a `tf.data` pipeline that is not plainly endless."""
    return self._may_end.get(feed.path, False)

  def Produce(self, feed: Feed) -> Any:
    """Returns a batch of this source's own feed, or a `tf.data.Dataset` of them all."""
    if not feed.parts:
      if type(self).GetNext is DataSource.GetNext:
        raise NotImplementedError(f'{type(self).__name__} does not define GetNext.')
      return self.GetNext()
    generator = self._Generator()
    datadir = getattr(getattr(generator, 'params', None), 'datadir', None)
    return _Call(generator._DataSourceFromFilePattern, feed.Under(datadir))

  def _Generator(self) -> Any:
    if self._input_generator is None:
      raise errors.ConfigError(f'{type(self).__name__}: call SetInputGenerator first.')
    return self._input_generator

  def _OfCurrent(self, fn: Callable[[Feed], Any]) -> Any:
    """Returns `fn(feed)` for the feed of this step or, in a graph, of each run."""
    feeds = self.Feeds()
    if len(feeds) == 1 or not in_graph.IsBuilding():
      return fn(self._Current(feeds))
    if self._chosen is None:
      in_a_run = context.Current().step is not None

      def Index(step: Any) -> Any:
        at = int(step)
        return np.int32(feeds.index(FeedAt(feeds, at)) if in_a_run else self.Choose(at))

      self._chosen = tf.numpy_function(Index, [core.GetGlobalStep()], tf.int32)
    for feed in feeds:
      fn(feed)  # Iterators are made outside the branches.
    branches = [functools.partial(fn, feed) for feed in feeds]
    return tf.switch_case(tf.reshape(self._chosen, []), branches)

  def _Current(self, feeds: list[Feed]) -> Feed:
    if len(feeds) == 1:
      return feeds[0]
    if not tf.executing_eagerly():
      raise errors.ConfigError(
        f'{type(self).__name__} chooses its files in Python, step by step. Call it '
        'outside tf.function.'
      )
    return FeedAt(feeds, int(core.GetGlobalStep()))


def _Call(fn: Callable[..., Any], feed: Feed) -> Any:
  pattern = ','.join(part.Path(p) for part in feed.parts for p in part.patterns)
  if file_type := feed.parts[0].options.file_type:
    pattern = f'{file_type}:{pattern}'
  if feed.weights is None:
    return fn(pattern)
  return fn(pattern, input_source_weights=list(feed.weights))


def _SourceSelected(feed: Feed, data: Any) -> tf.Tensor:
  leaves = (x for x in tf.nest.flatten(data) if len(getattr(x, 'shape', ())))
  rows = next((tf.shape(x)[0] for x in leaves), 1)
  return tf.one_hot(tf.fill([rows], feed.selected), len(feed.filters or ()))
