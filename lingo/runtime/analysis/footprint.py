"""The memory and the speed of one way to run a model, each measured in a new process.

A process keeps much of what it has compiled or allocated, so one could not try many.
"""

import dataclasses
import itertools
import multiprocessing
import re
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

import tensorflow as tf

from lingo import config, core, errors, layers, machine, startup
from lingo.config import overrides
from lingo.core import NestedMap, tf_internals
from lingo.data import base_input
from lingo.model import experiment as experiment_lib
from lingo.model import stages
from lingo.rewrites import shorthands
from lingo.runtime.analysis import probe, verification
from lingo.runtime.parallel import devices, train_step
from lingo.runtime.parallel import plan as plan_lib
from lingo.runtime.state import live_model, sizes
from lingo.runtime.step import batches, gradients

_BATCHES_SEEN = 400


@dataclasses.dataclass(frozen=True)
class Plan:
  """`rewrites` holds pairs of a flag and its value."""

  rewrites: tuple[tuple[str, str], ...] = ()
  microbatches: int = 1

  @property
  def flags(self) -> list[str]:
    own = [f'--microbatches={self.microbatches}'] * (self.microbatches > 1)
    return [f'{flag}={value}' for flag, value in self.rewrites] + own

  def __str__(self) -> str:
    return ' '.join(self.flags) or 'the model as it is'

  def Applied(self, experiment: config.Params) -> stages.ResolvedStage:
    """Returns the last stage, under this plan."""
    stage = stages.ResolveStages(experiment)[-1]
    task = stage.task.Copy()
    task.train.plan.Set(microbatches=self.microbatches, lanes=1, xla=True)
    for flag, value in self.rewrites:
      if flag == '--replace':
        selector, _, value = value.partition('=')
        flag = f'{flag} {selector}'
      shorthands.Apply(task, overrides.Override(flag, value))
    return dataclasses.replace(stage, task=task)


@dataclasses.dataclass(frozen=True)
class Outline:
  """What a search needs to know of a model.

  Attributes:
    state: The bytes of the weights and of all that training adds to them.
    blocks: Selectors of the layers that are worth recomputing.
    heads: The number of classes of each softmax that can be sliced, by path.
    batches: For each task, the one with the most elements, and the longest.
    scored: The same, of the data sets that are evaluated during training.
  """

  state: int
  gradients: int
  blocks: list[str]
  heads: dict[str, int]
  batches: list[NestedMap]
  scored: list[NestedMap]
  has_gpus: bool


class Bench:
  """Calls this module's functions on the config that `open()` returns.

  Attributes:
    used: The bytes that the last process held at its end.
  """

  def __init__(self, open: Callable[[], tuple[config.Params, Any]]) -> None:
    self._open, self._assets, self.used = open, config.AssetsDir(), 0

  def __call__(self, fn: Callable[..., Any], *args: Any) -> Any:
    # A fork shares this process's memory, but only works until TensorFlow has threads.
    way = multiprocessing.get_context('spawn' if tf_internals.HasStarted() else 'fork')
    with futures.ProcessPoolExecutor(1, way, startup.TuneProcess) as child:
      shared = machine.UsedBytes() if way.get_start_method() == 'fork' else 0
      try:
        result, self.used = child.submit(self._InChild, shared, fn, *args).result()
      except futures.BrokenExecutor:
        raise MemoryError from None
    return result

  def _InChild(
    self, shared: int, fn: Callable[..., Any], *args: Any
  ) -> tuple[Any, int]:
    unmapped = max(
      0, shared - machine.UsedBytes()
    )  # A fork maps libraries anew, on use.
    with config.UseAssets(self._assets):
      result = fn(self._open()[0], *args)
    return result, machine.UsedBytes() + unmapped


def Describe(experiment: config.Params, is_real: bool) -> Outline:
  model = live_model.LiveModel(stage := Plan().Applied(experiment))
  plan_lib.RequireOneDevice(model, 'The search for a plan that fits')
  every = [x for x in model.task.Layers() if x.Weights()]
  lists = filter(None, (re.match(r'(.*?)\[\d+\]', x.path) for x in every))
  blocks = list(dict.fromkeys(f'{found[1]}[*]' for found in lists))
  weights = sum(w.size * w.dtype.size for w in model.weights.values())
  return Outline(
    weights + sum(sizes.StateBytes(model).values()),
    4 * sum(w.size for learner in model.learners for w in learner.weights),
    blocks or [x.path for x in every if x.parent is model.task],
    {
      x.path: x.params.num_classes for x in every if type(x) is layers.SimpleFullSoftmax
    },
    _Largest(_TrainingBatches(stage, is_real)),
    _Largest(_ScoredBatches(experiment, is_real)),
    devices.HasGpus(),
  )


