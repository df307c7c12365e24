"""Pipelining: one micro-batch's graph is cut by stage, and the pieces are scheduled.

The forward pass is traced once, as for one device, so anything may cross a cut: a tied
table, an encoder's output, an auxiliary loss. Each piece is then differentiated alone,
which keeps its backward work on its device.
"""

import collections
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from lingo.core import NestedMap, graphs, tf_internals
from lingo.data import base_input
from lingo.runtime.parallel import cutting, devices, executors
from lingo.runtime.parallel.cutting import Slot
from lingo.runtime.parallel.pipeline import layout
from lingo.runtime.state import live_model, loss_scale
from lingo.runtime.state.train_state import Tensors, TrainState
from lingo.runtime.step import gradients, microbatches
from lingo.runtime.step.gradients import Contribution, Mean


class Turn(NamedTuple):
  stage: int
  part: int
  is_backward: bool


def Schedule(stages: int, parts: int, kind: str) -> Iterator[Turn]:
  """Yields all turns in the order in which they would start if each took equally long."""
  queues = []
  for stage in range(stages):
    # How many micro-batches a stage may hold the activations of.
    held = parts if kind == 'gpipe' else stages - stage
    turns = [Turn(stage, i, b) for i in range(parts) for b in (False, True)]
    turns.sort(key=lambda t, held=held: t.part + t.is_backward * (held - 0.5))  # type: ignore[misc]
    queues.append(collections.deque(turns))
  done: set[Turn] = set()

  def IsReady(turn: Turn) -> bool:
    source = turn.stage + (1 if turn.is_backward else -1)
    return source in (-1, stages) or turn._replace(stage=source) in done

  while ready := [queue.popleft() for queue in queues if queue and IsReady(queue[0])]:
    done.update(ready)
    yield from ready


class _Key(NamedTuple):
  """Names a piece. Sorted, each comes after those that feed it."""

  is_backward: bool
  rank: tuple[int, ...]
  slot: Slot

  @classmethod
  def Of(cls, slot: Slot, is_backward: bool) -> '_Key':
    return cls(is_backward, tuple(-n for n in slot) if is_backward else slot, slot)

  def Name(self) -> str:
    return f'stage_{self.slot.stage}_{"backward" if self.is_backward else "forward"}'


class _Program:
  """The pieces for micro-batches of one shape.

  Attributes:
    arguments: The traced state, step, part, and each learner's gradient sums so far.
    result: What a part contributes. Its `grads` are the new sums, not means.
  """

  def __init__(
    self, model: live_model.LiveModel, count: int, xla: bool, *args: Any
  ) -> None:
    self._model, self._count = model, count
    self._keys: dict[tf.Operation, _Key] = {}
    graph, self.arguments, self.result = cutting.Trace(self._Trace, *args)
    self.devices = layout.DeviceNames(self._layout)
    self.pieces = cutting.Cut(
      graph, self._keys, self.arguments, self.result, _Key.Name, xla
    )

  def _Trace(
    self,
    state: TrainState,
    step: Any,
    part: microbatches.Part,
    sums: dict[str, Tensors],
  ) -> Contribution:
    self._graph = tf.compat.v1.get_default_graph()
    metrics, updates = layout.Forward(self._model, state.weights, step, part)
    ops = self._graph.get_operations()
    self._layout = layout.Resolve(ops, state.weights, part.batch, self._count)
    self._slots = _WithCallsSealed(self._layout.ops)
    self._keys = {op: _Key.Of(slot, False) for op, slot in self._slots.items()}
    grads = {
      learner.params.name: self._Backward(
        learner, metrics, state, sums[learner.params.name]
      )
      for learner in self._model.LearnersOf(part.batch)
    }
    result = gradients.Contribute(grads, metrics, updates)
    last = _Key.Of(max(self._layout.ops.values()), False)
    for x in tf.nest.flatten(
      result
    ):  # A constant, say, which needs a piece to come from.
      self._keys.setdefault(x.op, last)
    return result

  def _Backward(
    self, learner: Any, metrics: Any, state: TrainState, sums: Tensors
  ) -> Mean:
    """Adds the backward pass, from the last slot to the first, and the new sums."""
    loss, weight = gradients.Loss(learner, metrics)
    slots, scale = self._slots, state.loss_scale.get(loss_scale.SCALE)
    trained = {w.path: state.weights[w.path] for w in learner.weights}
    moving = graphs.Downstream(slots, trained.values())
    seed = tf.ones([]) if scale is None else scale
    pending: dict[Any, list[Any]] = collections.defaultdict(list, {loss.ref(): [seed]})
    new = {}
    for slot in sorted(set(slots.values()), reverse=True):
      start = self._graph.version
      ops = [op for op in slots if slots[op] == slot and op in moving]
      ys = [y for op in ops for y in op.outputs if y.ref() in pending]
      taken = (x for op in ops for x in op.inputs if slots.get(x.op) != slot)
      xs = list({x.name: x for x in taken if x.op in moving}.values())
      if ys:
        given = [_Total(pending.pop(y.ref())) for y in ys]
        found = tf.gradients(ys, xs, given, stop_gradients=xs)
        for x, grad in zip(xs, found, strict=True):
          if grad is not None:
            pending[x.ref()].append(tf.convert_to_tensor(grad))
      for path, x in trained.items():
        if self._layout.weights[path] == slot and x.ref() in pending:
          grad = gradients.Unscaled(_Total(pending.pop(x.ref())), scale)
          new[path] = (
            sums[path] + gradients.Weighted(Mean({'': grad}, weight)).values['']
          )
      # Ops that only constants feed stay without a key, and so stay constant.
      for op in self._graph.get_operations()[start:]:
        if any(x.op in self._keys or x.op in moving for x in op.inputs):
          self._keys[op] = _Key.Of(slot, True)
    gradients.RequireGradients(learner, new)
    return Mean(new, weight)


