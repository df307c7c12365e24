"""Ops that follow the precision policy. A layer that uses them can mix dtypes."""

import contextlib
import dataclasses
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from lingo.core import context, kernels, shapes


def Operands(op: str, *tensors: Any) -> list[tf.Tensor]:
  """Casts `tensors` to the dtype in which the op called `op` is to run.

  That is the low dtype or at least float32 if `op` is on one of the policy's lists, and
  otherwise the widest dtype among them.
  """
  values = [tf.convert_to_tensor(t) for t in tensors]
  policy = context.Current().policy
  dtype = max((v.dtype for v in values), key=lambda d: d.size)
  policy.seen.add(op)
  # A method that was promised float32 gets low precision only where it asks.
  is_low = policy.enabled and (policy.explicit or policy.boundary != tf.float32)
  if policy.low_dtype and is_low and op in policy.low_ops:
    dtype = policy.low_dtype
  elif dtype.size < 4 and (op in policy.float32_ops or not policy.enabled):
    dtype = tf.float32
  return [tf.cast(v, dtype) for v in values]


def Add(a: Any, b: Any) -> tf.Tensor:
  return tf.add(*Operands('add', a, b))


def AddResidual(a: Any, b: Any) -> tf.Tensor:
  """Adds in the wider dtype, since rounding errors build up along a residual stream."""
  return tf.add(*Operands('residual_add', a, b))


def Einsum(equation: str, *tensors: Any) -> tf.Tensor:
  return tf.einsum(equation, *Operands('matmul', *tensors))


def MatMul(a: Any, b: Any, transpose_b: bool = False) -> tf.Tensor:
  """`a @ b`. When `b` is a matrix, `a` may have any leading axes."""
  a, b = Operands('matmul', a, b)
  is_suited = kernels.CanUse(a, b, dtypes=(tf.float32, tf.bfloat16))
  is_suited = is_suited and b.shape[:-2] in ([], a.shape[:-2])
  product = kernels.MatMul if is_suited else tf.matmul
  if b.shape.rank != 2 or a.shape.rank == 2:
    return product(a, b, transpose_b=transpose_b)
  *leading, width = shapes.GetShape(a)
  flat = product(tf.reshape(a, [-1, width]), b, transpose_b=transpose_b)
  return tf.reshape(flat, [*leading, shapes.GetShape(flat)[1]])


def Named(name: str, x: tf.Tensor) -> tf.Tensor:
  """Names an activation, so that a config can pin it to float32."""
  policy = context.Current().policy
  policy.seen.add(name)
  pinned = name in policy.float32_activations and x.dtype.size < 4
  return tf.cast(x, tf.float32) if pinned else x


def LowPrecision(enabled: bool = True) -> contextlib.AbstractContextManager[Any]:
  """A `with` guard that turns the policy's low precision on or off for a block."""
  policy = dataclasses.replace(context.Current().policy, enabled=enabled, explicit=True)
  return context.Changed(policy=policy)


def CastFloats(
  structure: Any, dtype: tf.DType, only: Collection[tf.DType] | None = None
) -> Any:
  """Casts the float tensors of a nested structure, or those whose dtype is in `only`."""
  done: dict[int, tf.Tensor] = {}  # A tensor that is given twice stays one tensor.

  def Cast(x: Any) -> Any:
    if not (tf.is_tensor(x) and x.dtype.is_floating) or x.dtype == dtype:
      return x
    if id(x) not in done:
      done[id(x)] = tf.cast(x, dtype) if only is None or x.dtype in only else x
    return done[id(x)]

  return tf.nest.map_structure(Cast, structure)
