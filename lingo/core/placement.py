"""Says where ops run: on which device and pipeline stage, or how split over a mesh.

All of this only labels ops. The training step is what runs them on those devices.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo import errors
from lingo.core import context, tf_internals
from lingo.core.context import Placement

DATA, FSDP, MODEL, EXPERT = MESH_AXES = ('data', 'fsdp', 'model', 'expert')
_OPEN = '?'
_MODEL_SPLITS = ('experts', 'heads', 'hidden', 'vocab')
_ATTRIBUTE = '_lingo_placement'
_NOWHERE = Placement()


def _Checked(index: int | None, stage: int | None) -> Placement:
  if index is None and stage is None:
    raise errors.ConfigError('A placement needs an index, a stage, or both.')
  for name, value in ('index', index), ('stage', stage):
    if value is not None and not (type(value) is int and value >= 0):
      raise errors.ConfigError(
        f"A placement's {name} must be a whole number from 0 up; got {value!r}."
      )
  return Placement(index, stage)


def PlaceLayer(
  layer: Any, *, index: int | None = None, stage: int | None = None, method: str = ''
) -> None:
  """Assigns a layer, which may be a whole model, or only one `method` of it."""
  if method and method not in (known := _Methods(layer)):
    raise errors.ConfigError(
      f'{layer} has no method {method!r} that takes theta.'
      + errors.Suggest(method, known)
    )
  before = layer.placements.get(method, _NOWHERE)
  layer.placements[method] = _Checked(index, stage).Within(before)


class Placed(contextlib.ExitStack):
  """Assigns the ops of a `with` block or, as a decorator, those of a method."""

  def __init__(self, *, index: int | None = None, stage: int | None = None) -> None:
    super().__init__()
    self._placement = _Checked(index, stage)

  def __enter__(self) -> 'Placed':
    self.enter_context(Entering(self._placement))
    return self

  def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def Call(*args: Any, **kwargs: Any) -> Any:
      with Entering(self._placement):
        return function(*args, **kwargs)

    if list(inspect.signature(function).parameters)[1:2] != ['theta']:
      return Call
    # `OfCall` applies it, outside any rewrite of the call, and the config can change it.
    function.placement = self._placement  # type: ignore[attr-defined]
    return function


def PlacementOf(thing: Any, method: str = '') -> Placement:
  """Returns the `index` and `stage` of a layer, or of a traced op or tensor.

  A layer's are its own or its `method`'s, then those of the layers around it.
  """
  if tf.is_tensor(thing) or isinstance(thing, tf.Operation):
    try:
      found = getattr(thing, 'op', thing).get_attr(_ATTRIBUTE)
    except ValueError:
      return _NOWHERE
    return Placement(*(None if n < 0 else n for n in found))
  return OfCall(thing, getattr(type(thing), method, None), None)


def Assignments(root: Any) -> Iterator[tuple[Any, str, Placement]]:
  """Yields each layer and method (or '') that has an assignment of its own."""
  for layer in root.Layers():
    marked = [k for k, m in _Methods(layer).items() if hasattr(m, 'placement')]
    for method in dict.fromkeys([*layer.placements, *marked]):
      yield layer, method, PlacementOf(layer, method)


def _Methods(layer: Any) -> dict[str, Any]:
  members = {name: getattr(type(layer), name, None) for name in dir(type(layer))}
  return {k: m for k, m in members.items() if getattr(m, 'intercepted', False)}


def OfCall(layer: Any, method: Any, caller: Any) -> Placement:
  """What a call assigns, leaving out the layers that its `caller` is already inside."""
  found = getattr(method, 'placement', _NOWHERE)
  found = layer.placements.get(getattr(method, '__name__', None), _NOWHERE).Within(
    found
  )
  entered = set()
  while caller is not None:
    entered.add(caller)
    caller = caller.parent
  while layer is not None and layer not in entered:
    found = found.Within(layer.placements.get('', _NOWHERE))
    layer = layer.parent
  return found


@contextlib.contextmanager
def Entering(placement: Placement) -> Iterator[None]:
  """Labels the ops of a block with `placement`, within that of the running call."""
  current = context.Current()
  inner = placement.Within(current.placement)
  if inner == current.placement:
    yield
    return
  graph = tf.compat.v1.get_default_graph()
  if current.cut_graph is not None and (
    current.in_pure_call or current.cut_graph is not graph
  ):
    raise errors.ConfigError(
      f'{current.layer} changes the device or stage inside a call that runs as one piece: '
      'one under Recompute, RecomputeCheckpoints, Outline or Expand, or a loop or branch. '
      'Place that whole call, or apply the rewrite to layers within one stage.'
    )
  label = tf.compat.v1.AttrValue()
  label.list.i.extend(-1 if n is None else n for n in (inner.index, inner.stage))
  with context.Changed(placement=inner), tf_internals.Labelling(_ATTRIBUTE, label):
    yield


def BatchAxes(mesh: Mapping[str, int]) -> tuple[str, ...]:
  """The axes of a mesh that together split the rows of a batch."""
  return tuple(axis for axis, size in mesh.items() if axis != MODEL and size > 1)


def MeshAxes(
  mesh: Mapping[str, int], names: Sequence[str | None], shape: Sequence[int]
) -> list[str | None]:
  """For each axis of a tensor, returns the axis of the mesh that its name calls for."""
  found: list[str | None] = [None] * len(shape)
  for i, (name, size) in enumerate(zip(names, shape, strict=False)):
    by = EXPERT if name == 'experts' and mesh.get(EXPERT, 1) > 1 else MODEL
    # The one head of multi-query attention is shared.
    if name in _MODEL_SPLITS and size > 1 and mesh.get(by, 1) > 1 and by not in found:
      found[i] = by
  return found


def NameAxes(x: tf.Tensor, axes: Sequence[str | None]) -> tf.Tensor:
  """Returns `x`, which a mesh then splits as these names of its first axes say.

  The names are those of weights' axes, 'batch', and 'stack' for independent items that
  all devices share out. Other axes are left to XLA.
  """
  mesh = context.Current().mesh
  if not (mesh and x.shape.is_fully_defined()):
    return x
  named = MeshAxes(mesh.shape, axes, x.shape)
  splits: list[Any] = [by or _OPEN for by in named]
  if 'batch' in axes:
    splits[axes.index('batch')] = [
      by for by in BatchAxes(mesh.shape) if by not in named
    ]
  if 'stack' in axes:
    splits[axes.index('stack')] = [by for by, size in mesh.shape.items() if size > 1]
  return Constrained(x, splits, splits)


def Constrained(
  x: tf.Tensor, forward: Sequence[Any], backward: Sequence[Any], after: Any = None
) -> tf.Tensor:
  """Returns `x`, split as `forward` says, and with a gradient split as `backward` does.

  Each gives, for each axis of `x`, those of the mesh. It waits for the tensor `after`.
  """

  def Marked(x: Any, splits: Sequence[Any]) -> tf.Tensor:
    text = ','.join(by if isinstance(by, str) else '+'.join(by or ()) for by in splits)
    return tf_internals.CustomCall('lingo.split', tf.convert_to_tensor(x), f'[{text}]')

  def Gradient(grad: Any) -> tf.Tensor:
    # For a lookup, each device adds up its own rows, or all would be sent every row.
    is_sparse = isinstance(grad, tf.IndexedSlices)
    return Marked(Marked(grad, forward) if is_sparse else grad, backward)

  @tf.custom_gradient
  def Forward(x: tf.Tensor) -> Any:
    if after is not None:
      x, _ = tf_internals.OptimizationBarrier(
        Marked(x, backward), tf.stop_gradient(after)
      )
      x = Marked(x, backward)
    return Marked(x, forward), Gradient

  if hasattr(tf.compat.v1.get_default_graph(), 'lingo_expanding'):
    return x  # A graph that Expand cuts can hold no custom gradient.
  return Forward(x) if x.dtype.is_floating else Marked(x, forward)
