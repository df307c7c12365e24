"""Fingerprints of all that passes between a model's layers, and which moved first.

A fingerprint is a tensor's root mean square, and its product with a fixed random probe
over the root of its size. Both have the scale of one element, whatever the size, and an
error of a given share in the elements moves them by about that share of the first.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from lingo import core
from lingo.runtime.state import live_model
from lingo.runtime.step import gradients

_VALUE_TOLERANCE = 1e-4
# Rounding can flip a ReLU or a maximum, which changes a whole term of a gradient.
_GRADIENT_TOLERANCES = 3e-3, 3e-2
# A gradient that is zero in exact arithmetic holds only noise from the larger ones.
_GRADIENT_FLOOR = 1e-6
_CALLS_KEPT = 2  # Of each layer: enough to see a recurrent cell use its state.
_ROOT = '(task)'


class Fingerprint(NamedTuple):
  rms: float
  probe: float
  grad_rms: float
  grad_probe: float


@dataclasses.dataclass(frozen=True)
class Event:
  """The tensors of a `batch` feature, or a layer's `in`, `weight` or `out`."""

  kind: str
  path: str
  prints: tuple[Fingerprint, ...]

  def __str__(self) -> str:
    groups = (
      f'{p.rms:.6g} {p.probe:.6g} {p.grad_rms:.4g} {p.grad_probe:.4g}'
      for p in self.prints
    )
    return ' | '.join([f'{self.kind} {self.path}', *groups])

  @classmethod
  def Parse(cls, line: str) -> Self:
    head, *groups = line.split(' | ')
    kind, path = head.split(' ', 1)
    return cls(kind, path, tuple(Fingerprint(*map(float, g.split())) for g in groups))


def _Measure(x: Any) -> tuple[float, float]:
  flat = (
    np.zeros(0) if x is None else np.ravel(tf.cast(tf.convert_to_tensor(x), 'double'))
  )
  if not flat.size:
    return 0.0, 0.0
  # Unlike NumPy's newer generators, this one's stream is frozen.
  probe = np.random.RandomState(0).uniform(-(3**0.5), 3**0.5, flat.size)
  return math.sqrt(np.mean(flat**2)), float(np.sum(flat * probe)) / math.sqrt(flat.size)


def _Numeric(structure: Any) -> list[tf.Tensor]:
  tensors = (x for x in tf.nest.flatten(structure) if isinstance(x, tf.Tensor))
  numeric = (x for x in tensors if x.dtype.is_numeric or x.dtype.is_bool)
  return list({id(x): x for x in numeric}.values())


class _Recorder:
  """A call wrapper that lists `(kind, path, tensors)` as a model runs."""

  def __init__(self, values: dict[str, tf.Tensor]) -> None:
    self.events: list[tuple[str, str, list[tf.Tensor]]] = []
    self._unseen = dict(values)
    self._calls: collections.Counter[Any] = collections.Counter()

  def __call__(
    self,
    layer: Any,
    proceed: Callable[..., Any],
    _: Any,
    theta: Any,
    /,
    *args: Any,
    **kwargs: Any,
  ) -> Any:
    self._calls[layer] += 1
    if self._calls[layer] > _CALLS_KEPT:
      return proceed(theta, *args, **kwargs)
    path = layer.path or _ROOT
    args, kwargs = _Copied((args, kwargs))
    self.events.append(('in', path, _Numeric((args, kwargs)) if layer.path else []))
    for weight in layer.OwnWeights().values():
      if weight.path in self._unseen:
        self.events.append(('weight', weight.path, [self._unseen.pop(weight.path)]))
    outputs = _Copied(proceed(theta, *args, **kwargs))
    # Rounding can flip an argmax, so integers are left out.
    self.events.append(
      ('out', path, [x for x in _Numeric(outputs) if x.dtype.is_floating])
    )
    return outputs


