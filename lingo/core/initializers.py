"""`WeightInit`: the distributions that weights start from."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from lingo import config, errors
from lingo.core import keys

_Shape = Sequence[int]


def _Fans(shape: _Shape) -> tuple[int, int]:
  if len(shape) < 2:
    return math.prod(shape), math.prod(shape)
  window = math.prod(shape[:-2])
  return shape[-2] * window, shape[-1] * window


def _Inputs(shape: _Shape) -> int:
  return math.prod(shape[:-1])


# Each method's distribution, and the factor on `scale` for a shape.
_METHODS: dict[str, tuple[str, Callable[[_Shape], float]]] = {
  'constant': ('constant', lambda s: 1),
  'gaussian': ('normal', lambda s: 1),
  'gaussian_sqrt_dim': ('normal', lambda s: s[0] ** -0.5),
  'gaussian_sqrt_fanin': ('normal', lambda s: _Fans(s)[0] ** -0.5),
  'gaussian_sqrt_fanout': ('normal', lambda s: _Fans(s)[1] ** -0.5),
  'gaussian_sqrt_fanavg': ('normal', lambda s: math.sqrt(2 / sum(_Fans(s)))),
  'truncated_gaussian': ('truncated', lambda s: 1),
  'truncated_gaussian_sqrt_dim': ('truncated', lambda s: s[0] ** -0.5),
  'truncated_gaussian_sqrt_fanin': ('truncated', lambda s: _Fans(s)[0] ** -0.5),
  'truncated_gaussian_sqrt_fanout': ('truncated', lambda s: _Fans(s)[1] ** -0.5),
  'uniform': ('uniform', lambda s: 1),
  'uniform_positive': ('positive', lambda s: 1),
  'uniform_sqrt_dim': ('uniform', lambda s: s[0] ** -0.5),
  'uniform_unit_scaling': ('uniform', lambda s: math.sqrt(3 / _Inputs(s))),
  'kaiming_uniform_fanin_relu': ('uniform', lambda s: math.sqrt(6 / _Inputs(s))),
  'xavier': ('uniform', lambda s: math.sqrt(6 / sum(_Fans(s)))),
  'geo_mean_xavier': ('uniform', lambda s: math.sqrt(3) * math.prod(_Fans(s)) ** -0.25),
}


def _Method(method: str) -> staticmethod:
  def Make(scale: float = 1.0, seed: int | None = None) -> config.Params:
    p = config.Params()
    p.Define('method', method, 'The distribution.')
    p.Define('scale', scale, 'Multiplies its values.')
    p.Define('seed', seed, "Takes the place of the layer's random_seed.")
    return p

  return staticmethod(Make)


class WeightInit:
  """Makers of `Params` for initial values. Each takes `(scale=1.0, seed=None)`."""

  Constant = _Method('constant')
  Gaussian = _Method('gaussian')
  GaussianSqrtDim = _Method('gaussian_sqrt_dim')
  GaussianSqrtFanAvg = _Method('gaussian_sqrt_fanavg')
  GaussianSqrtFanIn = _Method('gaussian_sqrt_fanin')
  GaussianSqrtFanOut = _Method('gaussian_sqrt_fanout')
  GeoMeanXavier = _Method('geo_mean_xavier')
  KaimingUniformFanInRelu = _Method('kaiming_uniform_fanin_relu')
  TruncatedGaussian = _Method('truncated_gaussian')
  TruncatedGaussianSqrtDim = _Method('truncated_gaussian_sqrt_dim')
  TruncatedGaussianSqrtFanIn = _Method('truncated_gaussian_sqrt_fanin')
  TruncatedGaussianSqrtFanOut = _Method('truncated_gaussian_sqrt_fanout')
  Uniform = _Method('uniform')
  UniformPositive = _Method('uniform_positive')
  UniformSqrtDim = _Method('uniform_sqrt_dim')
  UniformUnitScaling = _Method('uniform_unit_scaling')
  Xavier = _Method('xavier')


def Default() -> config.Params:
  """Lingvo's default. The odd scale tells it from a Xavier that someone chose."""
  return WeightInit.Xavier(1.000001)


def Check(init: config.Params) -> None:
  if init.method not in _METHODS:
    raise errors.ConfigError(
      f'Unknown initialiser {init.method!r}.{errors.Suggest(init.method, _METHODS)}'
    )


def Draw(init: config.Params, shape: _Shape, seed: int | None, path: str) -> tf.Tensor:
  """Returns float32 values that depend on the seed and the weight's path alone."""
  distribution, factor = _METHODS[init.method]
  if distribution == 'constant':
    return tf.broadcast_to(
      tf.cast(init.scale, tf.float32), tf.constant(shape, tf.int64)
    )
  digest = keys.Digest(f'{(seed or 0) if init.seed is None else init.seed} {path}')
  key = tf.constant([digest >> 32, digest & 0xFFFFFFFF], tf.int64)
  if distribution == 'normal':
    unit = tf.random.stateless_normal(shape, key, alg='philox')
  elif distribution == 'truncated':
    unit = tf.random.stateless_truncated_normal(shape, key, alg='philox')
  else:
    low = -1.0 if distribution == 'uniform' else 0.0
    unit = tf.random.stateless_uniform(shape, key, low, 1.0, alg='philox')
  return unit * (init.scale * factor(shape))
