"""Walks traced graphs, and counts the arithmetic in them."""

import math
from collections.abc import Iterator

import tensorflow as tf

from lingo.core import tf_internals

_CALLS = ('PartitionedCall', 'StatefulPartitionedCall')
_SWITCHES = ('Case', 'StatelessCase')
_LOOPS = ('While', 'StatelessWhile')


def Operations(graph: tf.Graph) -> Iterator[tf.Operation]:
  """Yields each op of `graph`, and of each function it calls, once for every call."""
  for op in graph.get_operations():
    yield from _Inside(op)


def Distinct(graph: tf.Graph) -> Iterator[tf.Operation]:
  """Like `Operations`, but enters each function only once."""
  graphs = [graph]
  for one in graphs:
    for op in one.get_operations():
      if (called := _Called(op)) is None:
        yield op
      elif called not in graphs:
        graphs.append(called)


def _Called(op: tf.Operation) -> tf.Graph | None:
  if op.type in _SWITCHES and len(op.get_attr('branches')) == 1:
    return tf_internals.FunctionGraph(op, 'branches')
  return tf_internals.FunctionGraph(op) if op.type in _CALLS else None


def _Inside(op: tf.Operation) -> Iterator[tf.Operation]:
  called = _Called(op)
  yield from [op] if called is None else Operations(called)


def Inside(op: tf.Operation) -> Iterator[tf.Operation]:
  """Yields `op`, and each op of its functions, loops and branches."""
  yield op
  kinds = *_CALLS, *_LOOPS, *_SWITCHES, 'If', 'StatelessIf'
  for name in 'f', 'cond', 'body', 'then_branch', 'else_branch', 'branches':
    if op.type in kinds and name in op.node_def.attr:
      for graph in tf_internals.FunctionGraphs(op, name):
        for inner in graph.get_operations():
          yield from Inside(inner)


def OfOperation(op: tf.Operation) -> float:
  return sum(map(_Flops, _Inside(op)))


def CountFlops(graph: tf.Graph) -> float:
  """The multiplications and additions in matrix products and convolutions.

  A loop counts if it has a fixed number of turns.
  """
  return sum(map(_Flops, Operations(graph)))


def _Flops(op: tf.Operation) -> float:
  if op.type in _LOOPS and (body := tf_internals.FunctionGraph(op, 'body')):
    return max(0, int(tf.get_static_value(op.inputs[1]) or 0)) * CountFlops(body)
  if not op.type.startswith(('MatMul', 'BatchMatMul', 'Conv2D', 'Einsum')):
    return 0
  inputs, out = [x.shape for x in op.inputs], op.outputs[0].shape
  if not all(shape.is_fully_defined() for shape in (*inputs, out)):
    return 0
  if op.type == 'Einsum':
    terms = op.get_attr('equation').decode().split('->')[0].split(',')
    sizes = {
      c: n
      for t, s in zip(terms, inputs, strict=True)
      for c, n in zip(t, s, strict=False)
    }
    return 2 * math.prod(sizes.values())
  if op.type.startswith('Conv2D'):
    kernel = out if op.type.endswith('Filter') else inputs[1]
    result = out if op.type == 'Conv2D' else inputs[2]
    return 2 * result.num_elements() * kernel[:3].num_elements()
  transposed = op.get_attr('transpose_a' if op.type == 'MatMul' else 'adj_x')
  return 2 * out.num_elements() * inputs[0][-2 if transposed else -1]
