"""Runs a Keras layer on given values, and diverts the calls of the layers inside it."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.core import context
from lingo.layers import keras_tree

_ROUTES: contextvars.ContextVar[Mapping[int, Callable[..., Any]]] = (
  contextvars.ContextVar('routes')
)
_LOCK = threading.RLock()


@functools.cache
def _Divertible(cls: Any) -> type:
  def Call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if route := _ROUTES.get({}).get(id(self)):
      return route(*args, **kwargs)
    return cls.__call__(self, *args, **kwargs)

  members = {'__call__': Call, '__module__': cls.__module__, 'lingo_divertible': True}
  return type(cls)(cls.__name__, (cls,), members)


@contextlib.contextmanager
def Diverting(routes: Iterable[tuple[Any, Callable[..., Any]]]) -> Iterator[None]:
  """Within the block, calling each of these layers calls its function instead.

  Keras has no hook for that, and Python looks `__call__` up on the class.
  """
  with _LOCK, contextlib.ExitStack() as undo:
    by_id: dict[int, Callable[..., Any]] = {}
    for layer, route in routes:
      by_id.setdefault(id(layer), route)
      cls: Any = type(layer)
      if not hasattr(cls, 'lingo_divertible'):
        object.__setattr__(layer, '__class__', _Divertible(cls))
        undo.callback(object.__setattr__, layer, '__class__', cls)
    undo.callback(_ROUTES.reset, _ROUTES.set(by_id))
    yield


@functools.cache
def _ScopeClass() -> Any:
  class Scope(keras_tree.ImportKeras().StatelessScope):  # type: ignore[misc]
    def get_current_value(self, variable: Any) -> Any:
      if variable.name == 'seed_generator_state':
        seed, rows = core.StatelessSeed(), context.Current().rows
        if rows is not None:  # Parts of a batch must not repeat one mask.
          seed += tf.cast(rows.first, seed.dtype)
        return tf.cast(seed, variable.dtype)
      if (value := super().get_current_value(variable)) is None:
        raise errors.ConfigError(
          f'The Keras variable {variable.path} is read, but is not in theta: its layer '
          'is replaced, or was not built, or is no attribute of the layer that reads it.'
        )
      return value

  return Scope


def Scope(values: Iterable[tuple[Any, tf.Tensor]]) -> Any:
  """A `StatelessScope` in which seeds come from lingo's keys, and no variable is read."""
  scope = _ScopeClass()(collect_losses=True)
  scope.state_mapping.update((id(variable), value) for variable, value in values)
  return scope


def Masks(structure: Any) -> list[Any]:
  """Keras hangs masks on tensors; a pure call must pass them as tensors of their own."""
  return [getattr(x, '_keras_mask', None) for x in tf.nest.flatten(structure)]


def WithMasks(structure: Any, masks: Iterable[Any]) -> Any:
  for x, mask in zip(tf.nest.flatten(structure), masks, strict=True):
    if mask is not None:
      x._keras_mask = mask
  return structure
