"""Layers that only arrange other layers. A `Builder` writes their configs."""

import re
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, ops

_NAME = r'\w+(?:\.\w+)*'
_NAMES = rf'(?:{_NAME}\s*,\s*)*{_NAME}'
_SIGNATURE = re.compile(rf'\s*({_NAMES})?\s*->\s*({_NAMES})\s*')


def _AsTuple(result: Any) -> tuple[Any, ...]:
  return result if isinstance(result, tuple) else (result,)


def _AsResult(values: tuple[Any, ...]) -> Any:
  return values[0] if len(values) == 1 else values


class _Composite(core.BaseLayer):
  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('sub', [], 'The Params of its layers.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.CreateChildren('sub', self.params.sub)

  def _InSequence(self, theta: NestedMap, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return self.CallInSequence(
      theta,
      'sub',
      lambda layer, layer_theta, x: _AsTuple(layer.FProp(layer_theta, *x)),
      inputs,
    )


class SequentialLayer(_Composite):
  """Each layer takes what the one before returned; a tuple is several arguments."""

  MIXES_DTYPES = True

  def FProp(self, theta: NestedMap, *inputs: Any) -> Any:
    return _AsResult(self._InSequence(theta, inputs))


class ResidualLayer(_Composite):
  """A sequence whose first input is added to its first output."""

  MIXES_DTYPES = True

  def FProp(self, theta: NestedMap, *inputs: Any) -> Any:
    first, *rest = self._InSequence(theta, inputs)
    return _AsResult((ops.AddResidual(inputs[0], first), *rest))


class ParallelLayer(_Composite):
  """Gives every layer the same inputs, and returns all their outputs in order."""

  MIXES_DTYPES = True

  def FProp(self, theta: NestedMap, *inputs: Any) -> Any:
    pairs = zip(self.sub, theta.sub, strict=True)
    return _AsResult(
      tuple(y for layer, t in pairs for y in _AsTuple(layer.FProp(t, *inputs)))
    )


class SharedLayer(SequentialLayer):
  """A sequence whose weights are those of every other with the same `shared_name`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('shared_name', '', 'Names the set of weights within the model.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    for layer in self.Layers():
      for key, own in layer._weights.items():
        if isinstance(own, core.Weight):
          name = f'{params.shared_name}:{layer.path.removeprefix(self.path)}.{key}'
          layer._weights[key] = first = self._site.build.shared.setdefault(name, own)
          if first.shape != own.shape:
            raise errors.ConfigError(
              f'{own.path} {own.shape} cannot share {first.path} {first.shape}.'
            )


class GraphLayer(_Composite):
  """Wires layers together by the names of tensors. `a.b` is a field of a NestedMap."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'signature', '', "The graph's own inputs and outputs, such as 'x, mask -> y'."
    )
    p.Define('wiring', [], 'The same for each of `sub`, in the order of running.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._inputs, self._outputs = _Parse(params.signature)
    self._wiring = [_Parse(signature) for signature in params.wiring]
    if len(self._wiring) != len(self.sub):
      raise errors.ConfigError('A graph needs one item of `wiring` for each of `sub`.')
    known = set(map(_Root, self._inputs))
    for reads, writes in [*self._wiring, (self._outputs, [])]:
      for name in set(map(_Root, reads)) - known:
        raise errors.ConfigError(
          f'Nothing has made {name!r} yet.{errors.Suggest(name, known)}'
        )
      known.update(map(_Root, writes))

  def FProp(self, theta: NestedMap, *inputs: Any) -> Any:
    values: dict[str, Any] = {}
    _Store(values, self._inputs, inputs)
    for layer, layer_theta, (reads, writes) in zip(
      self.sub, theta.sub, self._wiring, strict=True
    ):
      _Store(values, writes, _AsTuple(layer.FProp(layer_theta, *_Load(values, reads))))
    return _AsResult(_Load(values, self._outputs))


def _Parse(signature: str) -> tuple[list[str], list[str]]:
  if not (match := _SIGNATURE.fullmatch(signature)):
    raise errors.ConfigError(f"{signature!r} is not a signature like 'a, b -> c'.")
  return re.findall(_NAME, match[1] or ''), re.findall(_NAME, match[2])


def _Root(name: str) -> str:
  return name.partition('.')[0]


def _Load(values: dict[str, Any], names: list[str]) -> tuple[Any, ...]:
  parts = (name.partition('.') for name in names)
  return tuple(values[k].GetItem(rest) if rest else values[k] for k, _, rest in parts)


def _Store(values: dict[str, Any], names: list[str], new: tuple[Any, ...]) -> None:
  if len(names) != len(new):
    raise ValueError(f'Got {len(new)} values for the names {names}.')
  for name, value in zip(names, new, strict=True):
    root, _, rest = name.partition('.')
    if rest:  # In a copy, since the map may be the caller's.
      values[root] = values.get(root, NestedMap()).DeepCopy()
      values[root].Set(rest, value)
    else:
      values[root] = value


class FnLayer(core.BaseLayer):
  """Calls a function that has no weights."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('fn', None, 'The function.')
    return p

  def FProp(self, theta: NestedMap, *inputs: Any) -> Any:
    return self.params.fn(*inputs)


class BiasLayer(core.BaseLayer):
  """Adds a learned vector."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('dim', 0, 'The size of the last axis.')
    p.Define('bias_init', 0.0, 'Its initial value.')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    self.CreateVariable(
      'b', core.WeightParams([p.dim], core.WeightInit.Constant(p.bias_init), p.dtype)
    )

  def FProp(self, theta: NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    return ops.Add(inputs, theta.b)
