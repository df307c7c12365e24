"""Mixed precision."""

import dataclasses
import functools
import inspect
import logging
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors
from lingo.core import building, context, ops, selectors
from lingo.core.policy import FLOAT32_OPS, LOW_PRECISION_OPS, Policy

_LOW = (tf.bfloat16, tf.float16)
_BUILT_IN_OPS = LOW_PRECISION_OPS | FLOAT32_OPS | {'lookup', 'residual_add'}
# For x86 and Arm, as Linux names them.
_CPU_FLAGS = {
  tf.bfloat16: {'amx_bf16', 'avx512_bf16', 'bf16'},
  tf.float16: {'amx_fp16', 'asimdhp', 'avx512_fp16'},
}

_log = logging.getLogger(__name__)


class Precision(core.Rewrite):
  """Runs the listed ops in 16 bits. At level 2, it stores the weights so too."""

  ORDER = building.PRECISION

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('dtype', tf.bfloat16, 'bfloat16, or float16 with dynamic loss scaling.')
    p.Define('level', 1, '1 keeps float32 weights. 2 keeps only master copies so.')
    p.Define('low_ops', [], 'More ops to run in `dtype`.')
    p.Define('float32_ops', [], 'More ops to run in float32.')
    p.Define(
      'low_layers', [], "Selectors of one's own layers to run wholly in `dtype`."
    )
    p.Define('float32_layers', [], 'Selectors of layers to leave, with their children.')
    p.Define('float32_weights', [], 'Selectors of weights to store and use in float32.')
    p.Define(
      'float32_activations', [], 'Names given to `ops.Named`, to keep in float32.'
    )
    p.Define('guarded', False, 'Whether only `with ops.LowPrecision()` blocks are low.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if (
      not isinstance(p.dtype, tf.DType) or p.dtype not in _LOW or p.level not in (1, 2)
    ):
      raise errors.ConfigError(
        'Precision takes the dtype tf.bfloat16 or tf.float16, and the level 1 or 2; got '
        f'{p.dtype!r} and {p.level!r}.'
      )
    low, wide, activations = (
      frozenset(selectors.AsList(names))
      for names in (p.low_ops, p.float32_ops, p.float32_activations)
    )
    if both := sorted(low & wide):
      raise errors.ConfigError(
        f'The op {both[0]!r} is in both low_ops and float32_ops. Remove it from one.'
      )
    self._policy = Policy(
      low_dtype=p.dtype,
      low_ops=LOW_PRECISION_OPS - wide | low,
      float32_ops=FLOAT32_OPS - low | wide,
      float32_activations=activations,
      enabled=not p.guarded,
    )
    self._names = (low | wide) - _BUILT_IN_OPS | activations
    self._touched: list[str] = []

  def Finish(self, root: core.BaseLayer) -> None:
    p = self.params
    others = [
      x for x, r in building.AllRewrites(root) if isinstance(r, Precision) and r.scope
    ]
    own = [r for _, r in building.AllRewrites(root) if r.scope == self.scope]
    if sum(isinstance(r, Precision) for r in own) > 1:
      raise errors.ConfigError('A task takes one Precision rewrite, but has several.')
    # A child task with a precision of its own keeps that.
    inside = list(root.Layers())
    apart = {x for task in others if task in inside[1:] for x in task.Layers()}
    pinned = _Within(root, p.float32_layers)
    low = _Within(root, p.low_layers) - pinned
    wide = set(core.SelectWeights(root.Weights(), p.float32_weights))
    for layer in (x for x in inside if x not in apart):
      is_pinned = layer in pinned or bool(
        wide.intersection(layer.OwnWeights().values())
      )
      wrapper = _Boundary(self._policy, _Mixes(type(layer)), layer in low, is_pinned)
      layer.call_wrappers.append(wrapper)
      if not is_pinned and (wrapper.mixes or wrapper.is_low):
        self._touched.append(layer.path)
    if self._names:
      root.call_wrappers.append(self._CheckNames)
    wide.update(w for layer in pinned | apart for w in layer.OwnWeights().values())
    for weight in root.Weights() if p.level == 2 else ():
      if weight.trainable and weight.dtype == tf.float32 and weight not in wide:
        weight.dtype = p.dtype
        self._touched.append(weight.owner.path)
    if p.dtype == tf.float16:
      while root.parent:
        root = root.parent
      root.scales_loss = True  # type: ignore[attr-defined]
    _NoteHardware(p.dtype)

  def Touched(self, root: core.BaseLayer) -> list[str]:
    return list(dict.fromkeys(self._touched))

  def Tolerance(self) -> float:
    return 2e-2

  def _CheckNames(
    self,
    proceed: Callable[..., Any],
    method: Any,
    theta: Any,
    /,
    *args: Any,
    **kwargs: Any,
  ) -> Any:
    result, seen = proceed(theta, *args, **kwargs), self._policy.seen
    if method.__name__ == 'FProp' and not context.Current().is_eval:
      for name in sorted(self._names - seen):
        raise errors.ConfigError(
          f'Precision lists {name!r}, but the model has no such op or activation.'
          + errors.Suggest(name, seen)
        )
    return result


