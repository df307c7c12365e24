"""Wraps each method that takes `theta`: paths, keys, casts and rewrites enter here."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf

from lingo.core import context, noise, ops, placement

_LAYER_ATTRIBUTE = 'lingo_layer'


class CallWrapper(Protocol):
  """Stands between a layer and its callers; `proceed` takes theta and the inputs."""

  def __call__(
    self,
    proceed: Callable[..., Any],
    method: Callable[..., Any],
    theta: Any,
    /,
    *args: Any,
    **kwargs: Any,
  ) -> Any: ...


def TakesTheta(member: object) -> bool:
  if not inspect.isfunction(member) or getattr(member, 'intercepted', False):
    return False
  return list(inspect.signature(member).parameters)[1:2] == ['theta']


def InterceptMethods(cls: type) -> None:
  """Wraps those methods of `cls` that no base class has wrapped already."""
  for name in dir(cls):
    definer = next((base for base in cls.__mro__ if name in vars(base)), cls)
    method = vars(definer).get(name)
    if TakesTheta(method):
      assert method is not None
      method.mixes_dtypes = vars(definer).get('MIXES_DTYPES', False)
      setattr(cls, name, Intercepted(method))


def Intercepted(method: Callable[..., Any]) -> Callable[..., Any]:
  @functools.wraps(method)
  def Call(layer: Any, /, theta: Any, *args: Any, **kwargs: Any) -> Any:
    outer = context.Current()
    placed = placement.Entering(placement.OfCall(layer, method, outer.layer))
    if outer.layer is layer:  # A helper method, or super(): the same call goes on.
      with placed:
        return method(layer, theta, *args, **kwargs)
    if outer.key is None:
      outer = outer.Opened(layer.params.random_seed)
    try:
      entered = context.Using(outer.Entered(layer, theta))
      with entered, placed, tf.name_scope(_Scope(layer)):
        if layer._site.build.has_noise:
          theta = theta if outer.layer else noise.ForTheStep(layer, theta)
          theta = noise.ForTheCall(layer, theta)
        return _Chain(layer, method)(theta, *args, **kwargs)
    except Exception as e:
      Blame(e, layer)
      raise

  Call.intercepted = True  # type: ignore[attr-defined]
  return tf.autograph.experimental.do_not_convert(Call)


def _Chain(layer: Any, method: Callable[..., Any]) -> Callable[..., Any]:
  def Innermost(theta: Any, /, *args: Any, **kwargs: Any) -> Any:
    if layer.params.fprop_dtype:
      theta, args, kwargs = ops.CastFloats(
        (theta, args, kwargs), layer.params.fprop_dtype
      )
    if context.Current().theta is theta:
      return method(layer, theta, *args, **kwargs)
    with context.Changed(theta=theta):
      return method(layer, theta, *args, **kwargs)

  call: Callable[..., Any] = Innermost
  for wrapper in layer.call_wrappers:
    call = functools.partial(wrapper, call, method)
  return call


def _Scope(layer: Any) -> str:
  return (
    re.sub(r'[^A-Za-z0-9]+', '_', layer.path.rpartition('.')[2]).strip('_') or 'model'
  )


def Blame(error: BaseException, layer: Any) -> None:
  """Notes on `error` which layer it came from, unless a deeper layer already has."""
  if not BlamedLayer(error):
    setattr(error, _LAYER_ATTRIBUTE, Describe(layer))
    error.add_note(f'In the layer {Describe(layer)}.')


def Describe(layer: Any) -> str:
  kind = type(layer).__name__
  return f'{layer.path} ({kind})' if layer.path else kind


def BlamedLayer(error: BaseException) -> str | None:
  return getattr(error, _LAYER_ATTRIBUTE, None)
