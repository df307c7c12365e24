"""`lingvo.core.optimizer`."""

import re
from collections.abc import Sequence

import tensorflow as tf

from lingo import config, core, errors, optim
from lingo.compat import _adapting, _refusals
from lingo.compat._sharded_adafactor import XLAShardingAdafactor
from lingo.optim import (
  SGD,
  Adagrad,
  Adam,
  Momentum,
  RMSProp,
)
from lingo.optim.base import Optimizer as Base

__all__ = [
  'SGD',
  'Adagrad',
  'Adam',
  'Base',
  'CompositeOptimizer',
  'DistributedShampoo',
  'Momentum',
  'RMSProp',
  'XLAShardingAdafactor',
]
__getattr__ = _refusals.ForModule(__name__, __all__)

_DEFAULT = 'default_optimizer'
_SHAMPOO_RENAMED = {'momentum': 'beta1', 'fallback_to_diagonal_dim': 'max_axis_size'}
_SHAMPOO_IGNORED = (
  'start_preconditioning_steps',
  'initial_accumulator_value',
  'block_partition_threshold_size',
  'max_any_dim',
  'second_moment_averaging',
  'statistics_computation_frequency',
)


class CompositeOptimizer(
  optim.CompositeOptimizer, _adapting.Adapter, adapts=optim.CompositeOptimizer
):
  """Also takes Lingvo's `optimizer_map`, whose rates replace the learner's."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'optimizer_map',
      None,
      f'An optimizer and its rate, for {_DEFAULT!r} and by regex on the start of a name.',
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._map = self.params.optimizer_map or {}
    if self._map:
      if _DEFAULT not in self._map or self.params.groups:
        raise errors.ConfigError(f'optimizer_map needs a {_DEFAULT!r}, and no groups.')
      errors.NoticeOnce(
        "As in Lingvo, the rates in optimizer_map replace the learner's rate and schedule."
      )
      self._parts = [part.Instantiate() for part, _ in self._map.values()]

  def Bind(
    self, weights: Sequence[core.Weight], model: Sequence[core.Weight] | None = None
  ) -> None:
    if not self._map:
      return super().Bind(weights, model)
    Base.Bind(self, weights, model)
    for key, part in zip(self._map, self._parts, strict=True):
      part.Bind([w for w in weights if self._Key(w) == key], model or weights)

  def _Key(self, weight: core.Weight) -> str:
    keys = [k for k in self._map if k != _DEFAULT and re.match(k, f'{weight.name}:0')]
    if len(keys) > 1:
      raise errors.ConfigError(f'In optimizer_map, {keys} all match {weight.name}.')
    return keys[0] if keys else _DEFAULT

  def _Rates(self, lr: tf.Tensor) -> list[tf.Tensor]:
    rates = [tf.cast(rate, tf.float32) for _, rate in self._map.values()]
    return rates or super()._Rates(lr)


class DistributedShampoo(
  optim.DistributedShampoo, _adapting.Adapter, adapts=optim.DistributedShampoo
):
  """Accepts Lingvo's fields, with a notice: its steps are lingo's, not Lingvo's."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    for name, own in _SHAMPOO_RENAMED.items():
      p.Define(name, None, f'If set, it takes the place of {own}.')
    for name in _SHAMPOO_IGNORED:
      p.Define(name, None, 'Accepted for ported code, with a notice.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    renamed = {
      own: x for k, own in _SHAMPOO_RENAMED.items() if (x := params.Get(k)) is not None
    }
    ignored = [k for k in _SHAMPOO_IGNORED if params.Get(k) is not None]
    if renamed or ignored:
      errors.NoticeOnce(
        "lingo's Shampoo takes the length of Adam's steps and Lingvo's that of AdaGrad's, "
        'so tune the learning rate anew.'
        + (f' It ignores {", ".join(ignored)}.' if ignored else '')
      )
    super().__init__(params.Copy().Set(**renamed))