def _WithCallsSealed(slots: dict[tf.Operation, Slot]) -> dict[tf.Operation, Slot]:
  """Makes other slots read a function's results through an identity.

  `tf.gradients` goes on through a call that it is told to stop at, which would count a
  tied weight's gradient twice.
  """
  sealed = {}
  for op, slot in slots.items():
    sealed[op] = slot
    for x in op.outputs if op.type.endswith('PartitionedCall') else ():
      if readers := [r for r in x.consumers() if slots.get(r, slot) != slot]:
        copy = tf.identity(x)
        sealed[copy.op] = slot
        for reader in readers:
          for i in [i for i, given in enumerate(reader.inputs) if given is x]:
            tf_internals.SetInput(reader, i, copy)
  return sealed


def _Total(terms: list[tf.Tensor]) -> tf.Tensor:
  return terms[0] if len(terms) == 1 else tf.add_n(terms)


class Pipeline(executors.Executor):
  """Runs each stage on its device, in the order that `plan.schedule` names."""

  def __init__(self, model: live_model.LiveModel, xla: bool) -> None:
    super().__init__(model, xla)
    layout.PlaceWeights(model)
    self._count = layout.StageCount(model)
    self._programs: dict[Hashable, _Program] = {}
    self._updates: dict[Hashable, Any] = {}

  def Gradients(
    self, state: TrainState, step: tf.Tensor, batch: NestedMap
  ) -> list[Contribution]:
    count = min(base_input.NumRows(batch), self._plan.microbatches)
    spans = microbatches.Spans(base_input.NumRows(batch), count)
    parts = [microbatches.Part.Of(batch, span) for span in spans]
    sums = {
      learner.params.name: {w.path: self._Zeros(w) for w in learner.weights}
      for learner in self._model.LearnersOf(batch)
    }
    programs = [self._ProgramFor(state, step, part, sums) for part in parts]
    values = [
      cutting.Bind(program.arguments, (state, step, part, sums))
      for program, part in zip(programs, parts, strict=True)
    ]
    last: dict[int, list[tf.Operation]] = {}
    for stage, i, is_backward in Schedule(self._count, count, self._plan.schedule):
      program = programs[i]
      if is_backward and i:
        values[i] |= _Carried(programs[i - 1], values[i - 1], program)
      for key, piece in program.pieces.items():
        if (key.slot.stage, key.is_backward) == (stage, is_backward):
          index = key.slot.device
          with (
            tf.device(program.devices[index]),
            tf.control_dependencies(last.get(index, [])),
          ):
            last[index] = piece(values[i]) or last.get(index, [])
    found = [
      tf.nest.map_structure(lambda x, v=v: v[x.name], program.result)
      for program, v in zip(programs, values, strict=True)
    ]
    grads = {
      name: self._Averaged(mean.values, tf.add_n([f.grads[name].weight for f in found]))
      for name, mean in found[-1].grads.items()
    }
    rest = gradients.Combine([f._replace(grads={}) for f in found])
    return [rest._replace(grads=grads)]

  def Apply(self, pure_update: executors.PureUpdate, *args: Any) -> tf.Tensor:
    """Cuts the update too, so that each device updates the variables that it holds."""
    given = (self._model.Snapshot(), *args)
    shape = repr(
      tf.nest.map_structure(lambda x: x is None, given)
    )  # Tasks differ in keys.
    if shape not in self._updates:
      self._updates[shape] = self._CutUpdate(pure_update, given)
    names, arguments, result, pieces = self._updates[shape]
    values = cutting.Bind(arguments, given)
    with tf.name_scope('update'):
      for slot, piece in pieces.items():
        with tf.device(names[slot.device]):
          piece(values)
      new, metrics = tf.nest.map_structure(lambda x: values[x.name], result)
      self._model.Commit(new)
    return metrics

  def _CutUpdate(self, pure_update: executors.PureUpdate, given: Any) -> Any:
    """An op runs where its largest input is. Only norms and the like then cross over."""
    graph, arguments, result = cutting.Trace(pure_update, *given)
    state, _, (whole,), _ = arguments
    homes = [w.device for w in self._model.weights.values()]
    names = list(dict.fromkeys([*devices.Names(1), *homes]))
    held = [
      *((key.path, x) for key, x in state.Leaves().items()),
      *(kv for m in whole.grads.values() for kv in m.values.items()),
    ]
    where = {x.op: 0 for x in tf.nest.flatten(arguments) if x is not None}
    for path, x in held:
      if owner := self._model.weights.get(path):
        where[x.op] = names.index(owner.device)
    slots: dict[tf.Operation, Slot] = {}
    ends = {x.op for x in tf.nest.flatten(result)}
    for op in graph.get_operations():
      inputs = [x for x in op.inputs if x.op in where]
      if inputs or (op in ends and op not in where):
        largest = max(inputs, key=lambda x: x.shape.num_elements() or 0, default=None)
        where[op] = 0 if largest is None else where[largest.op]
        earlier = [slots[x.op] for x in inputs if x.op in slots]
        slots[op] = cutting.After(earlier, 0, where[op])
    pieces = cutting.Cut(graph, slots, arguments, result, lambda _: 'update', self._xla)
    return names, arguments, result, pieces

  def _ProgramFor(self, state: TrainState, step: Any, part: Any, sums: Any) -> _Program:
    shapes = tuple((k, x.dtype, *x.shape) for k, x in part.batch.FlattenItems())
    if shapes not in self._programs:
      self._programs[shapes] = _Program(
        self._model, self._count, self._xla, state, step, part, sums
      )
    return self._programs[shapes]

  def _Zeros(self, weight: Any) -> tf.Tensor:
    with tf.device(weight.device):
      return tf.zeros(weight.shape)

  def _Averaged(self, sums: Tensors, total: tf.Tensor) -> Mean:
    values, factor = {}, tf.math.divide_no_nan(1.0, total)
    for path, x in sums.items():
      with tf.device(self._model.weights[path].device):
        values[path] = x * factor
    return Mean(values, total)


def _Carried(before: _Program, values: cutting.Values, after: _Program) -> Tensors:
  """Returns the sums that one micro-batch has made so far, as arguments of the next."""
  return {
    after.arguments[-1][name][path].name: values[x.name]
    for name, mean in before.result.grads.items()
    for path, x in mean.values.items()
    if x.name in values
  }
