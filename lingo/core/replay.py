"""Calls that keep no activations: the backward pass runs them again."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from lingo.core import context, pure_call, shapes


def Recomputed(fn: Callable[..., Any], theta: Any, /, *args: Any, **kwargs: Any) -> Any:
  """Returns `fn(theta, *args, **kwargs)`, and keeps only its inputs for the gradient."""
  call = pure_call.PureCall(fn, theta, *args, **kwargs)
  floats = Floats(call.inputs)
  given = {id(x) for x in tf.nest.flatten((args, kwargs))}
  # The random key, and the activations; a lookup has only weights.
  delayed = [0, *([i for i in floats if id(call.inputs[i]) in given] or floats)]

  @tf.custom_gradient
  def Forward(*values: tf.Tensor) -> Any:
    inputs = With(call.inputs, floats, values)

    def Backward(*grads: Any) -> list[Any]:
      late = With(inputs, delayed, _After(grads, [inputs[i] for i in delayed]))
      return Gradients(call.Run, late, floats, grads)

    return call.Run(*With(inputs, floats, map(tf.stop_gradient, values))), Backward

  if not floats:
    return fn(theta, *args, **kwargs)
  return call.Finish(Forward(*(call.inputs[i] for i in floats)))


def InSlices(
  fn: Callable[..., Any],
  theta: Any,
  rows: Sequence[tf.Tensor],
  count: int,
  used: tf.Tensor | None = None,
) -> Any:
  """Returns `fn(theta, *rows)`, computed on `count` slices of the first axis in turn.

  `fn` treats each row alone, draws no random numbers and has no side outputs. What it
  holds, forward and backward, it holds for one slice at a time. If only the first
  `used` rows matter, the slices after them are not computed, and give zeros.
  """
  total = shapes.GetShape(rows[0])[0]
  size = (total + count - 1) // count
  stop = None if used is None else tf.maximum(1, (used + size - 1) // size)

  def Split(x: tf.Tensor) -> tf.Tensor:
    rest = shapes.GetShape(x)[1:]
    padded = tf.pad(x, [[0, count * size - total], *[[0, 0]] * len(rest)])
    return tf.reshape(padded, [count, size, *rest])

  def Join(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [count * size, *shapes.GetShape(x)[2:]])[:total]

  stacks = [Split(x) for x in rows]
  call = pure_call.PureCall(fn, theta, *(x[0] for x in stacks))
  whole = [*call.inputs[: -len(stacks)], *stacks]
  first_stack, floats = len(whole) - len(stacks), Floats(whole)
  specs = pure_call.Specs(call.Traced().structured_outputs)

  def At(inputs: Sequence[tf.Tensor], index: tf.Tensor) -> list[tf.Tensor]:
    return [
      tf.gather(x, index) if i >= first_stack else x for i, x in enumerate(inputs)
    ]

  def Run(inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return Scan(lambda i, _: ([], call.Run(*At(inputs, i))), [], specs, count, stop)[1]

  @tf.custom_gradient
  def Forward(*values: tf.Tensor) -> Any:
    inputs = With(whole, floats, values)
    weights = [inputs[i] for i in floats if i < first_stack]
    slices = [tf.TensorSpec(x.shape[1:], x.dtype) for x in values[len(weights) :]]

    def Backward(*grads: Any) -> list[tf.Tensor]:
      def Step(index: tf.Tensor, sums: list[tf.Tensor]) -> Any:
        now = At(inputs, index)
        here = [g if g is None else tf.gather(g, index) for g in grads]
        found = Gradients(call.Run, now, floats, here, tf.UnconnectedGradients.ZERO)
        return list(map(_Add, sums, found)), found[len(sums) :]

      zeros = [tf.zeros_like(w, max(tf.float32, w.dtype, key=_Size)) for w in weights]
      sums, per_row = Scan(Step, zeros, slices, count, stop)
      return [tf.cast(s, w.dtype) for s, w in zip(sums, weights, strict=True)] + per_row

    return Run(With(inputs, floats, map(tf.stop_gradient, values))), Backward

  is_eval = context.Current().is_eval  # An export cannot hold a custom gradient.
  outputs = Run(whole) if is_eval else Forward(*(whole[i] for i in floats))
  return call.Result([Join(x) for x in outputs])


def Scan(
  step: Callable[[tf.Tensor, list[tf.Tensor]], Any],
  carry: list[tf.Tensor],
  specs: Sequence[tf.TensorSpec],
  count: int,
  stop: tf.Tensor | None = None,
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
  """Loops `carry, outputs = step(index, carry)`; returns it and the stacked outputs.

  If the loop is to `stop` before `count`, the remaining outputs are zeros.
  """

  def Body(index: tf.Tensor, before: Any, arrays: Any) -> Any:
    after, outputs = step(index, list(before))
    after = [tf.ensure_shape(x, c.shape) for x, c in zip(after, carry, strict=True)]
    pairs = zip(arrays, outputs, strict=True)
    return index + 1, after, [array.write(index, x) for array, x in pairs]

  arrays = [tf.TensorArray(s.dtype, count, element_shape=s.shape) for s in specs]
  _, last, arrays = tf.while_loop(
    lambda index, *_: index < (count if stop is None else stop),
    Body,
    (tf.constant(0), carry, arrays),
    parallel_iterations=1,
    maximum_iterations=count,
  )
  return list(last), [array.stack() for array in arrays]


def _Size(dtype: tf.DType) -> int:
  return dtype.size


def Floats(tensors: Sequence[tf.Tensor]) -> list[int]:
  return [i for i, x in enumerate(tensors) if x.dtype.is_floating]


def With(items: Sequence[Any], places: Sequence[int], values: Any) -> list[Any]:
  changed = dict(zip(places, values, strict=True))
  return [changed.get(i, x) for i, x in enumerate(items)]


def _Add(total: tf.Tensor, grad: Any) -> tf.Tensor:
  if isinstance(grad, tf.IndexedSlices):
    rows = tf.cast(grad.values, total.dtype)
    return tf.tensor_scatter_nd_add(total, grad.indices[:, None], rows)
  return total + tf.cast(grad, total.dtype)


def _After(grads: Sequence[Any], tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
  """Returns `tensors`, made to wait for `grads`.

  Otherwise a compiler merges the replay with the first run, or runs it early. They change
  only if a gradient is NaN, and then the step is skipped anyway.
  """
  flags = [
    tf.reduce_any(tf.math.is_nan(tf.reshape(g, [-1])[-1:]))
    for g in grads
    if g is not None and g.dtype.is_floating
  ]
  is_nan = functools.reduce(tf.logical_or, flags, tf.constant(False))
  return [x + tf.cast(is_nan, x.dtype) for x in tensors]


def Gradients(
  run: Callable[..., list[tf.Tensor]],
  inputs: Sequence[tf.Tensor],
  floats: Sequence[int],
  grads: Sequence[Any],
  unconnected: tf.UnconnectedGradients = tf.UnconnectedGradients.NONE,
) -> list[Any]:
  sources = [tf.identity(inputs[i]) for i in floats]
  with tf.GradientTape(watch_accessed_variables=False) as tape:
    tape.watch(sources)
    # Copies, since the tape takes one gradient for a tensor that is returned twice.
    outputs = [tf.identity(x) for x in run(*With(inputs, floats, sources))]
  used = [i for i in Floats(outputs) if grads[i] is not None]
  given = [tf.convert_to_tensor(grads[i]) for i in used]
  return tape.gradient([outputs[i] for i in used], sources, given, unconnected)
