"""Follows the edges of a traced graph."""

from collections.abc import Callable, Iterable

import tensorflow as tf


def Downstream(
  ops: Iterable[tf.Operation], sources: Iterable[tf.Tensor]
) -> set[tf.Operation]:
  """Returns the ops of `sources`, and those of `ops` that depend on them."""
  found = {x.op for x in sources}
  for op in ops:
    if any(x.op in found for x in op.inputs):
      found.add(op)
  return found


def Upstream(
  ends: Iterable[tf.Operation],
  keep: Callable[[tf.Operation], bool] = lambda op: True,
  inputs: Callable[[tf.Operation], Iterable[tf.Tensor]] = lambda op: op.inputs,
) -> set[tf.Operation]:
  """Returns `ends` and all that feeds them, stopping at ops that `keep` refuses."""
  found, waiting = set(), list(ends)
  while waiting:
    if (op := waiting.pop()) not in found and keep(op):
      found.add(op)
      waiting += [x.op for x in inputs(op)]
  return found
