"""Assigns a device index and a pipeline stage to layers, methods and blocks of code.

An assignment only labels ops. The training step is what runs them on those devices.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from lingo import errors
from lingo.core import context, tf_internals
from lingo.core.context import Placement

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
