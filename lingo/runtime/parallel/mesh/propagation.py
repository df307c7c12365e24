"""Chooses the layout of each op's operands and results, from those of its inputs.

Left to itself, DTensor picks layouts that it then cannot compile. Here an op is described
as an einsum is: axes with the same label are split alike, and those with None stay whole.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import tensorflow as tf

from lingo.runtime.parallel.mesh.sharding import Splits

Labels = list[Hashable]


class Signature(NamedTuple):
  """Inputs past the end of `inputs` stay whole. All results have the same labels."""

  inputs: list[Labels]
  result: Labels


def _Axes(x: tf.Tensor, whole: Sequence[int] = ()) -> Labels:
  rank = x.shape.rank
  return [None if i in whole or i - rank in whole else i for i in range(rank)]


def _Given(x: tf.Tensor) -> list[int]:
  return tf.get_static_value(x).reshape(-1).tolist()


def _Elementwise(op: tf.Operation) -> Signature:
  def Aligned(x: tf.Tensor) -> Labels:
    return list(range(-x.shape.rank, 0))

  return Signature(list(map(Aligned, op.inputs)), Aligned(op.outputs[0]))


def _Reduction(op: tf.Operation) -> Signature:
  x, axes = op.inputs
  kept = _Axes(x, _Given(axes))
  if not op.get_attr('keep_dims'):
    kept = [label for label in kept if label is not None]
  return Signature([_Axes(x)], kept)


def _ArgMax(op: tf.Operation) -> Signature:
  labels = _Axes(op.inputs[0], _Given(op.inputs[1]))
  return Signature([labels], [label for label in labels if label is not None])


def _Cumsum(op: tf.Operation) -> Signature:
  labels = _Axes(op.inputs[0], _Given(op.inputs[1]))
  return Signature([labels], labels)


def _Unchanged(op: tf.Operation) -> Signature:
  """For an op that cuts or joins: only the axes whose size it keeps may be split."""
  out = op.outputs[0].shape
  operands = op.inputs[:-1] if op.type == 'ConcatV2' else op.inputs[:1]
  changed = [i for i, n in enumerate(out) if any(x.shape[i] != n for x in operands)]
  if op.type == 'ConcatV2':
    changed += _Given(op.inputs[-1])
  labels = _Axes(op.outputs[0], changed)
  return Signature([labels] * len(operands), labels)


def _MatMul(op: tf.Operation) -> Signature:
  flags = ('transpose_a', 'transpose_b') if op.type == 'MatMul' else ('adj_x', 'adj_y')

  def Of(x: tf.Tensor, last: str, is_swapped: bool = False) -> Labels:
    return [*range(2 - x.shape.rank, 0), *(last[::-1] if is_swapped else last)]

  inputs = map(Of, op.inputs, ('ik', 'kj'), map(op.get_attr, flags))
  return Signature(list(inputs), Of(op.outputs[0], 'ij'))


def _Einsum(op: tf.Operation) -> Signature:
  terms, result = op.get_attr('equation').decode().split('->')
  return Signature(list(map(list, terms.split(','))), list(result))


def _Reshape(op: tf.Operation) -> Signature:
  """Axes correspond if as many elements come before each."""

  def Starts(x: tf.Tensor) -> Labels:
    return [math.prod(x.shape[:i]) if n > 1 else None for i, n in enumerate(x.shape)]

  old, new = Starts(op.inputs[0]), Starts(op.outputs[0])
  return Signature([[label if label in new else None for label in old]], new)


def _OneHot(op: tf.Operation) -> Signature:
  labels = _Axes(op.inputs[0])
  if op.get_attr('axis') not in (-1, len(labels)):
    return Signature([], [None] * (len(labels) + 1))
  return Signature([labels], [*labels, None])


def _Gather(op: tf.Operation) -> Signature:
  table, ids, axis = op.inputs
  if _Given(axis) != [0] or op.get_attr('batch_dims'):
    return Signature([], [None] * op.outputs[0].shape.rank)
  rest: Labels = [None] * (table.shape.rank - 1)
  return Signature([['rows', *rest], _Axes(ids)], _Axes(ids) + rest)


def _SegmentSum(op: tf.Operation) -> Signature:
  x, ids, _ = op.inputs
  rest = [None] * (x.shape.rank - ids.shape.rank)
  return Signature([[*_Axes(ids), *rest], _Axes(ids)], [None, *rest])


_ELEMENTWISE = """
  Abs Add AddN AddV2 Cast Ceil Cos DivNoNan Elu Equal Erf Erfc Exp Expm1 Floor FloorDiv
  FloorMod Greater GreaterEqual IsFinite IsInf IsNan LeakyRelu LeakyReluGrad Less
  LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul MulNoNan Neg
  NotEqual Pow RealDiv Reciprocal ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad Round
  Rsqrt RsqrtGrad SelectV2 Selu Sigmoid SigmoidGrad Sign Sin Softplus Sqrt SqrtGrad
  Square SquaredDifference Sub Tanh TanhGrad
