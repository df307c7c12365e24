"""Inputs that rely on being built once, as a graph, and run at each step."""

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, data, errors
from lingo.compat import _adapting
from lingo.config import names
from lingo.core import base_layer
from lingo.data import base_input, base_source, in_graph

# Collections that mark a graph: it runs out of batches; it cannot be replaced by eager calls.
ENDS, NEEDS_GRAPH = 'lingo_ends', 'lingo_needs_graph'
_ITERATOR = re.compile(r'(OneShot|Anonymous)?Iterator(V\d)?')
_NEXT = re.compile(r'IteratorGetNext.*')
_CHANGING = re.compile(
  r'Random.*|TruncatedNormal|Multinomial|(Eager)?PyFunc|ReadVariableOp|If|While'
)


class Graph:
  """An input, built in a graph of its own.

  Attributes:
    is_needed: Whether eager calls would repeat a batch: the input's own code has made an
      iterator, or the batch is made of one that `__init__` has read.
    is_ambiguous: Whether the batch is made of a draw or a variable's value from `__init__`,
      or of a variable from `_InputBatch`. A graph and eager calls differ in those too.
    is_marked: Whether it has called what works in a graph alone.
    error: Why it cannot be built, if it cannot.
  """

  def __init__(self, make: Callable[[], Any], seed: int | None) -> None:
    self._graph = tf.Graph()
    self.error: Exception | None = None
    self._graph.seed = seed or 0
    ours: set[tf.Operation] = set()
    early: set[tf.Operation] = set()
    with self._graph.as_default():
      self._step = core.GetOrCreateGlobalStepVar()
      try:
        with core.CallContext(step=self._step, seed=seed):
          ours = set(self._graph.get_operations())
          self.input = make()
          early = set(self._graph.get_operations())
          with core.SetEval(self.input.do_eval):
            batch = self.input.GetPreprocessedInputBatch()
        self._batch = tf.nest.map_structure(_AsTensor, batch)
        self._start = [
          tf.compat.v1.global_variables_initializer(),
          tf.compat.v1.local_variables_initializer(),
        ]
        self._tables = tf.compat.v1.tables_initializer()
      except Exception as e:  # Code that is written to be eager can fail in any way.
        self.error = e
    self.is_marked = bool(self._graph.get_collection(NEEDS_GRAPH))
    used = set() if self.error else _Ancestors(self._batch) - ours
    self.is_needed = (
      self.is_marked
      or any(_NEXT.fullmatch(op.type) for op in used & early)
      or any(
        _ITERATOR.fullmatch(op.type) and in_graph.SCOPE not in op.name
        for op in self._graph.get_operations()
      )
    )
    self.is_ambiguous = any(
      _CHANGING.fullmatch(op.type) if op in early else op.type == 'VarHandleOp'
      for op in used
    )

  @property
  def may_end(self) -> bool:
    ending = (self.input.datasource.MayEnd(feed) for feed in self.input._feeds)
    return bool(self._graph.get_collection(ENDS)) or any(ending)

  def Start(self) -> Callable[[], Any]:
    """Opens a session, and returns a function that gives its next batch."""
    on_cpu = tf.compat.v1.ConfigProto(device_count={'GPU': 0})
    session = tf.compat.v1.Session(graph=self._graph, config=on_cpu)
    session.run(self._start)
    session.run(self._tables)
    in_graph.Restart(self._graph)
    with self._graph.as_default(), session.as_default():
      self.input.Initialize(session)
    return functools.partial(self._Next, session)

  def _Next(self, session: Any) -> Any:
    step = self._step.initializer
    session.run(step, {step.inputs[1]: int(core.GetGlobalStep())})
    try:
      return tf.nest.map_structure(_Marked, session.run(self._batch), self._batch)
    except (tf.errors.InvalidArgumentError, tf.errors.UnknownError) as e:
      ours = re.findall(r'^lingo\.errors\.\w+: (.*)', e.message, re.MULTILINE)
      cause = (
        ours[-1] if ours else e.message.partition('Original stack trace')[0].strip()
      )
      raise errors.DataError(f'{type(self.input).__name__}: {cause}') from e


