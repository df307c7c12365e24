"""Gives layers their pipeline stages, so that the costliest stage costs least."""

import contextlib
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.core import context
from lingo.runtime.step import flops

# Writing an element to memory takes about as long as this much matrix arithmetic.
_FLOPS_PER_ELEMENT = 10


@dataclasses.dataclass
class Call:
  """A call of a layer. It made the graph's ops from `start` to `stop`."""

  layer: Any
  method: str
  start: int = 0
  stop: int = 0
  children: list['Call'] = dataclasses.field(default_factory=list)

  def All(self) -> Iterator['Call']:
    yield self
    for child in self.children:
      yield from child.All()


@contextlib.contextmanager
def RecordingCalls(root: core.BaseLayer) -> Iterator[Call]:
  """Yields the tree of those calls, in a trace, before which a stage could begin."""
  stack = [Call(None, '')]

  def Record(proceed: Callable[..., Any], method: Any, /, *args: Any, **kw: Any) -> Any:
    current, graph = context.Current(), tf.compat.v1.get_default_graph()
    if current.in_pure_call or graph is not current.cut_graph:
      return proceed(*args, **kw)
    call = Call(current.layer, method.__name__, graph.version)
    stack[-1].children.append(call)
    stack.append(call)
    result = proceed(*args, **kw)
    stack.pop().stop = graph.version
    return result

  layers = list(root.Layers())
  for layer in layers:
    layer.call_wrappers.append(Record)
  try:
    yield stack[0]
  finally:
    for layer in layers:
      layer.call_wrappers.remove(Record)


def Cost(op: tf.Operation) -> float:
  if op.type in ('Placeholder', 'Const', 'Identity', 'Reshape', 'StopGradient'):
    return 0
  elements = sum(x.shape.num_elements() or 0 for x in op.outputs)
  return flops.OfOperation(op) + _FLOPS_PER_ELEMENT * elements


def Balance(ops: list[tf.Operation], calls: Call, count: int) -> None:
  """Assigns `count` stages to the layers of `calls`, in the order in which they ran."""
  before = [0.0, *itertools.accumulate(map(Cost, ops))]
  uses = Counter((call.layer, call.method) for call in calls.All())
  methods = Counter(layer for layer, _ in uses)

  def Units(call: Call, most: float) -> list[Call]:
    # A method that runs twice has no one stage: each call follows its inputs.
    once = [child for child in call.children if uses[child.layer, child.method] == 1]
    found = []
    for child in (c for c in once if c.layer.Weights()):
      is_large = before[child.stop] - before[child.start] > most
      found += (Units(child, most) if is_large else []) or [child]
    return found

  def Split(units: list[Call]) -> tuple[float, list[list[Call]]]:
    marks = [0.0, *(before[unit.start] for unit in units[1:]), before[-1]]
    spans = list(itertools.pairwise(Partition(marks, count)))
    return max(marks[b] - marks[a] for a, b in spans), [units[a:b] for a, b in spans]

  choices = [Units(calls, before[-1] / count / parts) for parts in (2, 4)]
  if len(choices[-1]) < count:
    choices = [Units(calls, 0)]
  if len(units := choices[-1]) < count:
    raise errors.ConfigError(
      f'--stages={count} is too many: the model has only {len(units)} layers with weights '
      'that a stage could begin at. One under Recompute, RecomputeCheckpoints, Outline or '
      'Expand counts once, with all that is inside it.'
    )
  splits = [Split(units) for units in choices if len(units) >= count]
  # Cutting inside a block sends more between devices, so it has to gain something.
  stages = next(found for worst, found in splits if worst <= 1.05 * splits[-1][0])
  for stage, units in enumerate(stages):
    for unit in units:
      method = unit.method if methods[unit.layer] > 1 else ''
      core.PlaceLayer(unit.layer, stage=stage, method=method)


def Partition(marks: Sequence[float], count: int) -> tuple[int, ...]:
  """Returns `count + 1` indices of `marks`, its ends among them, with the least top gap."""

  @functools.cache
  def Best(end: int, parts: int) -> tuple[float, tuple[int, ...]]:
    if parts == 1:
      return marks[end] - marks[0], (0, end)
    options = ((cut, *Best(cut, parts - 1)) for cut in range(parts - 1, end))
    return min(
      (max(worst, marks[end] - marks[cut]), (*cuts, end))
      for cut, worst, cuts in options
    )

  return Best(len(marks) - 1, count)[1]
