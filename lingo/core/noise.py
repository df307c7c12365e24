"""Weight noise, which Lingvo calls variational noise. It is keyed as dropout is."""

from typing import Any

import tensorflow as tf

from lingo import config, errors
from lingo.config import names
from lingo.core import context, keys, randomness, weights


def WeightNoise(
  scale: float | None = None,
  global_vn: bool = False,
  per_step_vn: bool = False,
  seed: int | None = None,
  deterministic: bool | None = None,
  use_uniform_noise: bool = False,
  *,
  start_step: int = 0,
) -> config.Params:
  """Returns a layer's `vn`. The `Define` calls give the meanings."""
  p = config.Params()
  p.Define('scale', scale, "The noise's standard deviation, or its width if uniform.")
  p.Define(
    'global_vn', global_vn, 'Whether each training step adds noise to the weights.'
  )
  p.Define(
    'per_step_vn', per_step_vn, 'Whether each call of a built-in layer adds its own.'
  )
  p.Define('seed', seed, "Makes other noise under the run's seed.")
  p.Define(
    'deterministic', deterministic, 'It always is, so False only gives a notice.'
  )
  p.Define(
    'use_uniform_noise', use_uniform_noise, 'Whether it is uniform, not Gaussian.'
  )
  p.Define('start_step', start_step, 'The first step that has noise.')
  return p


def IsOn(vn: Any, kind: str) -> bool:
  """`kind` is 'global_vn' or 'per_step_vn'."""
  return (
    isinstance(vn, config.Params) and kind in vn and bool(vn.Get(kind) and vn.scale)
  )


def Check(vn: Any) -> None:
  if (
    isinstance(vn, config.Params)
    and 'deterministic' in vn
    and vn.deterministic is False
  ):
    errors.NoticeOnce(
      'Weight noise is always deterministic, so vn.deterministic is ignored.'
    )


def Added(x: tf.Tensor, vn: config.Params, key: keys.Key | None = None) -> tf.Tensor:
  """Returns `x` with noise: a new draw of the running call, or that of `key`."""
  words = (key or randomness.NextKey()).Fold(f'noise {vn.seed}').Words()
  seed, shape = tf.cast(tf.stack(words), tf.int64), tf.shape(x)
  if vn.use_uniform_noise:
    unit = tf.random.stateless_uniform(shape, seed, -0.5, 0.5, alg='philox')
  else:
    unit = tf.random.stateless_normal(shape, seed, alg='philox')
  scale = tf.where(context.GetGlobalStep() >= vn.start_step, float(vn.scale), 0.0)
  return x + tf.cast(scale * unit, x.dtype)


def ForTheStep(layer: Any, theta: Any) -> Any:
  """Returns `theta` with noise that depends on the step and each weight's path alone."""

  def Noisy(path: str, x: Any) -> Any:
    weight = by_path.get(path)
    if not (weight and _Gets(weight, 'global_vn')):
      return x
    key = keys.Key.Of(layer.params.random_seed or 0, context.GetGlobalStep())
    return Added(x, weight.owner.params.vn, key.Fold(weight.path))

  by_path = dict(layer.MapWeights(lambda weight: weight).FlattenItems())
  return theta.TransformWithKey(Noisy)


def ForTheCall(layer: Any, theta: Any) -> Any:
  """Gives a built-in layer's own weights new noise. Lingvo's other layers ask for it."""
  if not names.IsBuiltIn(type(layer).__module__):
    return theta
  own = {k: w for k, w in layer.OwnWeights().items() if _Gets(w, 'per_step_vn')}
  return type(theta)(
    theta, **{k: Added(theta[k], w.owner.params.vn) for k, w in own.items()}
  )


def _Gets(weight: weights.Weight, kind: str) -> bool:
  owner = weight.owner
  return (
    weight.trainable
    and not owner.do_eval
    and IsOn(getattr(owner.params, 'vn', None), kind)
  )
