"""`lingvo.core.py_utils`."""

import contextlib
import contextvars
import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.compat import _refusals
from lingo.compat._tensor_ops import (
  ArgMax,
  DeterministicDropout,
  GetRank,
  GetSize,
  GetSoftmaxProbsBySeqIndices,
  LengthsFromPaddings,
  MaybeSoftCapLogits,
  PaddingsFromLengths,
  PadSequenceDimension,
  PadSequenceTo,
  ProjectLastDim,
  RepeatDim,
  ReversePaddedSequence,
  SequencePaddings,
  ShiftLeft,
  Softmax,
  SoftmaxCrossEntropyFocalLoss,
  SumSquared,
  TrimTrailingPaddings,
  WeightedAvg,
  WeightedAvgOfMetrics,
)
from lingo.core import (
  SKIP_LP_REGULARIZATION,
  ApplyPadding,
  GetGlobalStep,
  GetOrCreateGlobalStepVar,
  GetShape,
  HasRank,
  HasShape,
  NestedMap,
  PadOrTrimTo,
  WeightInit,
  WeightParams,
  context,
  noise,
)
from lingo.core import WeightNoise as VariationalNoiseParams
from lingo.core.initializers import Default as DefaultParamInit
from lingo.optim import VarGrad

__all__ = [
  'SKIP_LP_REGULARIZATION',
  'AddVN',
  'ApplyPadding',
  'ArgMax',
  'Assert',
  'AssertIdShape',
  'AuxLossContext',
  'CheckNumerics',
  'ComputeGradients',
  'DefaultParamInit',
  'DefaultVN',
  'DeterministicDropout',
  'DisableVN',
  'FPropDtype',
  'Flatten',
  'GenerateStepSeedPair',
  'GetGlobalStep',
  'GetOrCreateGlobalStepVar',
  'GetRank',
  'GetShape',
  'GetSize',
  'GetSoftmaxProbsBySeqIndices',
  'GetTpuSummaryTensors',
  'GlobalStepContext',
  'HasAtLeastRank',
  'HasRank',
  'HasShape',
  'IsEagerMode',
  'LengthsFromPaddings',
  'Matmul',
  'MaybeSoftCapLogits',
  'NameScopeDecorator',
  'NestedMap',
  'Pack',
  'PadOrTrimTo',
  'PadSequenceDimension',
  'PadSequenceTo',
  'PaddingsFromLengths',
  'ProjectLastDim',
  'RepeatDim',
  'ReversePaddedSequence',
  'RunOnTpuHost',
  'SequencePaddings',
  'ShardedFilePatternToGlob',
  'ShiftLeft',
  'Softmax',
  'SoftmaxCrossEntropyFocalLoss',
  'SumSquared',
  'Transform',
  'TrimTrailingPaddings',
  'VarGrad',
  'VariationalNoiseParams',
  'WeightInit',
  'WeightParams',
  'WeightedAvg',
  'WeightedAvgOfMetrics',
  'Zeros',
  'assert_between',
  'assert_equal',
  'assert_greater',
  'assert_greater_equal',
  'assert_less',
  'assert_less_equal',
  'assert_same_dim0',
  'assert_shape_match',
  'use_tpu',
  'with_dependencies',
]
__getattr__ = _refusals.ForModule(__name__, __all__)

Zeros, Matmul, Assert, assert_equal = (
  tf.zeros,
  tf.matmul,
  tf.Assert,
  tf.compat.v1.assert_equal,
)
assert_greater, assert_greater_equal = (
  tf.compat.v1.assert_greater,
  tf.compat.v1.assert_greater_equal,
)
assert_less, assert_less_equal = (
  tf.compat.v1.assert_less,
  tf.compat.v1.assert_less_equal,
)


# Structures. A `VarGrad` is a leaf, though it is a tuple.


def Flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
  return [
    leaf.value if isinstance(leaf, _Leaf) else leaf
    for leaf in tf.nest.flatten(_Wrapped(structure), expand_composites)
  ]


def Pack(
  structure: Any, flat_sequence: Sequence[Any], expand_composites: bool = False
) -> Any:
  return tf.nest.pack_sequence_as(_Wrapped(structure), flat_sequence, expand_composites)


def Transform(func: Callable[..., Any], *v: Any, **kwargs: Any) -> Any:
  def Call(*leaves: Any) -> Any:
    return func(*(x.value if isinstance(x, _Leaf) else x for x in leaves))

  return tf.nest.map_structure(Call, *map(_Wrapped, v), **kwargs)


@dataclasses.dataclass
class _Leaf:
  value: VarGrad


def _Wrapped(x: Any) -> Any:
  if isinstance(x, VarGrad):
    return _Leaf(x)
  if isinstance(x, dict) and any(map(tf.nest.is_nested, x.values())):
    x = copy.copy(x)
    x.update({key: _Wrapped(value) for key, value in x.items()})
  return type(x)(map(_Wrapped, x)) if type(x) in (list, tuple) else x


