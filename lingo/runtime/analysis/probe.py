"""Runs a model on one batch and writes nothing: its results, memory and speed."""

import dataclasses
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, tf_internals
from lingo.data import base_input
from lingo.model import stages
from lingo.runtime.parallel import train_step
from lingo.runtime.state import live_model, loss_scale
from lingo.runtime.state.train_state import Tensors, TrainState
from lingo.runtime.step import batches, gradients, microbatches


def SampleBatch(stage: stages.ResolvedStage, is_real: bool) -> NestedMap:
  """Returns the first training batch, or a random one of its shapes."""
  if stage.task.input is None:
    raise errors.ConfigError('The experiment has no training input: define Train().')
  source = stage.task.input.Instantiate()
  if not is_real:
    return source.SyntheticBatch()
  source.Fit()
  return next(source.TrainBatches()).batch


def WithAssets(assets: Any, fn: Callable[[], Any]) -> Any:
  """Calls `fn` with a run's assets or, for None, a folder that is then deleted."""
  with tempfile.TemporaryDirectory() as scratch, config.UseAssets(assets or scratch):
    return fn()


def Loaded(model: live_model.LiveModel, values: Tensors | None = None) -> Any:
  """Returns `model`, ready to train from `values` or from its initial weights."""
  model.Load(TrainState.OfWeights(values or model.InitialWeights()), training=True)
  return model


@dataclasses.dataclass(frozen=True)
class Memory:
  """The bytes of one forward and backward pass.

  Attributes:
    peak: Weights, inputs, gradients and temporaries.
    temporary: The last alone: activations and scratch space.
  """

  peak: int
  temporary: int
  method: str


class Pass:
  """The forward and backward pass of a loaded model on a batch, in so many `parts`."""

  def __init__(
    self, model: live_model.LiveModel, batch: NestedMap, xla: bool, parts: int = 1
  ) -> None:
    self._model, self._xla = model, xla
    rows = base_input.NumRows(batch)
    self._spans = microbatches.Spans(rows, min(rows, parts))
    self._function = tf.function(self._Run, jit_compile=xla, autograph=False)
    self._state = model.Snapshot().ForGradients()
    batch = (batches.Numeric(batch) if xla else batch).Transform(tf.convert_to_tensor)
    self._args = (self._state, tf.constant(0, tf.int64), batch)

  def Results(self) -> tuple[Tensors, dict[str, Tensors]]:
    """Returns the float outputs by name, and the gradients of each learner by path."""
    while True:
      with live_model.BlamingTheConfig(), batches.BlamingTheCache():
        outputs, grads = self._function(*self._args)
      finite = all(tf.reduce_all(tf.math.is_finite(g)) for g in tf.nest.flatten(grads))
      if finite or self._state.loss_scale.get(loss_scale.SCALE, 1) <= 1:
        return outputs, grads
      self._state.loss_scale[loss_scale.SCALE] /= (
        2  # As the first steps of training would.
      )

  def Memory(self) -> Memory | None:
    if self._xla:
      buffers = tf_internals.CompiledBuffers(self._function, *self._args)
      peak = sum(b.size for b in buffers)
      return Memory(peak, Temporary(buffers), "XLA's buffer assignment")
    device = 'GPU:0' if tf.config.get_visible_devices('GPU') else 'CPU:0'
    try:
      tf.config.experimental.reset_memory_stats(device)
      before = tf.config.experimental.get_memory_info(device)['current']
      results = self._function(*self._args)
      grown = tf.config.experimental.get_memory_info(device)['peak'] - before
    except ValueError:  # This allocator keeps no statistics.
      return None
    temporary = max(0, grown - _Bytes(results))
    peak = grown + _Bytes(self._args)
    return Memory(peak, temporary, "the allocator's peak") if grown > 0 else None

  def _Differentiate(
    self, state: TrainState, now: tf.Tensor, batch: NestedMap
  ) -> gradients.Contribution:
    if len(self._spans) == 1:
      return gradients.Differentiate(self._model, state, now, batch)
    parts = (microbatches.Part.Of(batch, span) for span in self._spans)
    return gradients.Combine(
      [
        gradients.Differentiate(self._model, state, now, x.batch, rows=x.rows)
        for x in parts
      ]
    )

  def _Run(self, state: TrainState, now: tf.Tensor, batch: NestedMap) -> Any:
    outputs: dict[str, Any] = {}

    def Capture(proceed: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
      result = proceed(*args, **kwargs)
      per_example = core.NestedMap.FromNestedDict(
        {'per_example': dict(result[1] or {})}
      )
      outputs.update(per_example.FlattenItems())
      return result

    self._model.task.call_wrappers.append(Capture)
    try:
      given = self._Differentiate(state, now, batch)
    finally:
      self._model.task.call_wrappers.pop()
    outputs |= {name: mean.values[''] for name, mean in given.metrics.items()}
    outputs |= given.updates.values
    floats = {
      k: x for k, x in outputs.items() if tf.is_tensor(x) and x.dtype.is_floating
    }
    return floats, {name: mean.values for name, mean in given.grads.items()}


def Temporary(buffers: Iterable[Any]) -> int:
  """Returns the bytes of those of XLA's buffers that are no argument, result or constant."""
  return sum(
    b.size
    for b in buffers
    if not (b.is_entry_computation_parameter or b.maybe_live_out or b.is_constant)
  )


def _Bytes(structure: Any) -> int:
  tensors = (x for x in tf.nest.flatten(structure) if x.dtype != tf.string)
  return sum(x.shape.num_elements() * x.dtype.size for x in tensors)


def StepSeconds(step: train_step.TrainStep, batch: NestedMap, repeats: int) -> float:
  """Takes a step to compile, and returns the median time of `repeats` more."""
  times = []
  for now in range(repeats + 1):
    start = time.perf_counter()
    step(now, batch)
    times.append(time.perf_counter() - start)
  return statistics.median(times[1:])
