"""Rewrites a traced graph into the ops that DTensor shards correctly.

DTensor crashes on some ops and gets others wrong, so it is given only those that
`propagation` lists, and others are spelled with these where they can be.
"""

import re
import string
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo.core import graphs, tf_internals
from lingo.runtime.parallel import cutting
from lingo.runtime.parallel.mesh import propagation

_CALLS = ('PartitionedCall', 'StatefulPartitionedCall')
_COPIES = ('Identity', 'IdentityN', 'StopGradient', 'EnsureShape', 'PreventGradient')
_HARMLESS = ('Assert', 'If', 'PrintV2', 'ReadVariableOp')  # `If` guards assertions.
_SELU_SLOPE, _SELU_DEPTH = 1.0507009873554805, 1.7580993408473768
_MASKS = ('begin', 'end', 'ellipsis', 'new_axis', 'shrink_axis')
_DTYPES = (tf.float32, tf.bfloat16, tf.float16, tf.int32, tf.int64, tf.bool)
_LARGEST_FOLDED = 16


def Lower(graph: tf.Graph, arguments: Any, results: Any) -> tuple[tf.Graph, Any, Any]:
  """Takes and returns what `cutting.Trace` gives.

  Calls are inlined, and shapes become constants. Assertions go, as they do under XLA.
  """

  def Run(*given: Any) -> Any:
    ends = _Inline(graph, cutting.Bind(arguments, given), tf.nest.flatten(results))
    return tf.nest.pack_sequence_as(results, ends)

  return cutting.Trace(Run, *arguments)


