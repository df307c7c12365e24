"""Counts the calls of each op in a training step, by phase and dtype."""

import collections
import re
from collections.abc import Iterator

import tensorflow as tf

from lingo.core import NestedMap, tf_internals
from lingo.runtime.parallel import train_step
from lingo.runtime.state import live_model

PHASES = ('forward', 'backward', 'update')
_STARTS = {
  'backward': re.compile(r'(.*/)?gradient_tape(_\d+)?/'),
  'update': re.compile(r'update(_\d+)?/'),
}
_BOOKKEEPING = re.compile(
  'Const|Identity.*|Placeholder|StopGradient|EnsureShape|.*VariableOp'
)
_BODIES = ('f', 'body', 'then_branch', 'else_branch', 'branches')

Counts = dict[str, dict[str, dict[str, int]]]


def CountOps(model: live_model.LiveModel, batch: NestedMap) -> Counts:
  """Traces the step of a loaded model; returns `counts[phase][op][dtype]` of float ops."""
  step = train_step.TrainStep(model)
  inputs = step.Inputs(0, batch)
  with live_model.BlamingTheConfig():
    tensors = [tf.convert_to_tensor(x) for x in inputs.Flatten()]
    graph = step.function.Trace(inputs, tensors).graph
  found: collections.Counter[tuple[str, str, str]] = collections.Counter()
  for phase, op, calls in _Walk(graph, PHASES[0], 1):
    floats = [x.dtype for x in (*op.outputs, *op.inputs) if x.dtype.is_floating]
    if floats and not _BOOKKEEPING.fullmatch(op.type):
      found[phase, op.type, floats[0].name] += calls
  counts: Counts = {phase: {} for phase in PHASES}
  for (phase, name, dtype), calls in sorted(found.items()):
    counts[phase].setdefault(name, {})[dtype] = calls
  return counts


def _Walk(
  graph: tf.Graph, phase: str, calls: int
) -> Iterator[tuple[str, tf.Operation, int]]:
  """Ops come in the order of their making, so a phase lasts until the next begins."""
  for op in graph.get_operations():
    for later in PHASES[PHASES.index(phase) + 1 :]:
      phase = later if _STARTS[later].match(op.name) else phase
    bodies = [name for name in _BODIES if name in op.node_def.attr]
    if not bodies:
      yield phase, op, calls
    for body in (x for name in bodies for x in tf_internals.FunctionGraphs(op, name)):
      yield from _Walk(body, phase, calls * _Trips(op))


def _Trips(op: tf.Operation) -> int:
  """The bound on a loop's iterations; 1 if it has none, or is no loop."""
  most = tf.get_static_value(op.inputs[1]) if op.type.endswith('While') else None
  return 1 if most is None else max(1, int(most))
