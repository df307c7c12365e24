"""Turns any call into a pure function from tensors to tensors."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo.core import context, kernels, keys
from lingo.core.side_outputs import SideKey, SideOutputs


class Template:
  """A nested structure with its tensors taken out. One given twice is taken once."""

  def __init__(self, structure: Any) -> None:
    leaves = tf.nest.flatten(structure)
    slots: dict[int, int] = {}
    self._slots = [
      slots.setdefault(id(x), len(slots)) if _IsTensor(x) else None for x in leaves
    ]
    self._static = [None if _IsTensor(x) else x for x in leaves]
    self._structure = tf.nest.pack_sequence_as(structure, self._static)

  def Tensors(self, structure: Any) -> list[tf.Tensor]:
    by_slot = dict(zip(self._slots, tf.nest.flatten(structure), strict=True))
    return [tf.convert_to_tensor(x) for slot, x in by_slot.items() if slot is not None]

  def Fill(self, tensors: Sequence[Any]) -> Any:
    pairs = zip(self._static, self._slots, strict=True)
    leaves = [x if slot is None else tensors[slot] for x, slot in pairs]
    return tf.nest.pack_sequence_as(self._structure, leaves)

  def Signature(self) -> Hashable:
    # The leaves are listed too, since a repr may leave out what tells two apart.
    static = tuple(x if isinstance(x, Hashable) else None for x in self._static)
    return repr(self._structure), static, tuple(self._slots)


def _IsTensor(x: Any) -> bool:
  return tf.is_tensor(x) or isinstance(x, np.ndarray)


def Specs(tensors: Sequence[Any]) -> list[tf.TensorSpec]:
  return [tf.TensorSpec(t.shape, t.dtype) for t in tensors]


class PureCall:
  """`fn(theta, *args, **kwargs)`, as `(key, step, theta, inputs) -> (outputs, side)`.

  Recomputation, outlining and loops all work the same way:

      call = PureCall(fn, theta, x)
      outputs = call.Finish(Transformed(call.Run)(*call.inputs))

  `Run` may be called any number of times, even after the context has closed. It gives
  the same random numbers each time, and only `Finish` passes side outputs on.

  Attributes:
    inputs: Every tensor that the call reads; the random key is the first.
    side_keys: The side outputs of `Run`.
    counted: What `Run` adds to the context's `counts`.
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
    self.side_keys: list[SideKey] = []
    self.counted: collections.Counter[Any] = collections.Counter()

  def Signature(self) -> Hashable:
    """Equal for calls that, given layers of equal config, trace to the same graph."""
    c = self._context
    specs = tuple(Specs(self.inputs))
    ambient = c.is_eval, c.policy, c.placement, c.all_sum, kernels.UnderXla()
    return self._in.Signature(), specs, ambient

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
      graph=tf.compat.v1.get_default_graph(),
      counts=self._counts.copy(),
      in_pure_call=True,
    )
    with context.Using(inner):
      outputs = self._fn(theta, *args, **kwargs)
    entries = side.entries
    results = (outputs, list(entries.values()))
    self._out = Template(results)
    self.side_keys, self.counted = list(entries), inner.counts - self._counts
    return self._out.Tensors(results)

  def Traced(self) -> Any:
    """Returns `Run` as a concrete function."""
    function = tf.function(lambda *inputs: self.Run(*inputs), autograph=False)
    return function.get_concrete_function(*Specs(self.inputs))

  def Result(self, outputs: Sequence[Any]) -> Any:
    """Returns the call's result, given what `Run` returned. It emits nothing."""
    assert self._out is not None, 'Run has not been called.'
    return self._out.Fill(outputs)[0]

  def Finish(
    self,
    outputs: Sequence[tf.Tensor],
    like: 'PureCall | None' = None,
    moves: Mapping[str, str] | None = None,
  ) -> Any:
    """Returns the call's result, and emits its side outputs.

    Args:
      outputs: What `Run` returned.
      like: The call whose `Run` that was, if not this one's.
      moves: For the path of a layer that `Run` called, that of the one it stood in for.
    """
    ran = like or self
    assert ran._out is not None, 'Run has not been called.'

    def Moved(path: Any) -> Any:
      for there, here in (moves or {}).items():
        if f'{path}.'.startswith(f'{there}.'):
          return here + path.removeprefix(there)
      return path

    result, values = ran._out.Fill(outputs)
    for key, value in zip(ran.side_keys, values, strict=True):
      context.Emit(key.kind, key.name, value, Moved(key.layer))
    self._context.counts.update({Moved(k): n for k, n in ran.counted.items()})
    return result
