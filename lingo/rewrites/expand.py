"""Expand: runs a composite layer as a flat graph of the calls of its children."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.core import building, context, pure_call, tf_internals
from lingo.rewrites import selecting

Values = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Node:
  """The call of one child, with the composite's own ops since the call before.

  Attributes:
    name: The child's path. The last node has only the composite's ops, and its path.
    inputs: The names of the values that it reads.
    outputs: The names of those that it makes.
    run: Maps the first, as a dict, to the second.
  """

  name: str
  inputs: Sequence[str]
  outputs: Sequence[str]
  run: Callable[[Mapping[str, tf.Tensor]], Values]


@dataclasses.dataclass(frozen=True)
class LayerGraph:
  """One call of a composite, as pure nodes in order. It can be cut between any two.

  Attributes:
    inputs: The weights, the inputs, the random key and the step.
    outputs: The names of the values that `Finish` reads.
  """

  nodes: Sequence[Node]
  inputs: Values
  outputs: Sequence[str]
  _call: pure_call.PureCall

  def Crossing(self, cut: int) -> list[str]:
    """The values that are made before node `cut` and are needed from there on."""
    needed = {*self.outputs, *(name for n in self.nodes[cut:] for name in n.inputs)}
    return [name for n in self.nodes[:cut] for name in n.outputs if name in needed]

  def Run(self, values: Values, start: int = 0, stop: int | None = None) -> Values:
    """Returns `values`, with those that `nodes[start:stop]` make."""
    values = dict(values)
    for node in self.nodes[start:stop]:
      values |= node.run({name: values[name] for name in node.inputs})
    return values

  def Finish(self, values: Values) -> Any:
    """Returns the composite's result, and emits its side outputs."""
    return self._call.Finish([values[name] for name in self.outputs])


class Expand(selecting.SelectingRewrite):
  """Flattens the selected composites. Selected ones inside them are flattened too."""

  ORDER = building.PLACEMENT  # Like placement, it changes no weight and no result.

  def Finish(self, root: core.BaseLayer) -> None:
    for layer in self.Selected(root):
      if not layer.children.Flatten():
        raise errors.ConfigError(f'{layer} has no children, so it cannot be expanded.')
      if _Expand not in layer.call_wrappers:
        layer.call_wrappers.append(_Expand)


def TraceGraph(
  layer: core.BaseLayer, theta: Any, *args: Any, **kwargs: Any
) -> LayerGraph:
  """Returns `layer.FProp(theta, ...)` as a graph, flat down to what is not expanded."""
  return _Tracer(layer).Trace(pure_call.PureCall(layer.FProp, theta, *args, **kwargs))


def _Expand(
  proceed: Callable[..., Any], method: Any, theta: Any, /, *args: Any, **kwargs: Any
) -> Any:
  current = context.Current()
  if current.is_eval or hasattr(tf.compat.v1.get_default_graph(), 'lingo_expanding'):
    return proceed(theta, *args, **kwargs)
  call = pure_call.PureCall(proceed, theta, *args, **kwargs)
  graph = _Tracer(current.layer).Trace(call)
  return graph.Finish(graph.Run(graph.inputs))


@dataclasses.dataclass(frozen=True)
class _Gap:
  """Where a child's call was left out of the trace, after `position` ops."""

  name: str
  position: int
  run: Callable[..., Sequence[tf.Tensor]]
  inputs: Sequence[tf.Tensor]
  outputs: Sequence[tf.Tensor]


