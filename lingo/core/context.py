"""The call context: the one ambient object behind every call of a layer."""

import collections
import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from lingo.core import keys
from lingo.core.policy import Policy
from lingo.core.side_outputs import SideKey, SideOutputs


class Rows(NamedTuple):
  """The part of the global batch that this call sees."""

  first: Any
  size: Any


class Mesh(NamedTuple):
  """The size of each axis of a mesh, and the kind of its devices: 'cpu', 'gpu' or 'tpu'."""

  shape: dict[str, int]
  platform: str


@dataclasses.dataclass(frozen=True)
class Placement:
  """A device and a pipeline stage. None inherits from the enclosing call."""

  index: int | None = None
  stage: int | None = None

  def Within(self, outer: 'Placement') -> 'Placement':
    return Placement(
      outer.index if self.index is None else self.index,
      outer.stage if self.stage is None else self.stage,
    )


@dataclasses.dataclass(frozen=True)
class Context:
  """What a call of a layer knows besides its arguments.

  Attributes:
    is_eval: Whether layers run in evaluation mode.
    step: The global step. None stands for the global step variable.
    key: The random key of the running call. None until a context is opened.
    side: Collects side outputs.
    layer: The layer whose method is running.
    theta: What that method was given.
    graph: The graph in which it began.
    caller: The context from which it was called.
    counts: How often this call has entered each layer, and drawn random numbers.
    rows: Set when the batch is a slice of the global batch.
    block: Set when the axis before the last is a slice: its start, and the whole's size.
    all_sum: Sums a tensor over replicas, when there are several.
    policy: The precision policy.
    placement: Where the running call's ops belong.
    mesh: Set while a call is traced for a mesh.
    cut_graph: The graph being traced, if a pipeline is going to cut it by placement.
    in_pure_call: Whether this is inside a `PureCall`, through which no cut can go.
    sequence_runner: Runs `CallInSequence` for a layer that has no runner of its own.
    summaries: If they are wanted, the graph that can give them, and a list to collect them.
  """

  is_eval: bool = False
  step: Any = None
  key: keys.Key | None = None
  side: SideOutputs | None = None
  layer: Any = None
  theta: Any = None
  graph: Any = None
  caller: 'Context | None' = None
  counts: collections.Counter[Any] = dataclasses.field(
    default_factory=collections.Counter
  )
  rows: Rows | None = None
  block: Rows | None = None
  all_sum: Callable[[tf.Tensor], tf.Tensor] | None = None
  policy: Policy = dataclasses.field(default_factory=Policy)
  placement: Placement = dataclasses.field(default_factory=Placement)
  mesh: Mesh | None = None
  cut_graph: Any = None
  in_pure_call: bool = False
  sequence_runner: Callable[..., Any] | None = None
  summaries: tuple[tf.Graph, list[Any]] | None = None

  def Opened(self, seed: int | None) -> 'Context':
    """Returns this context with a new key and no side outputs yet."""
    step = GetOrCreateGlobalStepVar() if self.step is None else self.step
    return dataclasses.replace(
      self,
      key=keys.Key.Of(seed or 0, step),
      side=SideOutputs(),
      layer=None,
      theta=None,
      caller=None,
      counts=collections.Counter(),
    )

  def Entered(self, layer: Any, theta: Any) -> 'Context':
    """Returns the context of a call to `layer` from this one, and counts the call."""
    assert self.key is not None
    here = self.layer.path if self.layer else ''
    key = self.key
    for segment in filter(None, layer.path.removeprefix(f'{here}.').split('.')):
      key = key.Fold(segment)
    if self.counts[layer.path]:
      key = key.Fold(f'call {self.counts[layer.path]}')
    self.counts[layer.path] += 1
    return dataclasses.replace(
      self,
      key=key,
      layer=layer,
      theta=theta,
      graph=tf.compat.v1.get_default_graph(),
      caller=self,
      counts=collections.Counter(),
    )


_CURRENT: contextvars.ContextVar[Context | None] = contextvars.ContextVar(
  'context', default=None
)


def Current() -> Context:
  return _CURRENT.get() or Context()


@contextlib.contextmanager
def Using(context: Context) -> Iterator[Context]:
  token = _CURRENT.set(context)
  try:
    yield context
  finally:
    _CURRENT.reset(token)


def Changed(**changes: Any) -> contextlib.AbstractContextManager[Context]:
  return Using(dataclasses.replace(Current(), **changes))


def SetEval(mode: bool) -> contextlib.AbstractContextManager[Context]:
  """Turns evaluation mode on or off for a `with` block."""
  return Changed(is_eval=mode)


@contextlib.contextmanager
def CallContext(
  *, is_eval: bool | None = None, step: Any = None, seed: int | None = None
) -> Iterator[SideOutputs]:
  """Runs layers at a given step and seed, and yields their side outputs.

  Layers also work outside any context: each call then has the same random key, and its
  side outputs are dropped.
  """
  outer = Current()
  inner = dataclasses.replace(
    outer,
    is_eval=outer.is_eval if is_eval is None else is_eval,
    step=outer.step if step is None else step,
  ).Opened(seed)
  assert inner.side is not None
  with Using(inner):
    yield inner.side


def GetOrCreateGlobalStepVar() -> tf.Variable:
  """The step that counts outside any context. A `Session` and a `tf.Graph` have their own."""
  if tf.compat.v1.executing_eagerly_outside_functions():
    return _EagerStep()
  with tf.init_scope():
    return tf.compat.v1.train.get_or_create_global_step()


@functools.cache
def _EagerStep() -> tf.Variable:
  with tf.init_scope():
    return tf.Variable(0, dtype=tf.int64, trainable=False, name='global_step')


def GetGlobalStep() -> tf.Tensor:
  """The step that is being computed, as an int64 scalar."""
  step = Current().step
  step = GetOrCreateGlobalStepVar() if step is None else step
  return tf.cast(tf.convert_to_tensor(step), tf.int64)


def AddAuxLoss(name: str, total: Any, weight: Any) -> None:
  """Adds `total / weight` to the training loss, and reports it as the metric `name`."""
  Emit('loss', name, (total, weight))


def AddMetric(name: str, value: Any, weight: Any = 1.0) -> None:
  """Reports a scalar, averaged over the layers and calls that give the same `name`."""
  weight = tf.cast(weight, tf.float32)
  Emit('metric', name, (tf.stop_gradient(tf.cast(value, tf.float32)) * weight, weight))


def Emit(kind: Any, name: str, value: tuple[Any, ...], path: str | None = None) -> None:
  context = Current()
  if context.side is not None:
    if path is None:
      path = context.layer.path if context.layer else ''
    context.side.Add(SideKey(kind, path, name), value, context.is_eval)


def SumOverReplicas(x: tf.Tensor) -> tf.Tensor:
  """Makes a sum over the batch global. With one replica it returns `x`."""
  all_sum = Current().all_sum
  return all_sum(x) if all_sum else x
