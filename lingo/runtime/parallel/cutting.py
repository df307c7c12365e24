"""Cuts a traced graph into pieces, each of which is a function for one device."""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from lingo.core import graphs, tf_internals
from lingo.runtime.parallel import executors

# The tensors of a running graph, by the names of the traced ones that they stand for.
Values = MutableMapping[str, tf.Tensor]


class Slot(NamedTuple):
  """Where and when an op runs. In sorted order, each comes after those that feed it.

  Attributes:
    level: How often the data has changed device within the stage.
  """

  stage: int
  level: int
  device: int


def Trace(fn: Callable[..., Any], *args: Any) -> tuple[tf.Graph, Any, Any]:
  """Returns the graph of `fn`, the tensors that stand for `args` there, and its result.

  `args` are nests of tensors, specs or None.
  """
  found: list[Any] = []
  leaves = tf.nest.flatten(args)
  specs = [x if x is None else tf.TensorSpec(x.shape, x.dtype) for x in leaves]

  def Run(*given: Any) -> None:
    inside = tf.nest.pack_sequence_as(args, given)
    found[:] = inside, fn(*inside)

  graph = tf.function(Run, autograph=False).get_concrete_function(*specs).graph
  return graph, *found


def Bind(traced: Any, given: Any) -> dict[str, tf.Tensor]:
  """Returns the `Values` in which the nest `traced` stands for the nest `given`."""
  pairs = zip(tf.nest.flatten(traced), tf.nest.flatten(given), strict=True)
  return {a.name: b for a, b in pairs if a is not None}


def Order(graph: tf.Graph) -> dict[tf.Operation, int]:
  """Numbers ops as they were made, except that a loop's gradient gives it later inputs."""
  order: dict[tf.Operation, int] = {}

  def Visit(op: tf.Operation) -> None:
    if op not in order:
      for x in op.inputs:
        Visit(x.op)
      order[op] = len(order)

  for op in graph.get_operations():
    Visit(op)
  return order


class Piece:
  """Ops of a graph, as a function of the tensors that they take from outside."""

  def __init__(
    self,
    ops: Sequence[tf.Operation],
    inputs: Sequence[tf.Tensor],
    outputs: Sequence[tf.Tensor],
    name: str,
    xla: bool,
  ) -> None:
    """Each of `ops` comes after those that feed it."""
    self.ops, self.inputs, self.outputs = ops, inputs, outputs

    def Run(*given: tf.Tensor) -> list[tf.Tensor]:
      values = Bind(inputs, list(given))
      Replay(ops, values)
      return [values[x.name] for x in outputs]

    Run.__name__ = name
    function = executors.Function(Run, True) if xla else tf_internals.Uninlined(Run)
    with tf.init_scope(), tf.device(None):
      self._function = function.get_concrete_function(
        *map(tf.TensorSpec.from_tensor, inputs)
      )

  def __call__(self, values: Values) -> list[tf.Operation]:
    """Adds its outputs to `values`; returns what to wait for, to run after it."""
    results = self._function(*(values[x.name] for x in self.inputs))
    values.update(Bind(self.outputs, results))
    return [x.op for x in results[:1] if tf.is_symbolic_tensor(x)]


def Replay(ops: Sequence[tf.Operation], values: Values) -> None:
  graph, source = tf.compat.v1.get_default_graph(), ops[0].graph
  captured = {inside.op: outside for outside, inside in source.captures}
  copies: dict[tf.Operation, tf.Operation] = {}
  for op in ops:
    if op in captured:
      values[op.outputs[0].name] = graph.capture(captured[op])
      continue
    with tf.control_dependencies([copies[x] for x in op.control_inputs if x in copies]):
      copies[op] = tf_internals.CopyOp(op, [values[x.name] for x in op.inputs])
    values.update(Bind(op.outputs, copies[op].outputs))


def Cut(
  graph: tf.Graph,
  keys: Mapping[tf.Operation, Any],
  arguments: Any,
  results: Any,
  name: Callable[[Any], str],
  xla: bool,
) -> dict[Any, Piece]:
  """Returns a piece for each key that has work to do, in sorted order.

  Args:
    graph: From `Trace`.
    keys: Says which piece an op is in. One without is repeated in each that needs it,
      which keeps constants constant and lets dropout masks fuse.
    arguments: The nest of the graph's inputs.
    results: The nest of tensors to compute. The op of each is an argument or has a key.
    name: Names the piece of a key.
    xla: Whether XLA compiles the pieces.
  """
  given = {x.op for x in tf.nest.flatten(arguments) if x is not None}
  ends = tf.nest.flatten(results)
  effects = [op for op in keys if op.op_def.is_stateful]
  needed = graphs.Upstream(
    [*(x.op for x in ends), *effects], lambda op: op not in given
  )
  order = Order(graph)
  own = collections.defaultdict(list)
  for op in needed & keys.keys():
    own[keys[op]].append(op)

  def IsIn(key: Any, op: tf.Operation) -> bool:
    return op in needed and keys.get(op, key) == key

  members, inputs = {}, {}
  for key in sorted(own):
    found = graphs.Upstream(own[key], functools.partial(IsIn, key))
    members[key] = sorted(found, key=order.__getitem__)
    taken = (x for op in members[key] for x in op.inputs if x.op not in found)
    inputs[key] = list({x.name: x for x in taken}.values())
  wanted = {x.name for x in tf.nest.flatten([ends, list(inputs.values())])}
  return {
    key: Piece(
      ops,
      inputs[key],
      [x for op in ops if op in keys for x in op.outputs if x.name in wanted],
      name(key),
      xla,
    )
    for key, ops in members.items()
  }


def After(earlier: Iterable[Slot], stage: int, device: int) -> Slot:
  """Returns the first slot of a stage and device that can read from those `earlier`."""
  levels = [s.level + (s.device != device) for s in earlier if s.stage == stage]
  return Slot(stage, max(levels, default=0), device)