def _Marked(x: Any, source: Any) -> Any:
  """Code that was written for this graph needs no size that the graph does not know."""
  sizes = source.shape if source.shape.rank is not None else [None] * np.ndim(x)
  return base_input.Varying.Of(x, (i for i, n in enumerate(sizes) if n is None))


def _Ancestors(tree: Any) -> set[tf.Operation]:
  found, left = set(), [x.op for x in tf.nest.flatten(tree, expand_composites=True)]
  while left:
    if (op := left.pop()) not in found:
      found.add(op)
      left += [*(x.op for x in op.inputs), *op.control_inputs]
  return found


def IsPorted(cls: type) -> bool:
  own = [base for base in cls.__mro__ if not names.IsBuiltIn(base.__module__)]
  members = (x for base in own for x in vars(base).values())
  return any(map(_adapting.IsPorted, filter(inspect.isfunction, members)))


def _IsPlainlyEager(cls: Any) -> bool:
  """A trial would take an item from the Python iterator that such an input reads."""
  code = inspect.unwrap(cls._InputBatch).__code__
  return 'next' in code.co_names and not IsPorted(cls)


def _AsTensor(x: Any) -> Any:
  return x if tf.is_tensor(x) else tf.convert_to_tensor([] if x is None else x)


class Runner(data.BaseInputGenerator):
  """Gives the runtime the batches of a `Graph`. A resume reads up to the step again."""

  graph: Graph
  _next: Callable[[], Any] | None = None

  @classmethod
  def Of(cls, graph: Graph) -> 'Runner':
    given = graph.input.params
    p = cls.Params().Set(
      num_samples=given.num_samples,
      random_seed=given.random_seed,
      resettable=given.resettable or graph.may_end,
    )
    runner = p.Instantiate()
    runner.graph = graph
    return runner

  def Reset(self, sess: Any = None) -> None:
    self._next = None

  def _InputBatch(self) -> core.NestedMap:
    self._next = self._next or self.graph.Start()
    return self._next()

  def TrainBatches(self, step: int = 0, state: Any = None) -> Iterator[data.Delivery]:
    self.Reset()
    feeds = self.graph.input._feeds
    for now, delivery in itertools.islice(
      enumerate(super().TrainBatches()), step, None
    ):
      regex = base_source.FeedAt(feeds, now).variable_filter if feeds else ''
      yield data.Delivery(delivery.batch, variable_filter=regex)


class Meta(base_layer._LayerMeta):
  """Makes an input in a graph first, and keeps that graph if the input needs one."""

  def __call__(
    cls: Any, params: config.InstantiableParams, *args: Any, **kwargs: Any
  ) -> Any:
    make = functools.partial(super().__call__, params, *args, **kwargs)
    if not tf.executing_eagerly() or _IsPlainlyEager(cls):
      return make()
    graph = Graph(make, params.random_seed)
    if graph.is_ambiguous and IsPorted(cls):
      graph.is_needed = True
    elif graph.is_ambiguous and not graph.is_needed:
      errors.NoticeOnce(
        f'{cls.__name__} runs eagerly: __init__ runs once, with its draws, and _InputBatch '
        "at each step. For Lingvo's graph, use `from lingo.compat import tf`."
      )
    if graph.error and graph.is_marked:
      raise graph.error
    if graph.error and graph.is_needed:
      errors.NoticeOnce(
        f'{cls.__name__} cannot be built as a graph, so it runs eagerly: an iterator that '
        f'_InputBatch makes starts anew at each step. The cause: {graph.error!r}'
      )
    try:
      made = make()
    except Exception:
      if graph.error and graph.is_needed:
        raise graph.error from None
      if graph.error:
        raise
      made, graph.is_needed = graph.input, True
    if graph.is_needed and not graph.error:
      made._built_as_graph = graph
    return made
