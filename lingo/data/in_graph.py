"""Batches as tensors of a `tf.Graph`, of which each `Session.run` gives the next."""

import concurrent.futures
import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core

SCOPE = 'lingo_source'  # Of the ops of `Iterator`.


def IsBuilding() -> bool:
  return not tf.compat.v1.executing_eagerly_outside_functions()


class Iterator:
  """Reads a dataset. It starts when it is first read, so it needs no initializer."""

  def __init__(self, dataset: tf.data.Dataset) -> None:
    self._dataset, self._has_started = dataset, False
    with tf.name_scope(SCOPE):
      self._iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
    tf.compat.v1.add_to_collection(
      (SCOPE,), self
    )  # A tuple is left out of a MetaGraph.

  def Restart(self) -> None:
    self._has_started = False

  def get_next(self) -> Any:
    def IsFirst() -> np.bool_:
      had_started, self._has_started = self._has_started, True
      return np.bool_(not had_started)

    def Start() -> tf.Tensor:
      with tf.control_dependencies([self._iterator.make_initializer(self._dataset)]):
        return tf.constant(True)

    with tf.name_scope(SCOPE):
      is_first = tf.reshape(tf.numpy_function(IsFirst, [], tf.bool), [])
      with tf.control_dependencies(
        [tf.cond(is_first, Start, lambda: tf.constant(False))]
      ):
        return self._iterator.get_next()


def Restart(graph: tf.Graph) -> None:
  """Readies every `Iterator` of a graph for a new session."""
  for iterator in graph.get_collection((SCOPE,)):
    iterator.Restart()


def Batch(
  fetch: Callable[[], core.NestedMap | None],
  example: Callable[[], core.NestedMap],
  is_fixed: bool,
) -> core.NestedMap:
  """Returns tensors that `fetch` fills, eagerly, until it gives None.

  Args:
    fetch: Returns the next batch of arrays.
    example: Returns a batch of the same structure and dtypes.
    is_fixed: Whether all batches have its shapes too.
  """
  # Graph mode belongs to a thread, so another one is eager.
  thread, variables = (
    concurrent.futures.ThreadPoolExecutor(1),
    contextvars.copy_context(),
  )
  first = thread.submit(variables.run, example).result()

  def Next() -> list[np.ndarray]:
    if (batch := thread.submit(variables.run, fetch).result()) is None:
      raise StopIteration  # TensorFlow makes that an OutOfRangeError.
    return batch.Flatten()

  arrays = first.Flatten()
  tensors = tf.numpy_function(Next, [], [tf.as_dtype(x.dtype) for x in arrays])
  for tensor, x in zip(tf.nest.flatten(tensors), arrays, strict=True):
    tensor.set_shape(x.shape if is_fixed else [None] * x.ndim)
  return first.Pack(tf.nest.flatten(tensors))
