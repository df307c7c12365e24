"""Faster forms of common ops. Most have hand-written gradients, for XLA on a CPU."""

from collections.abc import Collection
from typing import Any

import tensorflow as tf

from lingo.core import context, tf_internals
from lingo.core.tf_internals import UnderXla


def UnderXlaOnCpu() -> bool:
  """Whether XLA will compile for a CPU the code that is being traced."""
  if mesh := context.Current().mesh:
    return mesh.platform == 'cpu'
  return UnderXla() and not tf.config.get_visible_devices('GPU')


def CanUse(*tensors: tf.Tensor, dtypes: Collection[tf.DType] = (tf.float32,)) -> bool:
  """Whether to use these forms on `tensors`, in place of TensorFlow's own ops."""
  # Neither an export nor a graph that Expand cuts can hold a custom gradient.
  return (
    UnderXlaOnCpu()
    and not context.Current().is_eval
    and not context.Current().mesh  # They would hide from the partitioner what they do.
    and not hasattr(tf.compat.v1.get_default_graph(), 'lingo_expanding')
    and all(x.dtype in dtypes and x.shape.is_fully_defined() for x in tensors)
  )


def MatMul(a: tf.Tensor, b: tf.Tensor, transpose_b: bool) -> tf.Tensor:
  """The product of two matrices, or of two stacks of them.

  The gradient of `b` is a product with a transposed left side, which XLA's fast kernels
  do not take. Copying the narrower side into transposed order costs less than that loses.
  """

  @tf.custom_gradient
  def Product(a: tf.Tensor, b: tf.Tensor) -> Any:
    def Gradients(dy: tf.Tensor) -> Any:
      left, right = (dy, a) if transpose_b else (a, dy)
      if left.shape[-1] <= right.shape[-1]:
        db = _Product(_Transposed(left), right)
      else:
        db = _Transposed(_Barrier(_Product(_Transposed(right), left)))
      return _Product(dy, b, not transpose_b), db

    return _Product(a, b, transpose_b), Gradients

  return Product(a, b)


def CrossEntropy(logits: tf.Tensor, ids: tf.Tensor, smoothing: float) -> tf.Tensor:
  """The loss of each row of `logits`, with no one-hot labels or log probabilities."""
  classes = logits.shape[1]
  share = tf.where((ids >= 0) & (ids < classes), 1 - smoothing, 0.0)

  @tf.custom_gradient
  def Loss(logits: tf.Tensor) -> Any:
    top = tf.reduce_max(logits, 1)
    exps = tf.exp(logits - top[:, None])
    total = tf.reduce_sum(exps, 1)
    loss = (share + smoothing) * (tf.math.log(total) + top)
    loss -= share * tf.gather(logits, ids, batch_dims=1)
    if smoothing:
      loss -= smoothing * tf.reduce_mean(logits, 1)

    def Gradient(dy: tf.Tensor) -> tf.Tensor:
      is_label = tf.equal(tf.range(classes), ids[:, None])
      labels = tf.where(is_label, 1 - smoothing, 0.0) + smoothing / classes
      return exps * (dy * (share + smoothing) / total)[:, None] - labels * dy[:, None]

    return loss, Gradient

  return Loss(logits)


def Normalize(x: tf.Tensor, epsilon: float, center: bool) -> tf.Tensor:
  """Gives the last axis a mean square of 1 and, with `center`, a mean of 0."""

  def Mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, -1, keepdims=True)

  def Normalized(x: tf.Tensor) -> Any:
    x = x - Mean(x) if center else x
    scale = tf.math.rsqrt(Mean(tf.square(x)) + epsilon)
    y = x * scale

    def Gradient(dy: tf.Tensor) -> tf.Tensor:
      return ((dy - Mean(dy) if center else dy) - y * Mean(dy * y)) * scale

    return y, Gradient

  return tf.custom_gradient(Normalized)(x) if CanUse(x) else Normalized(x)[0]


def CanFuseBatchNorm(x: tf.Tensor) -> bool:
  """XLA does its own fusing, and the fused op cannot sum over replicas."""
  is_image = x.shape.rank == 4 and x.shape.is_fully_defined() and x.dtype == tf.float32
  return is_image and not UnderXla() and not context.Current().all_sum


def FusedBatchNorm(
  x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
  """Returns the output, and the batch's mean and biased variance."""
  y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
    x, scale, offset, epsilon=epsilon
  )
  count = x.shape[:3].num_elements()
  return y, mean, variance * ((count - 1) / count)


def Opaque(*tensors: tf.Tensor) -> list[tf.Tensor]:
  """`tensors`, which XLA for a CPU then neither folds nor fuses with what reads them.

  It compiles equal kernels once. A constant of their own would make them differ.
  """
  return tf_internals.OptimizationBarrier(*tensors) if CanUse() else list(tensors)


def Unstack(x: tf.Tensor) -> list[tf.Tensor]:
  """`tf.unstack`, with each place an argument of the kernel that reads it."""
  if not CanUse(x):
    return tf.unstack(x)
  axis, places = tf.constant(0), Opaque(*map(tf.constant, range(x.shape[0])))
  return [tf.raw_ops.GatherV2(params=x, indices=i, axis=axis) for i in places]


def _Product(a: tf.Tensor, b: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
  if a.dtype == tf.bfloat16:  # XLA widens a side that comes straight from a transpose.
    a, b = (tf.reshape(tf.reshape(x, [-1]), x.shape) for x in (a, b))
  return tf.matmul(a, b, transpose_b=transpose_b)


def _Transposed(x: tf.Tensor) -> tf.Tensor:
  return _Barrier(tf.linalg.matrix_transpose(x))


def _Barrier(x: tf.Tensor) -> tf.Tensor:
  return tf_internals.OptimizationBarrier(x)[0] if UnderXla() else x
