"""Splits a batch into parts, and adds up their contributions in a loop."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lingo.core import NestedMap, context
from lingo.data import base_input
from lingo.runtime.step import gradients


class Part(NamedTuple):
  batch: NestedMap
  first_row: tf.Tensor

  @classmethod
  def Of(cls, batch: NestedMap, span: range) -> 'Part':
    rows = base_input.SliceRows(batch, span.start, span.stop)
    return cls(rows, tf.constant(span.start, tf.int64))

  @property
  def rows(self) -> context.Rows:
    return context.Rows(self.first_row, base_input.NumRows(self.batch))


class Stack(NamedTuple):
  """Parts of one size, along a new first axis. Scalars of the batch stay as they are."""

  batch: NestedMap
  first_rows: np.ndarray

  def At(self, index: Any) -> Part:
    batch = self.batch.Transform(lambda x: tf.gather(x, index) if x.shape.rank else x)
    return Part(batch, tf.gather(tf.constant(self.first_rows, tf.int64), index))


def Spans(rows: int, count: int) -> list[range]:
  """Returns `count` contiguous shares of so many rows. Their sizes differ by 1 at most."""
  return [range(rows * i // count, rows * (i + 1) // count) for i in range(count)]


def Indices(spans: Sequence[range]) -> list[np.ndarray]:
  """Returns, for each size, the rows of the spans that have it."""
  sizes = sorted(set(map(len, spans)))
  return [np.array([span for span in spans if len(span) == size]) for size in sizes]


def Stacks(batch: NestedMap, spans: Sequence[range]) -> list[Stack]:
  def Taken(rows: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    return tf.gather(x, rows) if x.shape.rank else x

  return [
    Stack(batch.Transform(functools.partial(Taken, rows)), rows[:, 0])
    for rows in Indices(spans)
  ]


def Accumulate(
  function: Any, args: Sequence[Any], stacks: Sequence[Stack], xla: bool
) -> gradients.Contribution:
  """Returns the whole's contribution, given the `tf.function` of `(*args, part)`.

  The model is traced and compiled once for each stack, however many parts that has.
  """
  if tf.config.functions_run_eagerly():
    parts = (stack.At(i) for stack in stacks for i in range(len(stack.first_rows)))
    return gradients.Combine([function(*args, part) for part in parts])
  sums: Any = None
  for stack in stacks:
    traced = function.get_concrete_function(*args, stack.At(0))
    like = traced.structured_outputs
    if sums is None:
      sums = tf.nest.map_structure(lambda x: tf.zeros(x.shape), like)
    sums = _Loop(traced, args, stack, sums, xla)
  means = gradients.MapMeans(gradients.Averaged, sums)
  return tf.nest.map_structure(lambda x, y: tf.cast(x, y.dtype), means, like)


def _Loop(traced: Any, args: Sequence[Any], stack: Stack, sums: Any, xla: bool) -> Any:
  @tf.function(jit_compile=xla, autograph=False)
  def Add(args: Sequence[Any], part: Part, sums: Any) -> Any:
    found = gradients.MapMeans(gradients.Weighted, traced(*args, part))
    return tf.nest.map_structure(tf.add, sums, found)

  count = len(stack.first_rows)
  return tf.while_loop(
    lambda index, _: index < count,
    lambda index, sums: (index + 1, Add(args, stack.At(index), sums)),
    (tf.constant(0), sums),
    parallel_iterations=1,
    maximum_iterations=count,
  )[1]