def ComputeGradients(
  loss: tf.Tensor, vmap: NestedMap, skip_none_gradients: bool = True
) -> NestedMap:
  """In a graph, returns a `VarGrad` for each distinct trainable variable of `vmap`."""
  last = {id(v): key for key, v in vmap.FlattenItems() if v.trainable}
  trained = vmap.FilterKeyVal(lambda key, v: last.get(id(v)) == key)
  pairs = zip(trained.Flatten(), tf.gradients(loss, trained.Flatten()), strict=True)
  found = trained.Pack([VarGrad(*pair) for pair in pairs])
  return found.Filter(lambda pair: pair.grad is not None or not skip_none_gradients)


# Checks.


def with_dependencies(dependencies: Sequence[Any], output_tensor: Any) -> Any:
  with tf.control_dependencies([x for x in dependencies if x is not None]):
    return tf.identity(output_tensor)


def assert_between(x: Any, l: Any, r: Any, *args: Any, **kwargs: Any) -> Any:  # noqa: E741
  return tf.group(
    assert_greater_equal(x, l, *args, **kwargs), assert_less(x, r, *args, **kwargs)
  )


def assert_shape_match(x: Any, y: Any, msg: str = '') -> Any:
  """Compares two shapes, in which -1 matches any size."""
  x, y = tf.cast(x, tf.int64), tf.cast(y, tf.int64)
  with tf.control_dependencies([assert_equal(tf.size(x), tf.size(y), message=msg)]):
    is_free = (x < 0) | (y < 0)
    return assert_equal(tf.where(is_free, y, x), y, message=msg)


def assert_same_dim0(xs: Sequence[Any], msg: str = '') -> Any:
  return tf.group(
    [assert_equal(tf.shape(x)[0], tf.shape(xs[0])[0], message=msg) for x in xs]
  )


def AssertIdShape(
  expected_ids_shape_pattern: Any, ids_shape: Any, *args: Any
) -> list[Any]:
  wanted = [-1 if n is None else n for n in expected_ids_shape_pattern]
  return [assert_shape_match(ids_shape, other) for other in (wanted, *args)]


def HasAtLeastRank(tensor: Any, expected_rank: int) -> tf.Tensor:
  return with_dependencies(
    [tf.compat.v1.assert_rank_at_least(tensor, expected_rank)], tensor
  )


def CheckNumerics(inp: Any, message: str | None = None) -> Any:
  """In a run's step, which is checked as a whole and skipped if need be, it returns `inp`."""
  if context.Current().step is not None:
    return inp
  return Transform(
    lambda x: (
      tf.debugging.check_numerics(x, message or '') if x.dtype.is_floating else x
    ),
    inp,
  )


# The setting in which a layer runs.


def use_tpu() -> bool:
  return False


def IsEagerMode() -> bool:
  """False: a layer's code is traced, as in Lingvo's graph mode."""
  return False


def GetTpuSummaryTensors() -> dict[str, Any]:
  """Nothing: what layers give to `AddMetric` joins the task's metrics by itself."""
  return {}


def RunOnTpuHost(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
  return func(*args, **kwargs)


def FPropDtype(params: config.Params) -> tf.DType:
  return params.fprop_dtype or params.dtype


def GlobalStepContext(
  global_step_tensor: Any,
) -> contextlib.AbstractContextManager[Any]:
  return context.Changed(step=global_step_tensor)


def GenerateStepSeedPair(p: config.Params, op_seed: int | None = None) -> tf.Tensor:
  return core.StatelessSeed() + (op_seed or 0)


def DefaultVN() -> config.Params:
  return VariationalNoiseParams()


DisableVN = DefaultVN


def AddVN(p: config.Params, x: Any, per_step: bool = False) -> Any:
  """Theta already has its `global_vn`, so only `per_step` adds any."""
  is_on = per_step and not context.Current().is_eval and noise.IsOn(p.vn, 'per_step_vn')
  return noise.Added(x, p.vn) if is_on else x


def NameScopeDecorator(name_scope: str) -> Callable[..., Any]:
  def Decorate(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def Call(*args: Any, **kwargs: Any) -> Any:
      with tf.compat.v1.name_scope(name_scope):
        return function(*args, **kwargs)

    return Call

  return Decorate


def ShardedFilePatternToGlob(file_pattern: str) -> str:
  """Turns `path@5` into `path-?????-of-00005`."""
  if ',' in file_pattern:
    raise errors.ConfigError(f'Give one pattern, not several: {file_pattern}')
  path, at, shards = file_pattern.rpartition('@')
  return (
    f'{path}-?????-of-{shards if shards == "*" else f"{int(shards):05d}"}'
    if at
    else file_pattern
  )


class AuxLossContext(contextlib.ExitStack):
  """Gathers, in `aux_losses`, what layers give to `Current().AddLoss`."""

  _current: contextvars.ContextVar[Any] = contextvars.ContextVar(
    'aux_losses', default=None
  )

  def __init__(self, reentrant: bool = False) -> None:
    super().__init__()
    self._reentrant = reentrant
    self.aux_losses: list[Any] = []

  @classmethod
  def Current(cls) -> 'AuxLossContext | None':
    return cls._current.get()

  def __enter__(self) -> 'AuxLossContext':
    if self.Current() and not self._reentrant:
      raise errors.ConfigError('An AuxLossContext inside another needs reentrant=True.')
    self.callback(self._current.reset, self._current.set(self))
    return self

  def AddLoss(self, loss: Any) -> None:
    self.aux_losses.append(loss)
