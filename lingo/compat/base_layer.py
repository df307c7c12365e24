"""`lingvo.core.base_layer`."""

import re
from typing import Any

from lingo import config, core
from lingo.compat import _adapting, _refusals, py_utils
from lingo.core import base_layer

__all__ = ['BaseLayer', 'initializer']
__getattr__ = _refusals.ForModule(__name__, __all__)

_UNNEEDED = {
  'inference_driver_name': None,
  'allow_implicit_capture': None,
  'device_mesh': None,
  'weight_split_dims_mapping': None,
  'activation_split_dims_mapping': None,
}


def initializer(func: Any) -> Any:
  """Older Lingvo code puts this on `__init__`."""
  return func


class BaseLayer(
  core.BaseLayer, _adapting.InCluster, _adapting.Adapter, adapts=core.BaseLayer
):
  """`lingo.BaseLayer`, with the rest of Lingvo's everyday members."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    _adapting.DefineUnneeded(p, _UNNEEDED)
    p.Define(
      'child_variable_scope_override',
      {},
      "By child, the scopes of its variables' names.",
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    _adapting.RequireDefaults(self.params)
    _adapting.NoteUnneeded(self.params)

  @staticmethod
  def CopyBaseParams(from_params: config.Params, to_params: Any) -> Any:
    return base_layer.Inherit(from_params, to_params)

  def _child_variable_scope_override(self) -> dict[str, list[str]]:
    return getattr(self.params, 'child_variable_scope_override', {})

  def _SharedName(self, weight: core.Weight) -> str | None:
    """A child in a `tf.variable_scope` with `reuse` shares its weights by their names."""
    child = re.split(r'[.[]', weight.path.removeprefix(self.path).lstrip('.'))[0]
    scopes = self._child_variable_scope_override().get(child, ())
    is_reused = any(getattr(scope, 'is_reused', False) for scope in scopes)
    return weight.name if is_reused else super()._SharedName(weight)

  def __call__(self, *args: Any, **kwargs: Any) -> Any:
    return self.FPropDefaultTheta(*args, **kwargs)

  def AddVN(self, value: Any, per_step: bool = False) -> Any:
    return py_utils.AddVN(self.params, value, per_step)

  def AddGlobalVN(self, theta_map: core.NestedMap) -> core.NestedMap:
    return theta_map

  def _CastToFPropDtype(self, value: Any) -> Any:
    return core.ops.CastFloats(value, py_utils.FPropDtype(self.params))
