"""Compares a model with and without rewrites, on one batch."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, errors
from lingo.core import NestedMap, building, keys
from lingo.model import stages
from lingo.rewrites import conversion
from lingo.runtime.analysis import probe
from lingo.runtime.parallel import devices, train_step
from lingo.runtime.state import live_model, loss_scale, sizes
from lingo.runtime.state.train_state import Tensors, TrainState

_NOISE = 0.02
_GRADIENT_FACTOR = 10  # Gradients gather the rounding of both passes.
_SPLIT = 1e-4  # What adding up micro-batches may change.
_ROUNDING = 1e-3  # A tolerance above this is for low precision.


@dataclasses.dataclass(frozen=True)
class Difference:
  """Attributes:

  largest: The largest absolute difference of an element.
  relative: The largest, among the tensors, of the difference's norm over the tensor's.
  worst: The name of that tensor.
  allowed: The bound on `relative`, if the rewrites promise one.
  """

  largest: float
  relative: float
  worst: str
  allowed: float | None

  @property
  def ok(self) -> bool:
    return self.allowed is None or self.relative <= self.allowed


@dataclasses.dataclass(frozen=True)
class Cost:
  parameters: int
  memory: probe.Memory | None
  step_seconds: float


@dataclasses.dataclass(frozen=True)
class Report:
  layers: list[str]
  outputs: Difference
  gradients: Difference
  before: Cost
  after: Cost

  @property
  def ok(self) -> bool:
    return self.outputs.ok and self.gradients.ok


@devices.ExactFloat32()
def Verify(
  stage: stages.ResolvedStage,
  batch: NestedMap,
  given: Sequence[config.Params] = (),
  repeats: int = 5,
  parts: int = 1,
) -> Report:
  """Tests the rewrites of `stage`, but for those `given`, which both sides have.

  Args:
    stage: The model with all its rewrites.
    batch: What both sides run on.
    given: The rewrites that are not tested.
    repeats: How many steps are timed. With 0, no cost is measured and no optimizer made.
    parts: Into how many micro-batches the rewritten side splits the batch.
  """
  task = stage.task.Copy()
  task.rewrites = [p for p in task.rewrites if p in given]
  plain = live_model.LiveModel(dataclasses.replace(stage, task=task))
  model = live_model.LiveModel(stage)
  tested = [r for r in building.BuildOf(model.task).rewrites if r.params not in given]
  if not tested and parts == 1:
    raise errors.ConfigError(
      'There is no rewrite to verify. Give one, such as --recompute=SELECTOR.'
    )
  values = _NoisyWeights(plain)
  with tf.GradientTape(persistent=True) as tape:
    tape.watch([x for x in values.values() if x.dtype.is_floating])
    converted = conversion.ConvertValues(model.task, tested, values)
  outputs, grads, before = _Measure(plain, values, batch, repeats, 1)
  new_outputs, new_grads, after = _Measure(model, converted, batch, repeats, parts)

  expected, found = {}, {}
  for name, new in new_grads.items():
    # The chain rule takes the new weights' gradients back to the old weights.
    targets = [converted[path] for path in new]
    given_grads = [
      tf.cast(g, x.dtype) for g, x in zip(new.values(), targets, strict=True)
    ]
    back = tape.gradient(targets, values, given_grads)
    prefix = f'{name}/' if len(grads) > 1 else ''
    for path, x in values.items():
      if path in grads[name] or back[path] is not None:
        expected[prefix + path] = grads[name].get(path, tf.zeros_like(x))
        found[prefix + path] = tf.zeros_like(x) if back[path] is None else back[path]

  tolerances = [r.Tolerance() for r in tested] + [_SPLIT] * (parts > 1)
  allowed = None if None in tolerances else max(t or 0.0 for t in tolerances)
  # Low precision promises only the loss: an accuracy, say, moves in jumps.
  is_rounded = allowed is not None and allowed > _ROUNDING
  judged = (
    [x.loss_name for x in plain.LearnersOf(batch)] if is_rounded else outputs.keys()
  )
  if parts > 1:  # Parts have no outputs for each example of the whole.
    judged = [x.loss_name for x in plain.LearnersOf(batch)]
    outputs = {name: outputs[name] for name in judged}
  return Report(
    list(dict.fromkeys(path for r in tested for path in r.Touched(model.task))),
    _Compare(outputs, new_outputs, judged, allowed, floor=1e-4),
    _Compare(expected, found, expected.keys(), allowed and allowed * _GRADIENT_FACTOR),
    before,
    after,
  )


def _NoisyWeights(model: live_model.LiveModel) -> Tensors:
  """Initial weights hold zeros and ones, which would hide a bias that is misplaced."""
  values = {}
  for path, weight in model.weights.items():
    values[path] = x = tf.convert_to_tensor(weight.initial_value())
    if weight.trainable:
      noise = np.random.default_rng(keys.Digest(path)).normal(0, _NOISE, weight.shape)
      values[path] = x + tf.cast(noise, x.dtype)
  return values


def _Measure(
  model: live_model.LiveModel,
  values: Tensors,
  batch: NestedMap,
  repeats: int,
  parts: int,
) -> tuple[Tensors, dict[str, Tensors], Cost]:
  size = sum(weight.size for weight in model.weights.values())
  if not repeats:
    scale = loss_scale.InitialState() if sizes.StateSpecs(model).loss_scale else {}
    cast = {k: tf.cast(values[k], w.dtype) for k, w in model.weights.items()}
    model.variables = TrainState(cast, {}, {}, scale)
    return *probe.Pass(model, batch, True, parts).Results(), Cost(size, None, math.nan)
  probe.Loaded(model, values)
  start, step = model.Snapshot(), train_step.TrainStep(model)
  seconds = probe.StepSeconds(step, batch, repeats)  # It also finds if XLA works.
  model.Commit(start)
  one_pass = probe.Pass(model, batch, step.xla, parts)
  outputs, grads = one_pass.Results()
  return outputs, grads, Cost(size, one_pass.Memory(), seconds)


def _Compare(
  expected: Tensors,
  found: Tensors,
  judged: Collection[str],
  allowed: float | None,
  floor: float | None = None,
) -> Difference:
  """A norm counts as at least `floor`; by default, a hundredth of the largest."""

  def Flat(x: Any) -> np.ndarray:
    return tf.cast(tf.convert_to_tensor(x), tf.float64).numpy().ravel()

  wanted = {key: Flat(x) for key, x in expected.items()}
  norms = {key: float(np.linalg.norm(x)) for key, x in wanted.items()}
  floor = floor or max(1e-30, *(norm / 100 for norm in norms.values()))
  largest, relative = 0.0, {}
  for key, x in wanted.items():
    if not np.isfinite(x).all():
      raise errors.RunError(f'Without the rewrites, {key} is not finite on this batch.')
    y = Flat(found[key]) if key in found else None
    same_shape = y is not None and y.shape == x.shape
    error = np.abs(y - x) if same_shape else np.array([np.inf])
    error = np.where(np.isnan(error), np.inf, error)
    largest = max(largest, float(error.max(initial=0)))
    if key in judged:
      relative[key] = float(np.linalg.norm(error)) / max(norms[key], floor)
  worst = max(relative, key=relative.__getitem__)
  return Difference(largest, relative[worst], worst, allowed)
