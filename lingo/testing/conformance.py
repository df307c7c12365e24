"""The checks that every layer passes."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, errors
from lingo.core import arrays, building
from lingo.testing import specimens
from lingo.testing.specimens import BATCH, SIZES, Specimen
from lingo.testing.subject import LossTerms, Subject, Tensors

_TOLERANCE, _LOW_PRECISION_TOLERANCE = 2e-4, 0.15
_GRADIENT_TOLERANCE = 0.03
# Long steps drown rounding, and short ones miss kinks. One of them must agree.
_STEP_SIZES = (2e-3, 2e-4, 2e-2)


def _IsLowPrecision(s: Subject) -> bool:
  lowered = any(p.cls.ORDER == building.PRECISION for p in s.rewrites)
  dtypes = (x.params.fprop_dtype or x.params.dtype for x in s.model.Layers())
  return lowered or any(dtype.size < 4 for dtype in dtypes)


def _Expect(s: Subject, found: Tensors, expected: Tensors, otherwise: str) -> None:
  if odd := sorted(found.keys() ^ expected.keys()):
    raise AssertionError(f'The {odd[0]} comes or goes {otherwise}.')
  tolerance = _LOW_PRECISION_TOLERANCE if _IsLowPrecision(s) else _TOLERANCE
  for key, want in expected.items():
    have = found[key]
    if have.shape != want.shape:
      raise AssertionError(f'The {key} is {have.shape}, not {want.shape}, {otherwise}.')
    if want.dtype.is_floating:
      a, b = (tf.cast(x, tf.float64).numpy() for x in (have, want))
      error = np.linalg.norm(np.ravel(a - b))
      if not error <= tolerance * max(1.0, float(np.linalg.norm(np.ravel(b)))):
        raise AssertionError(f'The {key} moves by {error:.3g} {otherwise}.')
    elif not (_IsLowPrecision(s) or np.array_equal(have, want)):
      raise AssertionError(f'The {key} differs {otherwise}.')


def _Eager(s: Subject) -> None:
  """Results are finite, and depend on theta, the inputs and the context alone."""
  for key, x in s.expected.items():
    if x.dtype.is_floating and not tf.reduce_all(tf.math.is_finite(x)):
      raise AssertionError(f'The {key} is not finite.')
  before = {path: tf.identity(weight.variable) for path, weight in s.weights.items()}
  with tf.GradientTape() as tape:
    again = s.Everything(s.values, s.inputs)
  if read := tape.watched_variables():
    raise AssertionError(f'It reads the variable {read[0].name}, not `theta`.')
  _Expect(s, again, s.expected, 'in a second call: is it stateful?')
  after = {path: tf.identity(weight.variable) for path, weight in s.weights.items()}
  _Expect(s, after, before, 'in a call. Use UpdateVariable')


def _Function(s: Subject) -> None:
  found = tf.function(s.Everything, autograph=False)(s.values, s.inputs)
  _Expect(s, found, s.expected, 'in tf.function')


def _Xla(s: Subject) -> None:
  compiled = tf.function(s.Everything, jit_compile=True, autograph=False)
  _Expect(s, compiled(s.values, s.inputs), s.expected, 'under XLA')


def _AnyBatch(s: Subject) -> list[tf.TensorSpec]:
  sizes = SIZES | {BATCH: None}
  return [tf.TensorSpec(x.Shape(sizes), x.dtype) for x in s.specimen.placeholders]


def _UnknownBatch(s: Subject) -> None:
  traced = tf.function(s.Everything, autograph=False)
  function = traced.get_concrete_function(s.values, _AnyBatch(s))
  _Expect(s, function(s.values, s.inputs), s.expected, 'with an unknown batch size')
  one = s.specimen.Draw(SIZES | {BATCH: 1})
  _Expect(s, function(s.values, one), s.Everything(s.values, one), 'in a batch of one')


def _Checkpoint(s: Subject) -> None:
  """The weights, saved by path, are all that a new instance needs."""
  new = Subject(s.specimen, s.rewrites)
  variables = {path: weight.variable for path, weight in new.weights.items()}
  if s.values:
    with tempfile.TemporaryDirectory() as folder:
      arrays.WriteBundle(prefix := os.path.join(folder, 'ckpt'), s.values)
      for path, value in arrays.ReadBundle(prefix, variables).items():
        variables[path].assign(value)
  _Expect(s, new.Everything(variables, s.inputs), s.expected, 'in a restored copy')


def _SavedModel(s: Subject) -> None:
  module = tf.Module()
  module.weights = {path: tf.Variable(x) for path, x in s.values.items()}
  module.call = tf.function(
    lambda inputs: s.Call(module.weights, inputs, is_eval=True),
    input_signature=[_AnyBatch(s)],
    autograph=False,
  )
  with tempfile.TemporaryDirectory() as folder:
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, folder, signatures={}, options=options)
    loaded = tf.saved_model.load(folder)
    found = loaded.call(s.inputs)
  _Expect(s, found, s.Call(s.values, s.inputs, is_eval=True), 'in a SavedModel')


def _Gradients(s: Subject) -> None:
  """Each gradient predicts the change along itself, and along a random direction."""
  if _IsLowPrecision(s):  # Differences would be all rounding; `rewrites` covers it.
    return
  rng = np.random.RandomState(0)

  def Terms(key: str, value: tf.Tensor) -> np.ndarray:
    inputs = [value if key == f'input {i}' else x for i, x in enumerate(s.inputs)]
    terms = LossTerms(s.Call(s.values | {key: value}, inputs))
    return np.concatenate([np.zeros(0), *terms])

  for key, x in s.Sources(s.values, s.inputs).items():
    here = Terms(key, x)
    grad = s.expected[f'gradient of {key}'].numpy().astype(np.float64)
    for direction in (rng.standard_normal(x.shape), np.sign(grad)):
      slope = np.sum(grad * direction)
      allowed = _GRADIENT_TOLERANCE * max(abs(slope), np.linalg.norm(grad.ravel()))
      estimates = []
      for size in _STEP_SIZES:
        up, down = (Terms(key, x + sign * size * direction) for sign in (1, -1))
        ahead, behind = np.sum(up - here) / size, np.sum(here - down) / size
        estimates.append((ahead + behind) / 2)
        # Next to a kink, only the difference on its other side is right.
        error = min(abs(guess - slope) for guess in (ahead, behind, estimates[-1]))
        rounding = 5e-7 * np.linalg.norm(up) / max(size, _STEP_SIZES[0])
        if error <= allowed + rounding:
          break
      else:
        raise AssertionError(
          f'The gradient of {key} gives a slope of {slope:.4g}, but finite differences '
          f'give {estimates[0]:.4g}.'
        )


def _Padding(s: Subject) -> None:
  """Other values at padded steps change no result, except at padded steps."""
  holders = s.specimen.placeholders
  masks = [x for x in holders if isinstance(x, specimens.Paddings)]
  if not (times := {axis for x in masks for axis in x.axes if axis in SIZES} - {BATCH}):
    return
  noisy = []
  for holder, x, other in zip(holders, s.inputs, s.specimen.Draw(seed=1), strict=True):
    other = 10 * other if isinstance(holder, specimens.Floats) else other
    noisy.append(tf.where(specimens.IsPadded(holder.axes, times, SIZES), other, x))
  for is_eval in (False, True):
    axes = _ResultAxes(s, is_eval)
    found, expected = (
      {
        key: tf.where(specimens.IsPadded(axes[key], times, SIZES), tf.zeros_like(x), x)
        for key, x in s.Call(s.values, inputs, is_eval).items()
      }
      for inputs in (noisy, s.inputs)
    )
    _Expect(s, found, expected, 'when only padded steps change: padding leaks')


def _ResultAxes(s: Subject, is_eval: bool) -> dict[str, list[str | None]]:
  """Names the axes of each result, by seeing which of them follow the inputs' sizes."""
  larger = {axis: 2 * size for axis, size in SIZES.items()}
  names = {(SIZES[axis], larger[axis]): axis for axis in SIZES}
  small, large = (
    s.Call(s.values, s.specimen.Draw(n), is_eval) for n in (SIZES, larger)
  )
  return {
    key: [names.get(pair) for pair in zip(x.shape, large[key].shape, strict=True)]
    for key, x in small.items()
  }