def _TrainingBatches(stage: stages.ResolvedStage, is_real: bool) -> Iterator[NestedMap]:
  if stage.task.input is None:
    raise errors.ConfigError('The experiment has no training input: define Train().')
  source = stage.task.input.Instantiate()
  if not is_real:
    return _MadeUp(source)
  source.Fit()
  varies = not source.params.batch_size or source.inexact_reason
  deliveries = itertools.islice(source.TrainBatches(), _BATCHES_SEEN if varies else 1)
  return (x.batch for x in deliveries)


def _ScoredBatches(experiment: config.Params, is_real: bool) -> Iterator[NestedMap]:
  p, known = experiment.task.eval, experiment_lib.Datasets(experiment)
  for name in (
    x.lower() for x in p.datasets if p.interval_steps and x.lower() in known
  ):
    with core.SetEval(True):
      source = stages.Seeded(known[name], experiment).Instantiate()
    yield from itertools.islice(
      source.EvalBatches() if is_real else _MadeUp(source), _BATCHES_SEEN
    )


def _MadeUp(source: Any) -> Iterator[NestedMap]:
  return map(source.SyntheticBatch, range(len(getattr(source, 'sources', [source]))))


def _Largest(seen: Iterator[NestedMap]) -> list[NestedMap]:
  best: dict[Any, tuple[Any, NestedMap]] = {}
  for batch in (batches.Numeric(batches.Fixed(x)) for x in seen):
    size, length = sum(x.size for x in batch.Flatten()), Length(batch)
    for way, rank in enumerate([(size, length), (length, size)]):
      if (key := (way, *batch)) not in best or rank > best[key][0]:
        best[key] = rank, batch
  return list({id(batch): batch for _, batch in best.values()}.values())


def Length(batch: NestedMap) -> int:
  return max((x.shape[1] for x in batch.Flatten() if x.ndim > 1), default=0)


def Temporaries(
  experiment: config.Params, plan: Plan, batch: NestedMap, is_eval: bool
) -> int:
  """Returns the bytes that XLA plans for a pass over one micro-batch. It makes no weight."""
  model = live_model.LiveModel(plan.Applied(experiment))
  batch = base_input.SliceRows(
    batch, 0, -(-base_input.NumRows(batch) // plan.microbatches)
  )
  state = sizes.StateSpecs(model).ForGradients()
  state.weights.update({path: w.spec for path, w in model.weights.items()})
  leaves = [tf.TensorSpec(x.shape, x.dtype) for x in batch.Flatten()]
  like = state, tf.TensorSpec([], tf.int64), leaves

  def Pass(*flat: tf.Tensor) -> Any:  # TensorFlow takes specs only as whole arguments.
    state, step, leaves = tf.nest.pack_sequence_as(like, flat)
    if not is_eval:
      return gradients.Differentiate(model, state, step, batch.Pack(leaves))
    theta = model.Theta(state.weights)
    return gradients.CallTask(model.task, theta, step, batch.Pack(leaves), is_eval=True)

  function = tf.function(Pass, jit_compile=True, autograph=False)
  with live_model.BlamingTheConfig():
    function.get_concrete_function(*tf.nest.flatten(like))
  try:
    return probe.Temporary(
      tf_internals.CompiledBuffers(function, *tf.nest.flatten(like))
    )
  except ValueError as e:
    cause = tf_internals.LoweringRefusal(e).partition(' (')[0]
    raise errors.ConfigError(
      f'XLA cannot compile this model ({cause}), so its memory is not known before it runs.'
    ) from None


def Verify(
  experiment: config.Params, plan: Plan, batch: NestedMap
) -> verification.Report:
  new = plan.Applied(experiment)
  given = [
    p for p in Plan().Applied(experiment).task.rewrites if p in new.task.rewrites
  ]
  return verification.Verify(
    new, batch, given, repeats=0, parts=min(2, plan.microbatches)
  )


def Seconds(
  experiment: config.Params, plan: Plan, batch: NestedMap, steps: int
) -> float:
  model = probe.Loaded(live_model.LiveModel(plan.Applied(experiment)))
  with live_model.BlamingTheConfig():
    return probe.StepSeconds(train_step.TrainStep(model), batch, steps)