def _Copied(structure: Any) -> Any:
  """Gives each float tensor a copy, whose gradient is what passes this boundary."""
  copies = {id(x): tf.identity(x) for x in _Numeric(structure) if x.dtype.is_floating}
  return tf.nest.map_structure(lambda x: copies.get(id(x), x), structure)


def Trace(model: live_model.LiveModel, batch: core.NestedMap) -> list[Event]:
  """Runs the first training step forwards and backwards, eagerly."""
  values = model.Snapshot().weights
  recorder = _Recorder(values)
  recorder.events += [('batch', key, _Numeric(x)) for key, x in batch.FlattenItems()]
  layers = list(model.task.Layers())
  for layer in layers:
    layer.call_wrappers.append(functools.partial(recorder, layer))
  with tf.GradientTape() as tape:
    tape.watch([values[path] for path, w in model.weights.items() if w.trainable])
    metrics, _ = gradients.CallTask(model.task, model.Theta(values), 0, batch)
    loss = tf.add_n([metrics[x.loss_name][0] for x in model.LearnersOf(batch)])
  for layer in layers:
    layer.call_wrappers.pop()
  floats = {id(x): x for *_, xs in recorder.events for x in xs if x.dtype.is_floating}
  grads = tape.gradient(loss, floats)

  def Print(x: tf.Tensor) -> Fingerprint:
    return Fingerprint(*_Measure(x), *_Measure(grads.get(id(x))))

  return [
    Event(kind, path, tuple(map(Print, xs))) for kind, path, xs in recorder.events
  ]


class Movement(NamedTuple):
  """`layer` is the path of the layer whose code made the numbers; None for the input."""

  layer: str | None
  evidence: str


def FirstMovement(old: Sequence[Event], new: Sequence[Event]) -> Movement | None:
  """Compares values in the order of the forward pass, then gradients backwards."""
  running: list[str] = []
  blamed = []  # For each event, who made its values, and who made their gradients.
  for i, now in enumerate(new):
    if now.kind == 'out':
      running.pop()
    around = running[-1] if running else None
    layer = '' if now.path == _ROOT else now.path
    makers = {'in': (around, layer), 'out': (layer, around)}
    blamed.append(makers.get(now.kind, (around, around)))
    if now.kind == 'in':
      running.append(layer)
    was = old[i] if i < len(old) else Event('nothing', '', ())
    if (was.kind, was.path, len(was.prints)) != (now.kind, now.path, len(now.prints)):
      return Movement(blamed[-1][0], f'Other tensors pass:\n{_Pair(was, now)}')
    for a, b in zip(was.prints, now.prints, strict=True):
      if not _Close(a[:2], b[:2], [_VALUE_TOLERANCE * a.rms] * 2):
        return Movement(blamed[-1][0], f'{_Subject(now)} moved:\n{_Pair(was, now)}')
  weights = (
    p.grad_rms for event in old if event.kind == 'weight' for p in event.prints
  )
  floor = _GRADIENT_FLOOR * max(weights, default=0)
  for was, now, (_, maker) in reversed(list(zip(old, new, blamed, strict=False))):
    for a, b in zip(was.prints, now.prints, strict=True):
      if not _Close(
        a[2:], b[2:], [t * a.grad_rms + floor for t in _GRADIENT_TOLERANCES]
      ):
        return Movement(
          maker, f'The gradient of {_Subject(now, "t")} moved:\n{_Pair(was, now)}'
        )
  return None


def _Close(old: Iterable[float], new: Iterable[float], limits: Iterable[float]) -> bool:
  return all(
    abs(a - b) <= limit or str(a) == str(b)
    for a, b, limit in zip(old, new, limits, strict=True)
  )


def _Subject(event: Event, initial: str = 'T') -> str:
  nouns = {'batch': 'feature', 'in': 'input of', 'weight': 'weight', 'out': 'output of'}
  return f'{initial}he {nouns[event.kind]} {event.path}'


def _Pair(old: Event, new: Event) -> str:
  return f'- {old}\n+ {new}'