def _Rewrites(s: Subject) -> None:
  """Rewrites that keep the structure keep the results."""
  if s.rewrites and all(p.cls.ORDER != building.STRUCTURE for p in s.rewrites):
    _Expect(s, s.expected, Subject(s.specimen, ()).expected, 'under the rewrites')


_CHECKS: dict[str, Callable[[Subject], None]] = {
  'eager': _Eager,
  'padding': _Padding,
  'gradients': _Gradients,
  'checkpoint': _Checkpoint,
  'rewrites': _Rewrites,
  'function': _Function,
  'unknown_batch': _UnknownBatch,
  'xla': _Xla,
  'saved_model': _SavedModel,
}
CHECKS = tuple(_CHECKS)


def CheckSpecimen(
  specimen: Specimen,
  checks: Iterable[str] = CHECKS,
  rewrites: Sequence[config.InstantiableParams] = (),
) -> None:
  """Fails at the first of `checks` that the specimen, built under `rewrites`, fails."""
  __tracebackhide__ = True
  subject = Subject(specimen, rewrites)
  for name in checks:
    if name not in _CHECKS:
      raise errors.ConfigError(
        f'There is no check {name!r}.{errors.Suggest(name, CHECKS)}'
      )
    try:
      _CHECKS[name](subject)
    except Exception as e:
      raise AssertionError(f'{specimen} fails the check {name!r}. {e}') from e


def CheckLayer(
  params: config.InstantiableParams,
  *args: Any,
  checks: Iterable[str] = CHECKS,
  rewrites: Sequence[config.InstantiableParams] = (),
  **kwargs: Any,
) -> None:
  """Checks `Specimen(params, *args, **kwargs)`."""
  __tracebackhide__ = True
  CheckSpecimen(Specimen(params, *args, **kwargs), checks, rewrites)
