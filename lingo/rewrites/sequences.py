"""Runs a `CallInSequence` in recomputed segments, as a loop, or from one trace."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core, errors
from lingo.core import context, kernels, keys, pure_call, replay, shared_trace
from lingo.rewrites import likeness

_log = logging.getLogger(__name__)

Segment = Sequence[core.BaseLayer]


@dataclasses.dataclass
class Runner:
  """A layer's `sequence_runner`.

  Attributes:
    kept: For a list of children, the indices of those whose outputs are kept.
    looped: For a list of children, the indices of those that may run in a loop.
    unrolls: Whether that loop is a call of one trace for each turn.
    called: The lists that have come through here.
  """

  kept: dict[str, set[int]] = dataclasses.field(default_factory=dict)
  looped: dict[str, set[int]] = dataclasses.field(default_factory=dict)
  unrolls: bool = False
  called: set[str] = dataclasses.field(default_factory=set, compare=False)

  def __call__(
    self, theta: Any, name: str, call: Callable[..., Any], carry: Any, *shared: Any
  ) -> Any:
    self.called.add(name)
    current = context.Current()
    children = current.layer.children[name]
    thetas = dict(zip(children, theta[name], strict=True))
    recompute = name in self.kept and not current.is_eval
    looped = {children[i] for i in self.looped.get(name, ()) if not current.is_eval}
    ends = {i + 1 for i in self.kept[name]} if recompute else range(len(children))
    bounds = sorted({0, *ends, len(children)})
    segments = [children[a:b] for a, b in itertools.pairwise(bounds)]

    def Step(segment: Segment, *args: Any) -> Any:
      run = functools.partial(_RunSegment, segment, call)
      return replay.Recomputed(run, *args) if recompute else run(*args)

    while segments:
      count = _CountAlike(segments, looped)
      step = functools.partial(Step, segments[0])
      owns = [[(thetas[child], None) for child in s] for s in segments[:count]]
      result = count > 1 and _Loop(
        step, segments[:count], thetas, carry, shared, self.unrolls
      )
      (carry,) = result or [step(owns[0], carry, *shared)]
      segments = segments[count if result else 1 :]
    return carry


def Sharing(theta: Any, name: str, call: Callable[..., Any], *args: Any) -> Any:
  """A runner that traces and lowers alike layers once, where XLA then undoes the calls."""
  current, shared = context.Current(), set()
  if kernels.CanUse() and not current.all_sum and likeness.IsOurs(call):
    children = enumerate(current.layer.children[name])
    shared = {i for i, child in children if likeness.TellsAll(child)}
  return Runner(looped={name: shared}, unrolls=True)(theta, name, call, *args)


def Attach(layers: Iterable[core.BaseLayer], field: str) -> None:
  """Adds each of `layers` to `kept` or `looped`, in the runner of its parent."""
  for layer in layers:
    place = PlaceInList(layer)
    if place is None or layer.parent is None:
      raise errors.ConfigError(
        f'{layer.path or "The root"} is not an item of a list of layers, so it is no step '
        'of a sequence. Select items such as `stack.x_layers[3]`.'
      )
    if layer.parent.sequence_runner is None:
      layer.parent.sequence_runner = Runner()
      layer.parent.call_wrappers.insert(0, _RequireSequence)
    getattr(layer.parent.sequence_runner, field).setdefault(place[0], set()).add(
      place[1]
    )


def PlaceInList(layer: core.BaseLayer) -> tuple[str, int] | None:
  for name, group in layer.parent.children.items() if layer.parent else ():
    if isinstance(group, list) and layer in group:
      return name, group.index(layer)
  return None


def _RequireSequence(
  proceed: Callable[..., Any], method: Any, theta: Any, /, *args: Any, **kwargs: Any
) -> Any:
  result = proceed(theta, *args, **kwargs)
  layer = context.Current().layer
  runner = layer.sequence_runner
  if method.__name__ == 'FProp' and isinstance(runner, Runner):
    for name in (runner.kept.keys() | runner.looped.keys()) - runner.called:
      raise errors.ConfigError(
        f'{type(layer).__name__} does not call {name!r} through CallInSequence, which '
        'loops and recomputation checkpoints need. Outline and Recompute work without.'
      )
  return result


def _RunSegment(
  segment: Segment, call: Callable[..., Any], own: Any, carry: Any, *shared: Any
) -> Any:
  """`own` has each layer's theta and, if it stands in for another, its key's shift."""
  key = context.Current().key
  assert key is not None
  for child, (theta, shift) in zip(segment, own, strict=True):
    with context.Changed(key=key if shift is None else keys.Key(key.Value() + shift)):
      carry = call(child, theta, carry, *shared)
  return carry


def _CountAlike(segments: Sequence[Segment], looped: set[core.BaseLayer]) -> int:
  """How many segments from the start are alike and may be looped; at least 1."""
  counts = context.Current().counts.items()

  def Describe(segment: Segment) -> list[Any]:
    calls = [
      {k.removeprefix(x.path): n for k, n in counts if _IsWithin(k, [x])}
      for x in segment
    ]
    return [calls, *map(likeness.Likeness, segment)]

  if not looped.issuperset(segments[0]):
    return 1
  first = Describe(segments[0])
  alike = itertools.takewhile(
    lambda s: looped.issuperset(s) and likeness.AreAlike(first, Describe(s)),
    segments[1:],
  )
  return 1 + len(list(alike))


def _IsWithin(path: str | None, layers: Segment) -> bool:
  return any(f'{path}.'.startswith(f'{layer.path}.') for layer in layers)


def _Loop(
  step: Callable[..., Any],
  segments: Sequence[Segment],
  thetas: dict[core.BaseLayer, Any],
  carry: Any,
  shared: Sequence[Any],
  unrolls: bool,
) -> tuple[Any] | None:
  """Runs the first segment once for each; returns None if that would not be the same."""
  first, count = segments[0], len(segments)

  def Shift(child: core.BaseLayer, other: core.BaseLayer) -> np.ndarray:
    names = (layer.path.rpartition('.')[2] for layer in (child, other))
    return np.array(keys.Shift(*names), np.uint64)

  owns = [
    [(thetas[b], Shift(a, b)) for a, b in zip(first, segment, strict=True)]
    for segment in segments
  ]
  masked: list[bool] = []

  def Distinct(x: Any) -> Any:
    masked.append(getattr(x, '_keras_mask', None) is not None)  # The copy has none.
    return tf.identity(x) if tf.is_tensor(x) else x

  carry = tf.nest.map_structure(Distinct, carry)
  own_form, carry_form = pure_call.Template(owns[0]), pure_call.Template(carry)
  start, rows = carry_form.Tensors(carry), []
  for own in owns:
    if pure_call.Template(own).Signature() != own_form.Signature():
      return None
    rows.append(own_form.Tensors(own))

  def Flat(own: Sequence[tf.Tensor], before: Sequence[tf.Tensor], *rest: Any) -> Any:
    own = [kernels.Opaque(x)[0] if x.dtype == tf.uint64 else x for x in own]
    after = step(own_form.Fill(own), carry_form.Fill(before), *rest)
    return tf.nest.map_structure(Distinct, after)

  copies = [tf.identity(x) for x in rows[0]]
  call = pure_call.PureCall(Flat, copies, start, *shared)
  trace = shared_trace.SharedTrace(call) if unrolls else None
  if trace and not trace.is_pure:
    return None
  outputs = trace.results if trace else call.Traced().structured_outputs
  after = call.Result(outputs)
  after_form = pure_call.Template(after)
  if after_form.Signature() != carry_form.Signature() or (
    pure_call.Specs(after_form.Tensors(after)) != pure_call.Specs(start)
  ):
    return None  # The first layer may change a shape or dtype, and the rest still loop.
  if any(masked):
    _log.warning(f'{first[0].path} runs outside the loop, which carries no Keras mask.')
    return None
  touched = [*call.counted, *(key.layer for key in call.side_keys)]
  if not all(_IsWithin(path, first) for path in touched) or any(
    likeness.NamesItself(call, child) for child in first
  ):
    if not unrolls:
      _log.warning(f'{first[0].path} runs outside the loop: its step is like no other.')
    return None

  def Inputs(own: Sequence[tf.Tensor], before: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    changed = dict(zip(map(id, [*copies, *start]), [*own, *before], strict=True))
    return [changed.get(id(x), x) for x in call.inputs]

  def Finish(segment: Segment, results: Sequence[tf.Tensor]) -> Any:
    moves = {a.path: b.path for a, b in zip(first, segment, strict=True)}
    return call.Finish(results, moves=moves)

  if trace:
    results = start
    for segment, row in zip(segments, rows, strict=True):
      results = trace(call, Inputs(row, results[: len(start)]))
      carry = Finish(segment, results)
    return (carry,)

  # Slicing inside the loop would cost a whole stack of zeros in each gradient step.
  readers = [
    tf.TensorArray(x.dtype, count, element_shape=x.shape).unstack(tf.stack(column))
    for x, column in zip(copies, zip(*rows, strict=True), strict=True)
  ]

  def Body(index: tf.Tensor, before: list[tf.Tensor]) -> Any:
    results = call.Run(*Inputs([reader.read(index) for reader in readers], before))
    return results[: len(start)], results[len(start) :]

  last, sides = replay.Scan(Body, start, pure_call.Specs(outputs[len(start) :]), count)
  columns = [tf.unstack(stacked, count) for stacked in sides]
  for i, segment in enumerate(segments):
    carry = Finish(segment, [*last, *(column[i] for column in columns)])
  return (carry,)