@dataclasses.dataclass(frozen=True)
class _Boundary:
  """Sets a layer's policy, and casts what enters and leaves code that needs one dtype."""

  policy: Policy
  mixes: bool
  is_low: bool
  is_pinned: bool

  def __call__(
    self,
    proceed: Callable[..., Any],
    method: Any,
    theta: Any,
    /,
    *args: Any,
    **kwargs: Any,
  ) -> Any:
    current = context.Current()
    outer, low = current.policy, self.policy.low_dtype
    is_outermost = outer.low_dtype is None
    enabled = outer.enabled
    if is_outermost and not outer.explicit:
      enabled = self.policy.enabled
    boundary = None
    if self.is_pinned or not self.mixes:
      boundary = low if self.is_low and enabled and not self.is_pinned else tf.float32
    if boundary == tf.float32:
      theta, args, kwargs = _To((theta, args, kwargs), boundary)
    elif boundary:  # Its children cast their own weights, if they need to.
      own = {key: theta[key] for key in current.layer.OwnWeights() if key in theta}
      own, args, kwargs = _To((own, args, kwargs), boundary)
      theta = core.NestedMap(theta, **own)
    policy = dataclasses.replace(self.policy, enabled=enabled, boundary=boundary)
    if self.is_pinned:
      policy = dataclasses.replace(policy, low_ops=frozenset())
    with context.Changed(policy=policy):
      result = proceed(theta, *args, **kwargs)
    wanted = tf.float32 if is_outermost else outer.boundary
    return _To(result, wanted) if wanted else result


def _To(structure: Any, dtype: tf.DType) -> Any:
  return ops.CastFloats(structure, dtype, only=(tf.float32, *_LOW))


def _Within(root: core.BaseLayer, select: selectors.Selectors) -> set[core.BaseLayer]:
  return {x for layer in core.SelectLayers(root, select) for x in layer.Layers()}


@functools.cache
def _Mixes(cls: type) -> bool:
  """Whether every method does: those of one layer call each other with no cast."""
  methods = (inspect.getattr_static(cls, name) for name in dir(cls))
  return all(
    method.mixes_dtypes  # type: ignore[attr-defined]
    for method in methods
    if inspect.isfunction(method)
    and hasattr(method, 'intercepted')
    and not method.__qualname__.startswith('BaseLayer.')
  )


def _CpuFlags() -> set[str] | None:
  try:
    return set(pathlib.Path('/proc/cpuinfo').read_text().split())
  except OSError:
    return None


@functools.cache
def _NoteHardware(dtype: tf.DType) -> None:
  flags = _CpuFlags()
  if (
    flags and not flags & _CPU_FLAGS[dtype] and not tf.config.get_visible_devices('GPU')
  ):
    _log.warning(
      f'This processor has no native {dtype.name} arithmetic: expect no speed-up.'
    )


def FloatToBfloat16Bits(values: Any) -> np.ndarray:
  """Returns the uint16 bits of float32 values, rounded to the nearest even bfloat16."""
  floats = np.asarray(values, np.float32)
  return floats.astype(tf.bfloat16.as_numpy_dtype).view(np.uint16)


def Bfloat16BitsToFloat(bits: Any) -> np.ndarray:
  """Returns the float32 values that uint16 bits stand for. It is exact."""
  given = np.asarray(bits)
  if given.size and (given.dtype.kind not in 'iu' or (given >> 16).any()):
    raise ValueError('The bits of a bfloat16 are a whole number from 0 to 65535.')
  return given.astype(np.uint16).view(tf.bfloat16.as_numpy_dtype).astype(np.float32)
