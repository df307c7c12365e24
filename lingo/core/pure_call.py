"""Turns any call into a pure function from tensors to tensors."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo.core import context, keys
from lingo.core.side_outputs import SideKey, SideOutputs


class Template:
  """A nested structure with its tensors taken out."""

  def __init__(self, structure: Any) -> None:
    leaves = tf.nest.flatten(structure)
    self._is_tensor = [tf.is_tensor(x) or isinstance(x, np.ndarray) for x in leaves]
    self._static = [
      None if t else x for x, t in zip(leaves, self._is_tensor, strict=True)
    ]
    self._structure = tf.nest.pack_sequence_as(structure, self._static)

  def Tensors(self, structure: Any) -> list[tf.Tensor]:
    pairs = zip(tf.nest.flatten(structure), self._is_tensor, strict=True)
    return [tf.convert_to_tensor(x) for x, is_tensor in pairs if is_tensor]

  def Fill(self, tensors: Sequence[Any]) -> Any:
    values = iter(tensors)
    pairs = zip(self._static, self._is_tensor, strict=True)
    leaves = [next(values) if is_tensor else x for x, is_tensor in pairs]
    return tf.nest.pack_sequence_as(self._structure, leaves)

  def Signature(self) -> Hashable:
    return repr(self._structure), tuple(self._is_tensor)


class PureCall:
  """`fn(theta, *args, **kwargs)`, as `(key, step, theta, inputs) -> (outputs, side)`.

  Recomputation, outlining and loops all work the same way:

      call = PureCall(fn, theta, x)
      outputs = call.Finish(Transformed(call.Run)(*call.inputs))

  `Run` may be called any number of times, even after the context has closed. It gives
  the same random numbers each time, and only `Finish` passes side outputs on.

  Attributes:
    inputs: Every tensor that the call reads; the random key is the first.
  """

  def __init__(
    self, fn: Callable[..., Any], theta: Any, /, *args: Any, **kwargs: Any
  ) -> None:
    current = context.Current()
    self._context = current if current.key else current.Opened(None)
    assert self._context.key is not None
    self._counts = self._context.counts.copy()
    self._fn = fn
    ambient = (self._context.key.Value(), context.GetGlobalStep(), self._context.rows)
    given = (ambient, theta, args, kwargs)
    self._in = Template(given)
    self.inputs = self._in.Tensors(given)
    self._out: Template | None = None
    self._side_keys: list[SideKey] = []
    self._final_counts: collections.Counter[Any] = collections.Counter()

  def Signature(self) -> Hashable:
    """Equal for calls that, given layers of equal config, trace to the same graph."""
    c = self._context
    specs = tuple(tf.TensorSpec(t.shape, t.dtype) for t in self.inputs)
    return self._in.Signature(), specs, c.is_eval, c.policy, c.placement, c.all_sum

  def Run(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
    (key, step, rows), theta, args, kwargs = self._in.Fill(inputs)
    side = SideOutputs()
    inner = dataclasses.replace(
      self._context,
      key=keys.Key(key),
      step=step,
      rows=rows,
      side=side,
      theta=theta,
      counts=self._counts.copy(),
    )
    with context.Using(inner):
      outputs = self._fn(theta, *args, **kwargs)
    results = (outputs, list(side.entries.values()))
    self._out = Template(results)
    self._side_keys, self._final_counts = list(side.entries), inner.counts
    return self._out.Tensors(results)

  def Finish(self, outputs: Sequence[tf.Tensor], like: 'PureCall | None' = None) -> Any:
    """Returns the call's result, and emits its side outputs.

    Args:
      outputs: What `Run` returned.
      like: The call whose `Run` that was, if not this one's: a call of a layer with the
        same config. Side outputs are moved from its path to this call's.
    """
    ran = like or self
    assert ran._out is not None, 'Run has not been called.'
    result, values = ran._out.Fill(outputs)
    there, here = (
      c._context.layer.path if c._context.layer else '' for c in (ran, self)
    )
    for key, value in zip(ran._side_keys, values, strict=True):
      inside = f'{key.layer}.'.startswith(f'{there}.')
      path = here + key.layer.removeprefix(there) if inside else key.layer
      context.Emit(key.kind, key.name, value, path)
    if ran is self:
      self._context.counts.update(self._final_counts - self._context.counts)
    return result
