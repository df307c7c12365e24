"""Runs a pure function of a mesh's variables as one DTensor program."""

import functools
from collections.abc import Callable, Mapping

import tensorflow as tf
from tensorflow.experimental import dtensor

from lingo import errors
from lingo.core import NestedMap, graphs, tf_internals
from lingo.data import base_input
from lingo.runtime.parallel import cutting, executors
from lingo.runtime.parallel.mesh import lowering, mesh, propagation, sharding
from lingo.runtime.state.train_state import Tensors
from lingo.runtime.step import flops


class Program:
  """`fn(state, inputs) -> (new state, result)`, for inputs of one set of shapes.

  An op that DTensor lacks runs beforehand on the host, if it depends on no variable.
  That is how dropout masks come to be those of one device.

  Attributes:
    graph: The function as one device would run it.
  """

  def __init__(
    self,
    fn: Callable[[Tensors, NestedMap], tuple[Tensors, tf.Tensor]],
    grid: mesh.Mesh,
    variables: Mapping[str, mesh.Variable],
    inputs: NestedMap,
  ) -> None:
    self._mesh, self._variables = grid, variables
    self.graph, *ends = cutting.Trace(fn, dict(variables), inputs)
    graph, (self._state, self._inputs), self._results = lowering.Lower(
      self.graph, *ends
    )
    ops = graph.get_operations()
    given = {x.op for x in tf.nest.flatten([self._state, self._inputs])}
    needed = graphs.Upstream(
      (x.op for x in tf.nest.flatten(self._results)), lambda op: op not in given
    )
    lacking = {op for op in needed if not lowering.IsShardable(op)}
    _Refuse(lacking & graphs.Downstream(ops, self._state.values()))
    _Refuse({op for op in flops.Operations(self.graph) if lowering.HasEffect(op)})
    early = graphs.Upstream(lacking, needed.__contains__)
    late = graphs.Upstream(
      (x.op for x in tf.nest.flatten(self._results)),
      lambda op: op in needed and (op not in early or op.type == 'Const'),
    )
    self._ops = [op for op in ops if op in late]
    held = {x.op for x in self._state.values()}
    taken = (x for op in self._ops for x in op.inputs)
    self._feeds = list({x.name: x for x in taken if x.op not in late | held}.values())
    self._early = [op for op in ops if op in early]
    self._prepare = executors.Function(self._Prepare, xla=False)
    varying = graphs.Downstream(ops, [self._inputs.step, *self._inputs.batch.Flatten()])
    rows = base_input.NumRows(inputs.batch)
    self._splits = [self._Splits(x, rows, x.op in varying) for x in self._feeds]
    self._function = executors.Function(self._Run, xla=False)

  def _Splits(self, x: tf.Tensor, rows: int, is_varying: bool) -> sharding.Splits:
    """Guesses whether the first axis runs over the batch. Only speed depends on it."""
    count = self._mesh.shape.get(sharding.DATA, 1)
    by_row = is_varying and count > 1 and x.shape.rank and x.shape[0] % rows == 0
    first = sharding.DATA if by_row and rows % count == 0 else None
    return (first, *[None] * x.shape.rank)[: x.shape.rank]

  def _Prepare(self, inputs: NestedMap) -> list[tf.Tensor]:
    values = cutting.Bind(self._inputs, inputs)
    if self._early:
      cutting.Replay(self._early, values)
    return [values[x.name] for x in self._feeds]

  def _Run(self, state: Tensors, feeds: list[tf.Tensor]) -> tuple[Tensors, tf.Tensor]:
    traced = [self._state, self._feeds]
    cast = tf.nest.map_structure(
      lambda x, y: tf.cast(y, x.dtype), traced, [state, feeds]
    )
    values = cutting.Bind(traced, cast)
    splits = {x.name: self._variables[key].splits for key, x in self._state.items()}
    splits |= {x.name: by for x, by in zip(self._feeds, self._splits, strict=True)}

    def Pinned(x: tf.Tensor, by: sharding.Splits) -> tf.Tensor:
      return dtensor.relayout(x, self._mesh.Layout(by))

    @functools.cache
    def Moved(name: str, by: sharding.Splits) -> tf.Tensor:
      now = splits[name]
      if now == by:
        return values[name]
      # Gather, and then slice: a CPU has no all-to-all.
      both = tuple(a if a == b else None for a, b in zip(now, by, strict=True))
      return Pinned(values[name] if both == by else Moved(name, both), by)

    for op in self._ops:
      given = [splits[x.name] for x in op.inputs]
      needed, found = propagation.Choose(op, given, self._mesh.shape)
      inputs = [Moved(x.name, by) for x, by in zip(op.inputs, needed, strict=True)]
      (old,), (new,) = op.outputs, tf_internals.CopyOp(op, inputs).outputs
      is_free = op.type == 'Const' or not found
      values[old.name], splits[old.name] = new if is_free else Pinned(new, found), found

    def Result(x: tf.Tensor, by: sharding.Splits) -> tf.Tensor:
      return Pinned(tf.cast(Moved(x.name, by), mesh.StorageDtype(x, by)), by)

    new_state, result = self._results
    return (
      {key: Result(x, self._variables[key].splits) for key, x in new_state.items()},
      Result(result, (None,) * result.shape.rank),
    )

  def __call__(self, inputs: NestedMap) -> tf.Tensor:
    """Assigns the new state, and returns the result."""
    with tf.device('CPU:0'):
      feeds = self._prepare(inputs)
    feeds = list(map(self._mesh.Scatter, feeds, self._splits))
    state = {key: variable.value for key, variable in self._variables.items()}
    try:
      with dtensor.default_mesh(self._mesh.dtensor):
        new, result = self._function(state, feeds)
    except tf.errors.UnknownError as e:
      if not (cause := tf_internals.DTensorRefusal(e)):
        raise
      raise errors.ConfigError(
        f'DTensor cannot compile this model ({cause}). Give --mesh=none.'
      ) from None
    result = self._mesh.Gather(
      result, (None,) * result.shape.rank, self._results[1].dtype
    )
    for key, value in new.items():
      self._variables[key].value = value
    return result


def _Refuse(ops: set[tf.Operation]) -> None:
  if ops:
    examples = {op.type: op.name for op in sorted(ops, key=lambda op: op.name)}
    listed = ', '.join(f'{kind} (at {name})' for kind, name in examples.items())
    raise errors.ConfigError(
      f'The model or its optimizer uses ops that cannot run on a mesh: {listed}. Give '
      '--mesh=none; --replicas, --workers and --stages have no such limit.'
    )