class _Tracer:
  """Traces a composite's own ops, with placeholders for what its children return."""

  def __init__(self, layer: core.BaseLayer) -> None:
    self._layer = layer
    self._graph: Any = None
    self._gaps: list[_Gap] = []

  def Trace(self, call: pure_call.PureCall) -> LayerGraph:
    def Run(*inputs: tf.Tensor) -> None:
      self._graph = tf.compat.v1.get_default_graph()
      self._graph.lingo_expanding = True
      with self._Intercepting():
        results = [tf.identity(x) for x in call.Run(*inputs)]
      end = len(self._graph.get_operations())
      self._gaps.append(_Gap(self._layer.path, end, lambda *_: [], results, []))

    function = tf.compat.v1.wrap_function(Run, pure_call.Specs(call.inputs))
    given = [x.name for x in function.inputs[: len(call.inputs)]]
    return LayerGraph(
      list(self._Nodes(function, given)),
      dict(zip(given, call.inputs, strict=True)),
      [x.name for x in self._gaps[-1].inputs],
      call,
    )

  @contextlib.contextmanager
  def _Intercepting(self) -> Iterator[None]:
    layers = list(self._layer.Layers())
    saved = [(x.call_wrappers, x.sequence_runner) for x in layers]
    for x in layers:
      if x.sequence_runner:
        x.sequence_runner = functools.partial(self._Sequence, x, x.sequence_runner)
      # What is recomputed or outlined stays one node, and expands within itself.
      if x is not self._layer and x.call_wrappers[-1:] != [_Expand]:
        x.call_wrappers = [*x.call_wrappers, functools.partial(self._Child, x)]
    try:
      yield
    finally:
      for x, (wrappers, runner) in zip(layers, saved, strict=True):
        x.call_wrappers, x.sequence_runner = wrappers, runner

  def _Child(
    self, layer: Any, proceed: Any, method: Any, /, *args: Any, **kwargs: Any
  ) -> Any:
    return self._LeaveOut(layer.path, proceed, args, kwargs)

  def _Sequence(
    self, layer: Any, runner: Any, theta: Any, name: str, *args: Any
  ) -> Any:
    path = f'{layer.path}.{name}'.lstrip('.')
    return self._LeaveOut(path, runner, (theta, name, *args), {})

  def _LeaveOut(self, name: str, fn: Any, args: Any, kwargs: Any) -> Any:
    if (
      tf.compat.v1.get_default_graph() is not self._graph
    ):  # Within a child, or a loop.
      return fn(*args, **kwargs)
    call = pure_call.PureCall(fn, *args, **kwargs)
    position = len(self._graph.get_operations())
    specs = pure_call.Specs(call.Traced().structured_outputs)
    outputs = [tf.compat.v1.placeholder(s.dtype, s.shape) for s in specs]
    self._gaps.append(_Gap(name, position, call.Run, call.inputs, outputs))
    return call.Finish(outputs)

  def _Nodes(self, function: Any, given: Sequence[str]) -> Iterator[Node]:
    operations = self._graph.get_operations()
    # The rest are constants, which each node makes again so that they stay static.
    varying = {*given, *(x.name for gap in self._gaps for x in gap.outputs)}
    read_later: dict[str, int] = {}
    for position, op in enumerate(operations):
      if tf_internals.HasCustomGradient(op):
        raise errors.ConfigError(
          f'{self._layer} cannot be expanded: its own code has a custom gradient '
          f'({op.name}). Move that into a child.'
        )
      if any(x.name in varying for x in op.inputs):
        varying.update(x.name for x in op.outputs)
      read_later |= {x.name: position for x in op.inputs}
    for gap in self._gaps:
      read_later |= {
        x.name: max(gap.position, read_later.get(x.name, 0)) for x in gap.inputs
      }
    starts = [0, *(gap.position for gap in self._gaps)]
    for gap, (start, stop) in zip(self._gaps, itertools.pairwise(starts), strict=True):
      own = [op for op in operations[start:stop] if op.type != 'Placeholder']
      made = {x.name: x for op in own for x in op.outputs if x.name in varying}
      feeds = {
        x.name: x
        for op in own
        for x in op.inputs
        if x.name in varying and x.name not in made
      }
      fetches = {k: x for k, x in made.items() if read_later.get(k, -1) >= stop}
      passed = [x.name for x in gap.inputs if x.name in varying and x.name not in made]
      outputs = [*fetches, *(x.name for x in gap.outputs)]
      fetches |= {x.name: x for x in gap.inputs if x.name not in varying}
      outputs += [k for k in fetches if k not in varying and gap is self._gaps[-1]]
      glue = function.prune(list(feeds.values()), fetches) if fetches else None
      run = functools.partial(_RunNode, glue, list(feeds), gap, outputs)
      yield Node(gap.name, list(dict.fromkeys([*feeds, *passed])), outputs, run)


def _RunNode(
  glue: Any, feeds: Sequence[str], gap: _Gap, outputs: Sequence[str], given: Values
) -> Values:
  values = given | (glue(*(given[name] for name in feeds)) if glue else {})
  results = gap.run(*(values[x.name] for x in gap.inputs))
  values |= {x.name: result for x, result in zip(gap.outputs, results, strict=True)}
  return {name: values[name] for name in outputs}
