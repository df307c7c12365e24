"""A TensorFlow function, lowered to StableHLO and compiled for a grid.

Ops that XLA lacks run on the host: beforehand if they depend on no variable, and
otherwise afterwards.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import tensorflow as tf

from lingo import errors, startup
from lingo.core import context, graphs, tf_internals
from lingo.runtime.parallel import cutting, executors
from lingo.runtime.parallel.mesh import grid as grid_lib
from lingo.runtime.parallel.mesh import jax_internals
from lingo.runtime.parallel.mesh.sharding import Splits
from lingo.runtime.step import flops

_HOST_DTYPES = (tf.string, tf.resource)
_ONLY_FOR_XLA = ('XlaCustomCallV2', 'XlaOptimizationBarrier')

# From the held and the fed tensors, to those that stay on the grid and a nest of results.
Function = Callable[[list[tf.Tensor], list[tf.Tensor]], tuple[list[tf.Tensor], Any]]


class Refused(errors.ConfigError):
  """XLA cannot compile the part of a function that depends on variables."""

  def __init__(self, cause: str) -> None:
    super().__init__(
      f'This model cannot run on a mesh: XLA cannot compile it ({cause}). Give '
      '--mesh=none.'
    )
    self.cause = cause


class Program:
  """A function, compiled for a grid.

  Attributes:
    graph: The function as one device would run it.
    text: The StableHLO of the part that runs on the grid.
    arguments: What that takes, with their shardings: first the held arrays.
    outputs: What it gives: first those that stay on the grid.
    compiled: JAX's executable.
    needs_host: Whether any op runs outside that.
  """

  def __init__(
    self,
    grid: grid_lib.Grid,
    fn: Function,
    held: Sequence[Any],
    fed: Sequence[Any],
    kept: Sequence[Splits] = (),
    donates: bool = False,
  ) -> None:
    """All processes make it together.

    Args:
      grid: Where it runs.
      fn: What it computes.
      held: The arrays on the grid that it reads, or their specs.
      fed: Its other arguments, which may also be on the host.
      kept: The layout of each tensor that stays on the grid.
      donates: Whether those take the memory of `held`.
    """
    self._grid, self._held, self._kept = grid, len(held), len(kept)
    self._is_new = True
    self._early: cutting.Piece | None = None
    self._late: cutting.Piece | None = None
    with grid.team.WithoutDeadline(), startup.NoCollection():
      function, self._inputs, self._results = self._Trace(fn, [*held, *fed])
      self._taken, self._given = self._inputs, self._results
      ends = graphs.Downstream(cutting.Order(self.graph), self._inputs[: len(held)])
      if lacking := set(filter(_NeedsHost, self.graph.get_operations())):
        function = self._Cut(lacking, ends)
      self.needs_host = bool(lacking)
      self.text = _Lowered(function, self._taken)
      startup.ReleaseMemory()
      known = cutting.Bind(self._inputs, [*held, *fed])
      self.arguments = [grid.Spec(x, _SplitsOf(known.get(x.name))) for x in self._taken]
      self.outputs = [
        grid.Spec(x, kept[i] if i < len(kept) else ())
        for i, x in enumerate(_ResultSpecs(self.text, self._given))
      ]
      with _BlamingMemory():
        self.compiled = jax_internals.Compile(
          self.text,
          grid.mesh,
          self.arguments,
          self.outputs,
          len(held) * donates,
          os.environ.get('TF_DETERMINISTIC_OPS') != '0',
        )
    startup.ReleaseMemory()

  def _Trace(self, fn: Function, args: list[Any]) -> tuple[Any, list[Any], list[Any]]:
    found: list[Any] = []

    def Flat(*given: tf.Tensor) -> list[tf.Tensor]:
      with context.Changed(mesh=self._grid.ambient):
        kept, self._nest = fn(list(given[: self._held]), list(given[self._held :]))
      leaves = [x for x in tf.nest.flatten(self._nest) if x is not None]
      found[:] = list(given), [tf.identity(x) for x in (*kept, *leaves)]
      return found[1]

    function = executors.Function(Flat, xla=True)
    self.graph = function.get_concrete_function(*map(_TensorSpec, args)).graph
    return function, *found

  def _Cut(self, lacking: set[tf.Operation], dependent: set[tf.Operation]) -> Any:
    """Sets the parts for the host apart, and returns the function of the rest."""
    order = cutting.Order(self.graph)
    given = {x.op for x in self._inputs}
    needed = graphs.Upstream((x.op for x in self._results), lambda op: op not in given)
    _Refuse(op for op in lacking - needed - given if _HasEffect(op))
    lacking &= needed
    early = _Early(
      lacking - dependent, sorted(needed - dependent, key=order.__getitem__)
    )
    sources = [x for op in lacking & dependent for x in op.outputs]
    late = graphs.Downstream(order, sources) & needed
    if any(x.op in late for x in self._results[: self._kept]) or any(
      inner.type in _ONLY_FOR_XLA for op in late for inner in flops.Inside(op)
    ):
      _Refuse(lacking & dependent)

    def Part(ends: Iterable[tf.Tensor], members: set[Any]) -> tuple[Any, Any, Any]:
      """Returns the ops behind `ends`, what they take from outside, and `ends`."""
      outputs = _Distinct(x for x in ends if x.op in members)
      ops = graphs.Upstream((x.op for x in outputs), members.__contains__)
      taken = _Distinct(x for op in ops for x in op.inputs if x.op not in ops)
      return sorted(ops, key=order.__getitem__), sorted(taken, key=_Name), outputs

    after = Part(self._results, late)
    constants = {op for op in early - lacking if op.type == 'Const'}
    ops, taken, self._given = Part(
      [*self._results, *after[1]], needed - late - (early - constants)
    )
    self._taken = _Distinct([*self._inputs[: self._held], *taken])
    before = Part([*self._results, *after[1], *taken], early)
    if unknown := [x.op for x in taken if not x.shape.is_fully_defined()]:
      _Refuse(unknown)
    self._early, self._late = (
      cutting.Piece(*part, 'host', xla=False) if part[0] else None
      for part in (before, after)
    )

    def Rest(*given: tf.Tensor) -> list[tf.Tensor]:
      values = cutting.Bind(self._taken, list(given))
      if ops:
        cutting.Replay(ops, values)
      return [values[x.name] for x in self._given]

    return executors.Function(Rest, xla=True)

  def Start(
    self, held: Sequence[jax.Array], fed: Sequence[Any]
  ) -> tuple[list[jax.Array], Callable[[], Any]]:
    """Returns the arrays that stay, and a function that waits for the results."""
    grid, values = self._grid, cutting.Bind(self._inputs, [*held, *fed])
    self._OnHost(self._early, values)
    arguments = [
      x if isinstance(x := values[taken.name], jax.Array) else grid.Spread(x)
      for taken in self._taken
    ]
    is_new, self._is_new = self._is_new, False
    with grid.Exchange(is_new), _BlamingMemory():
      outputs = self.compiled(*arguments)
      if grid.team.count > 1:
        jax.block_until_ready(outputs)
    values.update(cutting.Bind(self._given, outputs))

    def Results() -> Any:
      with _BlamingMemory():
        self._OnHost(self._late, values)
        found = (self._Whole(values[x.name]) for x in self._results[self._kept :])
        return tf.nest.map_structure(
          lambda x: x if x is None else next(found), self._nest
        )

    return outputs[: self._kept], Results

  def _OnHost(self, piece: cutting.Piece | None, values: dict[str, Any]) -> None:
    if piece:
      given = {x.name: tf.constant(self._Whole(values[x.name])) for x in piece.inputs}
      piece(given)
      values.update({x.name: given[x.name] for x in piece.outputs})

  def _Whole(self, x: Any) -> Any:
    if isinstance(x, jax.Array):
      return self._grid.Gather(x)[()]
    return x.numpy() if tf.is_tensor(x) else x


def _Early(lacking: set[tf.Operation], free: list[tf.Operation]) -> set[tf.Operation]:
  """Returns the ops to run on the host first. `free` are all that could, in order."""
  ends, members = set(lacking), set(free)
  for (
    op
  ) in free:  # The host goes on until a shape is known, as after `tf.ensure_shape`.
    if any(x.op in ends and not x.shape.is_fully_defined() for x in op.inputs):
      ends.add(op)
  for op in graphs.Upstream(ends, members.__contains__):
    for i, x in enumerate(op.inputs):
      if x.op.type in _ONLY_FOR_XLA:  # A layout means nothing there.
        tf_internals.SetInput(op, i, x.op.inputs[x.value_index])
  return graphs.Upstream(ends, members.__contains__)


def _Lowered(function: Any, arguments: Sequence[tf.Tensor]) -> str:
  try:
    return tf_internals.StableHlo(function, list(map(_TensorSpec, arguments)))
  except ValueError as e:
    raise Refused(tf_internals.LoweringRefusal(e)) from None


def _ResultSpecs(text: str, results: Sequence[tf.Tensor]) -> list[tf.TensorSpec]:
  """XLA may know shapes that TensorFlow does not, as it does after a loop."""
  signature = re.findall(r'func\.func @main\(.*\) -> (.*)', text)
  shapes = re.findall(r'tensor<((?:[\d?]+x)*)', ''.join(signature))
  if any('?' in shape for shape in shapes):
    raise Refused('the shape of a result depends on the data')
  return [
    tf.TensorSpec(list(map(int, shape.split('x')[:-1])), x.dtype)
    for shape, x in zip(shapes, results, strict=True)
  ]


def _NeedsHost(op: tf.Operation) -> bool:
  if op.type == 'Placeholder':  # An argument, or something captured.
    captured = (x.op for x in op.graph.internal_captures)
    return op.outputs[0].dtype in _HOST_DTYPES or op in captured
  if any(x.dtype in _HOST_DTYPES for x in (*op.inputs, *op.outputs)):
    return op.type not in ('Assert', 'Const')
  return any(map(_Lacks, (inner.type for inner in flops.Inside(op))))


@functools.cache
def _Lacks(kind: str) -> bool:
  return kind != 'Placeholder' and not tf_internals.Kernels(kind, 'XLA_CPU_JIT')


def _HasEffect(op: tf.Operation) -> bool:
  inner = flops.Inside(op)
  return any(
    x.op_def.is_stateful and not x.outputs and x.type != 'Assert' for x in inner
  )


def _Refuse(ops: Iterable[tf.Operation]) -> None:
  names = [
    f'{next((x.type for x in flops.Inside(op) if _Lacks(x.type)), op.type)} at {op.name}'
    for op in ops
  ]
  if names:
    raise Refused(errors.Listed(sorted(names)))


@contextlib.contextmanager
def _BlamingMemory() -> Iterator[None]:
  try:
    yield
  except (jax.errors.JaxRuntimeError, ValueError) as e:
    if jax_internals.IsOutOfMemory(e):
      raise MemoryError(str(e).partition('\n')[0]) from None
    raise


def _TensorSpec(x: Any) -> tf.TensorSpec:
  return tf.TensorSpec(x.shape, tf.as_dtype(x.dtype))


def _SplitsOf(x: Any) -> Splits:
  return tuple(x.sharding.spec) if hasattr(x, 'sharding') else ()


def _Name(x: tf.Tensor) -> str:
  return x.name


def _Distinct(tensors: Iterable[tf.Tensor]) -> list[tf.Tensor]:
  return list({x.name: x for x in tensors}.values())


def Signature(fed: Sequence[np.ndarray | jax.Array]) -> tuple[Any, ...]:
  """Equal for arguments that one program can take."""
  return tuple((x.shape, tf.as_dtype(x.dtype)) for x in fed)
