"""One trace of a call and its gradient, which any number of like calls can use."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from lingo.core import pure_call, replay, shared_calls, tf_internals

_READS_ONLY_SHAPES = ('Rank', 'Shape', 'ShapeN', 'Size')


class SharedTrace:
  """A `PureCall` as a forward and a backward function, between which no constant passes.

  The gradient of a `tf.function` takes its axes and shapes from the forward function's
  results. XLA needs those as constants, so it makes constants of all that function's
  inputs, weights included, and compiles the step again whenever one changes.

  Attributes:
    call: The call that was traced.
    results: What it returned, in a graph of its own.
    is_pure: Whether it read only its inputs and constants. If not, it cannot be used.
  """

  def __init__(self, call: pure_call.PureCall) -> None:
    self.call, self._floats = call, replay.Floats(call.inputs)
    whole = tf.compat.v1.wrap_function(self._Trace, pure_call.Specs(call.inputs))
    self.is_pure = all(
      not tf.is_symbolic_tensor(x) and x.dtype != tf.resource
      for x in whole.graph.external_captures
    )
    if not self.is_pure:
      return
    given = {x.op for x in [*self._inputs, *self._seeds]}
    varying = _Varying(self._ops, self._inputs) - given
    grads = [g for g in self._grads if g is not None]
    later = _Ordered([g.op for g in grads], varying | given)
    read = {x.name: x for op in later for x in op.inputs if x.op in varying}
    kept = list(read.values())
    effects = [op for op in self._ops if op.op_def.is_stateful]
    earlier = _Ordered([*effects, *(x.op for x in [*self._outputs, *kept])], given)
    self._forward = _Function(earlier, self._inputs, (self._outputs, kept))
    feeds = [*self._inputs, *kept, *self._seeds]
    self._backward = _Function(later, feeds, grads) if grads else None
    self._constants = [
      tf.get_static_value(x) if x.dtype.is_integer else None for x in self.results
    ]

  def _Trace(self, *inputs: tf.Tensor) -> None:
    self._inputs, self.results = list(inputs), self.call.Run(*inputs)
    self._outputs = [tf.identity(x) for x in self.results]
    self._ops = tf.compat.v1.get_default_graph().get_operations()
    self._seeded = replay.Floats(self._outputs)
    ys = [self._outputs[i] for i in self._seeded]
    self._seeds = [tf.compat.v1.placeholder(y.dtype, y.shape) for y in ys]
    xs = [inputs[i] for i in self._floats]
    found = tf.gradients(ys, xs, self._seeds) if xs and ys else [None] * len(xs)
    self._grads = [g if g is None else tf.identity(_Dense(g)) for g in found]

  def __call__(
    self, call: pure_call.PureCall, inputs: Sequence[tf.Tensor]
  ) -> list[tf.Tensor]:
    """Returns what `call.Run(*inputs)` would, if `call` is like the traced one."""

    @tf.custom_gradient
    def Forward(*values: tf.Tensor) -> Any:
      frozen = replay.With(inputs, self._floats, map(tf.stop_gradient, values))
      outputs, kept = self._forward(*frozen)

      def Backward(*grads: Any) -> list[Any]:
        seeds = [
          tf.zeros_like(outputs[i]) if grads[i] is None else _Dense(grads[i])
          for i in self._seeded
        ]
        found = iter(self._Gradients(call, values, [*frozen, *kept], seeds))
        return [g if g is None else next(found) for g in self._grads]

      return outputs, Backward

    if self._backward is None:
      outputs = self._forward(*map(tf.stop_gradient, inputs))[0]
    else:
      outputs = Forward(*(inputs[i] for i in self._floats))
    pairs = zip(outputs, self._constants, strict=True)
    return [x if value is None else tf.constant(value, x.dtype) for x, value in pairs]

  def _Gradients(
    self,
    call: pure_call.PureCall,
    values: Sequence[tf.Tensor],
    saved: Sequence[tf.Tensor],
    seeds: Sequence[tf.Tensor],
  ) -> list[tf.Tensor]:
    """Runs the backward function. A gradient of its results replays `call`."""
    backward: Any = self._backward

    def Replayed(*both: tf.Tensor) -> list[tf.Tensor]:
      inputs = replay.With(saved[: len(call.inputs)], self._floats, both[: len(values)])
      blank = [None] * len(self._outputs)
      grads = replay.With(blank, self._seeded, both[len(values) :])
      found = replay.Gradients(
        call.Run, inputs, self._floats, grads, tf.UnconnectedGradients.ZERO
      )
      pairs = zip(found, self._grads, strict=True)
      return [_Dense(x) for x, traced in pairs if traced is not None]

    @tf.custom_gradient
    def First(*both: tf.Tensor) -> Any:
      def Second(*grads: Any) -> list[Any]:
        return replay.Gradients(Replayed, both, range(len(both)), grads)

      return backward(*saved, *map(tf.stop_gradient, both[len(values) :])), Second

    return First(*values, *seeds)


def _Dense(grad: Any) -> tf.Tensor:
  return tf.convert_to_tensor(grad)


def _Varying(ops: Sequence[tf.Operation], inputs: Sequence[tf.Tensor]) -> set[Any]:
  """Returns those of `ops` whose results depend on the values of `inputs`."""
  found, allowed, waiting = set(), set(ops), [x.op for x in inputs]
  while waiting:
    op = waiting.pop()
    if op in allowed and op not in found and op.type not in _READS_ONLY_SHAPES:
      found.add(op)
      waiting += [reader for x in op.outputs for reader in x.consumers()]
  return found


def _Ordered(ends: Iterable[tf.Operation], stops: set[Any]) -> list[tf.Operation]:
  """Returns `ends` and the ops behind them up to `stops`, each after those it needs."""
  order, seen = [], set(stops)
  waiting = [(op, False) for op in ends][::-1]
  while waiting:
    op, is_ready = waiting.pop()
    if is_ready:
      order.append(op)
    elif op not in seen:
      seen.add(op)
      needs = [*(x.op for x in op.inputs), *op.control_inputs]
      waiting += [(op, True), *((x, False) for x in needs)]
  return order


def _Function(
  ops: Sequence[tf.Operation], feeds: Sequence[tf.Tensor], results: Any
) -> Any:
  """Returns a function that runs copies of `ops`, and gives the nest `results`."""

  def Outlined(*given: tf.Tensor) -> Any:
    values = {x.name: value for x, value in zip(feeds, given, strict=True)}
    captured = {x.name: value for value, x in ops[0].graph.captures} if ops else {}
    copies: dict[tf.Operation, tf.Operation] = {}
    for op in ops:
      if op.outputs and (name := op.outputs[0].name) in captured:
        values[name] = captured[name]
        continue
      before = [copies[x] for x in op.control_inputs if x in copies]
      with tf.device(op.device), tf.control_dependencies(before):
        copies[op] = tf_internals.CopyOp(op, [values[x.name] for x in op.inputs])
      values.update(zip((x.name for x in op.outputs), copies[op].outputs, strict=True))
    return tf.nest.map_structure(lambda x: values[x.name], results)

  function = tf.function(Outlined, autograph=False)
  return shared_calls.Caller(function.get_concrete_function(*pure_call.Specs(feeds)))