"""
SIGNATURES: dict[str, Callable[[tf.Operation], Signature]] = {
  **dict.fromkeys(_ELEMENTWISE.split(), _Elementwise),
  **dict.fromkeys(('Softmax', 'LogSoftmax'), _Elementwise),
  **dict.fromkeys(('Sum', 'Mean', 'Min', 'Max', 'All', 'Any'), _Reduction),
  **dict.fromkeys(('ConcatV2', 'Slice', 'Tile'), _Unchanged),
  **dict.fromkeys(('MatMul', 'BatchMatMulV2'), _MatMul),
  **dict.fromkeys(('Const', 'Fill'), lambda op: Signature([], _Axes(op.outputs[0]))),
  'ArgMax': _ArgMax,
  'Cumsum': _Cumsum,
  'Einsum': _Einsum,
  'GatherV2': _Gather,
  'OneHot': _OneHot,
  'Reshape': _Reshape,
  'Transpose': lambda op: Signature([_Axes(op.inputs[0])], [*_Given(op.inputs[1])]),
  'UnsortedSegmentSum': _SegmentSum,
}


def Choose(
  op: tf.Operation, given: Sequence[Splits], mesh: dict[str, int]
) -> tuple[list[Splits], Splits]:
  """Returns how the op's inputs must be split, and how its results then are."""
  inputs, result = SIGNATURES[op.type](op)
  inputs += [[None] * x.shape.rank for x in op.inputs[len(inputs) :]]
  tensors, labelled = [*op.inputs, op.outputs[0]], [*inputs, result]
  # An axis of size 1 is broadcast.
  labelled = [
    [None if n == 1 else label for label, n in zip(labels, x.shape, strict=True)]
    for labels, x in zip(labelled, tensors, strict=True)
  ]
  sizes: dict[Hashable, int] = {}
  for labels, x in zip(labelled, tensors, strict=True):
    sizes |= {
      k: math.gcd(n, sizes.get(k, 0)) for k, n in zip(labels, x.shape, strict=True)
    }
  # The largest operand is the last to be moved.
  order = sorted(range(len(given)), key=lambda i: -tensors[i].shape.num_elements())
  everywhere = [k for k in labelled[-1] if all(k in labels for labels in labelled)]
  chosen: dict[Hashable, str] = {}
  for axis, count in mesh.items():
    wanted = [labelled[i][given[i].index(axis)] for i in order if axis in given[i]]
    if len(set(wanted)) > 1 and op.type == 'BatchMatMulV2':
      wanted[:0] = everywhere  # Devices then take whole matrices, as suits Muon.
    fitting = (
      k for k in wanted if k is not None and k not in chosen and sizes[k] % count == 0
    )
    if (label := next(fitting, None)) is not None:
      chosen[label] = axis
  *needed, found = (tuple(map(chosen.get, labels)) for labels in labelled)
  return needed, found
