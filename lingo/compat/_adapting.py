"""What the adapters share: classes that stand in for lingo's, and fields with no effect."""

import abc
import inspect
from collections.abc import Mapping
from typing import Any

from lingo import config, core, errors
from lingo.compat import cluster_factory
from lingo.config import params as params_lib

_UNNEEDED = 'Accepted for ported code. lingo does not need it.'
_REFUSED = 'Accepted for ported code. lingo supports only its default.'


class Adapter(abc.ABC):
  """A class that names `adapts=` counts that class's instances as its own too."""

  def __init_subclass__(cls, adapts: type | None = None, **kwargs: Any) -> None:
    super().__init_subclass__(**kwargs)
    if adapts:
      cls._adapts = adapts

  @classmethod
  def __subclasshook__(cls, other: type) -> Any:
    adapted = vars(cls).get('_adapts')
    return True if adapted and adapted in other.__mro__ else NotImplemented

  _adapts: type


def DefineUnneeded(p: config.Params, defaults: Mapping[str, Any]) -> None:
  for name, default in defaults.items():
    if name not in p:
      p.Define(name, default, _UNNEEDED)


def DefineRefused(p: config.Params, **defaults: Any) -> None:
  for name, default in defaults.items():
    p.Define(name, default, _REFUSED)


def RequireDefaults(p: config.Params) -> None:
  """Raises an error for the first field from `DefineRefused` that has been set."""
  for name, field in params_lib.FieldsOf(p).items():
    if field.help == _REFUSED:
      Require(p.cls.__name__, name, field.value, field.default)


def Require(owner: str, name: str, value: Any, *supported: Any) -> None:
  if value not in supported:
    raise errors.ConfigError(
      f"lingo's {owner} does not support {name}={value!r}. It supports "
      f'{", ".join(map(repr, supported))}.'
    )


def NoteUnneeded(p: config.Params) -> None:
  """Gives a notice for those fields from `DefineUnneeded` that have been set."""
  fields = params_lib.AllFields(p)
  tuned = [
    k for k, f in fields if f.help == _UNNEEDED and repr(f.value) != repr(f.default)
  ]
  if tuned := [
    path for path in tuned if path.count('.') < 2 and not path.startswith('input.')
  ]:
    errors.NoticeOnce(f'Not needed by lingo, and so ignored: {", ".join(tuned)}.')


class _CurrentCluster:
  """Unlike a property, this yields to a subclass's own `self.cluster = ...`."""

  def __get__(self, instance: Any, owner: type | None = None) -> Any:
    return self if instance is None else cluster_factory.Current()


class InCluster:
  cluster = _CurrentCluster()


class LikeALayer(InCluster):
  """For what is a layer in Lingvo and has no weights: it can have such children."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()  # type: ignore[misc]
    for name, field in params_lib.FieldsOf(core.BaseLayer.Params()).items():
      if name in ('dtype', 'fprop_dtype', 'random_seed') and name not in p:
        p.Define(name, field.default, 'For a subclass to read.')
    return p

  @property
  def do_eval(self) -> bool:
    return cluster_factory.Current().do_eval

  def CreateChild(self, name: str, params: config.InstantiableParams) -> None:
    setattr(self, name, self._Child(params))

  def CreateChildren(self, name: str, params: Any) -> None:
    given = core.NestedMap.FromNestedDict(
      {'x': list(params) if type(params) is tuple else params}
    )
    setattr(self, name, given.Transform(self._Child).x)

  def _Child(self, params: config.InstantiableParams) -> Any:
    if (
      issubclass(params.cls, core.BaseLayer)
      and core.BuildModel(params, dry=True).Weights()
    ):
      raise errors.ConfigError(
        f'{type(self).__name__} cannot hold a {params.cls.__name__}, whose weights would be '
        'neither trained nor saved. Make that a child of the task.'
      )
    return params.Instantiate()


def IsPorted(function: Any) -> bool:
  """Whether a function's module has Lingvo's `tf`, and so was written for a graph."""
  scope = getattr(inspect.unwrap(function), '__globals__', {})
  modules = filter(inspect.ismodule, list(scope.values()))
  return any(module.__name__ == 'lingo.compat.tf' for module in modules)