def _Inline(
  graph: tf.Graph, values: dict[str, tf.Tensor], ends: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
  here = tf.compat.v1.get_default_graph()
  for outside, inside in graph.captures:
    if inside.name not in values:
      values[inside.name] = here.capture(outside)
  needed = graphs.Upstream(
    (x.op for x in ends), lambda op: op.outputs[0].name not in values
  )
  for op in cutting.Order(graph):
    if op in needed:
      inputs = [values[x.name] for x in op.inputs]
      values |= cutting.Bind(op.outputs, _Emit(op, inputs))
  return [values[x.name] for x in ends]


def _Emit(op: tf.Operation, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
  if op.type in _COPIES:
    return inputs
  if op.type in _CALLS:
    body = tf_internals.FunctionGraph(op)
    assert body is not None
    return _Inline(body, cutting.Bind(body.inputs, inputs), body.outputs)
  found = None
  if op.type in _RULES and all(x.shape.is_fully_defined() for x in inputs):
    found = _RULES[op.type](op, *inputs)
  found = tf_internals.CopyOp(op, inputs).outputs if found is None else found
  return [_Folded(x) for x in tf.nest.flatten(found)]


def _Folded(x: tf.Tensor) -> tf.Tensor:
  is_shape = x.dtype.is_integer and (x.shape.num_elements() or 0) <= _LARGEST_FOLDED
  if (
    is_shape and x.op.type != 'Const' and all(i.op.type == 'Const' for i in x.op.inputs)
  ):
    value = tf_internals.TryToEvaluate(x)
    return x if value is None else tf.constant(value, x.dtype)
  return x


def _Shapes(op: tf.Operation, *inputs: tf.Tensor) -> Any:
  return [tf.constant(x.shape.as_list(), op.get_attr('out_type')) for x in inputs]


def _Select(op: tf.Operation, *inputs: tf.Tensor) -> Any:
  """DTensor's needs operands of one rank."""
  rank = max(x.shape.rank for x in inputs)
  return tf.where(
    *(
      x
      if x.shape.rank == rank
      else tf.reshape(x, [1] * (rank - x.shape.rank) + x.shape)
      for x in inputs
    )
  )


def _Box(op: tf.Operation, shape: Sequence[int], *bounds: tf.Tensor) -> Any:
  """Returns the start and size on each axis of a strided slice that is a plain one."""
  begin, end, strides = map(tf.get_static_value, bounds)
  if begin is None or end is None or strides is None or (strides != 1).any():
    return None
  index: list[Any] = []
  for i in range(len(begin)):
    on = {k for k in _MASKS if op.get_attr(f'{k}_mask') >> i & 1}
    if 'ellipsis' in on:
      index.append(...)
    elif 'new_axis' in on:
      continue
    elif 'shrink_axis' in on:
      index.append(slice(begin[i], begin[i] + 1 or None))
    else:
      index.append(
        slice(None if 'begin' in on else begin[i], None if 'end' in on else end[i])
      )
  at = index.index(...) if ... in index else len(index)
  given = len(index) - index.count(...)
  index[at : at + 1] = [slice(None)] * (len(shape) - given)
  spans = [range(n)[part] for n, part in zip(shape, index, strict=True)]
  return [span.start for span in spans], [len(span) for span in spans]


def _StridedSlice(op: tf.Operation, x: tf.Tensor, *bounds: tf.Tensor) -> Any:
  """DTensor's corrupts memory."""
  if x.op.type == 'Const' or not (box := _Box(op, x.shape, *bounds)):
    return None
  shape = tf_internals.CopyOp(op, [x, *bounds]).outputs[0].shape
  return tf.reshape(x if box[1] == x.shape else tf.slice(x, *box), shape)


def _StridedSliceGrad(op: tf.Operation, *inputs: tf.Tensor) -> Any:
  shape, grad = tf.get_static_value(inputs[0]), inputs[-1]
  if shape is None or not (box := _Box(op, shape, *inputs[1:-1])):
    return None
  pads = [[a, n - a - size] for n, a, size in zip(shape, *box, strict=True)]
  return _Padded(tf.reshape(grad, box[1]), pads)


def _Padded(x: tf.Tensor, pads: Any) -> tf.Tensor:
  for axis, (before, after) in enumerate(pads):
    if before or after:
      shape = x.shape.as_list()
      first, last = (
        [tf.zeros([*shape[:axis], n, *shape[axis + 1 :]], x.dtype)] if n else []
        for n in (before, after)
      )
      x = tf.concat([*first, x, *last], axis)
  return x


def _Cut(x: tf.Tensor, axis: int, sizes: Sequence[int]) -> list[tf.Tensor]:
  parts, start, shape = [], [0] * x.shape.rank, x.shape.as_list()
  for shape[axis] in sizes:
    parts.append(tf.slice(x, list(start), list(shape)))
    start[axis] += shape[axis]
  return parts


def _Split(op: tf.Operation, *inputs: tf.Tensor) -> Any:
  x, axis = inputs[::-1] if op.type == 'Split' else inputs[::2]
  if (at := tf.get_static_value(axis)) is None:
    return None
  return _Cut(
    x, int(at), [y.shape[at] for y in tf_internals.CopyOp(op, inputs).outputs]
  )


def _Unpack(op: tf.Operation, x: tf.Tensor) -> Any:
  axis, shape = op.get_attr('axis'), x.shape.as_list()
  return [tf.reshape(y, shape) for y in _Cut(x, axis, [1] * shape.pop(axis))]


def _Pack(op: tf.Operation, *inputs: tf.Tensor) -> Any:
  shape = inputs[0].shape.as_list()
  axis = op.get_attr('axis') % (len(shape) + 1)
  shape.insert(axis, 1)
  parts = [_Folded(tf.reshape(x, shape)) for x in inputs]
  return tf.concat(parts, axis) if len(parts) > 1 else parts


def _Reshape(op: tf.Operation, *inputs: tf.Tensor) -> Any:
  shape = tf_internals.CopyOp(op, inputs).outputs[0].shape
  if not shape.is_fully_defined():
    return None
  return inputs[0] if shape == inputs[0].shape else tf.reshape(inputs[0], shape)


def _BroadcastTo(op: tf.Operation, x: tf.Tensor, wanted: tf.Tensor) -> Any:
  if (shape := tf.get_static_value(wanted)) is None:
    return None
  x = tf.reshape(x, [1] * (len(shape) - x.shape.rank) + x.shape.as_list())
  return tf.tile(x, shape // x.shape.as_list()) if len(shape) else x


def _Pad(op: tf.Operation, x: tf.Tensor, pads: tf.Tensor) -> Any:
  return None if (given := tf.get_static_value(pads)) is None else _Padded(x, given)


def _Einsum(op: tf.Operation, *inputs: tf.Tensor) -> Any:
  """Gives letters to the axes of an ellipsis."""
  equation = op.get_attr('equation').decode()
  spare = ''.join(c for c in string.ascii_letters if c not in equation)
  (out,) = tf_internals.CopyOp(op, inputs).outputs
  *terms, result = (
    term.replace('...', spare[: max(0, x.shape.rank - len(term) + 3)][::-1])
    for term, x in zip(re.split(',|->', equation), [*inputs, out], strict=True)
  )
  return tf.raw_ops.Einsum(inputs=inputs, equation=f'{",".join(terms)}->{result}')


def _SparseXent(op: tf.Operation, logits: tf.Tensor, ids: tf.Tensor) -> Any:
  return _Xent(op, logits, tf.one_hot(ids, logits.shape[-1], dtype=logits.dtype))


def _Xent(op: tf.Operation, logits: tf.Tensor, labels: tf.Tensor) -> Any:
  logs = tf.nn.log_softmax(logits)
  return -tf.reduce_sum(labels * logs, -1), tf.exp(logs) - labels


def _IsLast(op: tf.Operation) -> bool:
  return op.get_attr('data_format') == b'NHWC'


# Each returns what takes the place of an op's results, or None to keep the op.
_RULES: dict[str, Any] = {
  'Shape': _Shapes,
  'ShapeN': _Shapes,
  'Size': lambda op, x: tf.constant(x.shape.num_elements(), op.get_attr('out_type')),
  'Rank': lambda op, x: tf.constant(x.shape.rank),
  'SelectV2': _Select,
  'Select': lambda op, c, x, y: tf.where(c, x, y) if c.shape == x.shape else None,
  'Reshape': _Reshape,
  'Squeeze': _Reshape,
  'ExpandDims': _Reshape,
  'Split': _Split,
  'SplitV': _Split,
  'Unpack': _Unpack,
  'Pack': _Pack,
  'Pad': _Pad,
  'SoftplusGrad': lambda op, grad, x: grad * tf.sigmoid(x),
  'EluGrad': lambda op, grad, y: grad * (tf.minimum(y, 0) + 1),
  'SeluGrad': lambda op, grad, y: tf.where(
    y < 0, grad * (y + _SELU_DEPTH), grad * _SELU_SLOPE
  ),
  'Einsum': _Einsum,
  'SoftmaxCrossEntropyWithLogits': _Xent,
  'SparseSoftmaxCrossEntropyWithLogits': _SparseXent,
  'BiasAdd': lambda op, x, b: x + b if _IsLast(op) else None,
  'BiasAddGrad': lambda op, x: (
    tf.reduce_sum(x, list(range(x.shape.rank - 1))) if _IsLast(op) else None
  ),
  'BroadcastTo': _BroadcastTo,
  'ZerosLike': lambda op, x: tf.zeros(x.shape, x.dtype),
  'OnesLike': lambda op, x: tf.ones(x.shape, x.dtype),
  'StridedSlice': _StridedSlice,
  'StridedSliceGrad': _StridedSliceGrad,
}


def IsShardable(op: tf.Operation) -> bool:
  return op.type in propagation.SIGNATURES and all(
    x.shape.is_fully_defined()
    and (x.dtype in _DTYPES or (x.dtype == tf.float64 and x.shape.rank == 0))
    for x in (*op.inputs, *op.outputs)
  )


def HasEffect(op: tf.Operation) -> bool:
  """Whether dropping the op, or running it apart in each worker, changes the result."""
  return op.op_def.is_stateful and op.type not in _HARMLESS
