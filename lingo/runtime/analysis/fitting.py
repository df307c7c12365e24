"""Searches for ways to train in less memory. It compiles them, and runs only those that fit."""

import dataclasses
import gc
import itertools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from lingo import errors, layers, machine, startup
from lingo.config import overrides
from lingo.core import NestedMap, tf_internals
from lingo.data import base_input
from lingo.model import stages
from lingo.rewrites import shorthands
from lingo.runtime import tables
from lingo.runtime.analysis import probe, verification
from lingo.runtime.parallel import devices, train_step
from lingo.runtime.parallel import plan as plan_lib
from lingo.runtime.state import live_model, sizes
from lingo.runtime.step import batches, gradients

_SLICES = 8, 64
_BATCHES_SEEN = 400
_MARGIN = 1.1  # For what the allocator wastes.
_UNFUSED = 2  # Evaluation runs without XLA, in about so many times its memory.

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Plan:
  """Attributes:

  rewrites: Pairs of a flag and its value.
  bytes: What training is expected to need, less the reserve.
  seconds: Of a step, if it was timed.
  """

  rewrites: tuple[tuple[str, str], ...] = ()
  microbatches: int = 1
  bytes: int = 0
  seconds: float | None = None

  @property
  def flags(self) -> list[str]:
    own = [f'--microbatches={self.microbatches}'] * (self.microbatches > 1)
    return [f'{flag}={value}' for flag, value in self.rewrites] + own

  def Applied(self, stage: stages.ResolvedStage) -> stages.ResolvedStage:
    task = stage.task.Copy()
    task.train.plan.Set(microbatches=self.microbatches, lanes=1, xla=True)
    for flag, value in self.rewrites:
      if flag == '--replace':
        selector, _, value = value.partition('=')
        flag = f'{flag} {selector}'
      shorthands.Apply(task, overrides.Override(flag, value))
    return dataclasses.replace(stage, task=task)


@dataclasses.dataclass(frozen=True)
class Result:
  """Attributes:

  plans: For each set of rewrites, the plan with the fewest micro-batches that fits, or
    else the smallest. Those that were timed come first, and the best first of all.
  report: The verification of the best, unless it changes nothing.
  """

  reserve: int
  plans: list[Plan]
  report: verification.Report | None


def LargestBatches(stage: stages.ResolvedStage, is_real: bool) -> list[NestedMap]:
  """Returns, for each task, the batch with the most elements and the one that is longest."""
  if stage.task.input is None:
    raise errors.ConfigError('The experiment has no training input: define Train().')
  source = stage.task.input.Instantiate()
  several = getattr(source, 'sources', {'': source}).values()
  if is_real:
    source.Fit()
    varies = len(several) > 1 or any(
      getattr(x.params, 'token_budget', 0) for x in several
    )
    deliveries = itertools.islice(source.TrainBatches(), _BATCHES_SEEN if varies else 1)
    seen: Iterator[NestedMap] = (x.batch for x in deliveries)
  else:
    seen = map(source.SyntheticBatch, range(len(several)))
  best: dict[Any, tuple[Any, NestedMap]] = {}
  for batch in (batches.Numeric(batches.Fixed(x)) for x in seen):
    size, length = sum(x.size for x in batch.Flatten()), _Length(batch)
    for way, rank in enumerate([(size, length), (length, size)]):
      if (key := (way, *batch)) not in best or rank > best[key][0]:
        best[key] = rank, batch
  return list({id(batch): batch for _, batch in best.values()}.values())


class Search:
  def __init__(
    self,
    stage: stages.ResolvedStage,
    samples: Sequence[NestedMap],
    budget: int,
    reserve: int | None,
    evaluates: bool,
  ) -> None:
    self._stage, self._samples, self._budget = stage, samples, budget
    self._reserve, self._evaluates = reserve, evaluates
    self._model = model = live_model.LiveModel(stage)
    plan_lib.RequireOneDevice(model, 'The search for a plan that fits')
    self._weights = sum(w.size * w.dtype.size for w in model.weights.values())
    self._state = self._weights + sum(sizes.StateBytes(model).values())
    self._grads = 4 * sum(w.size for x in model.learners for w in x.weights)
    self._compiled: dict[Any, int] = {}
    self._can_split: bool | None = None

  def Run(self, steps: int) -> Result:
    self._Temporaries(Plan(), self._samples[0])
    if self._reserve is None:  # It now includes what the compiler keeps.
      self._reserve = 0 if devices.HasGpus() else int(_MARGIN * machine.UsedBytes())
    if self._Need(Plan(), 0) > self._room:
      raise errors.RunError(
        f'No plan fits in {tables.Bytes(self._budget)}: the weights, their gradients, the '
        f"optimizer's state and a copy for saving need {tables.Bytes(self._Need(Plan(), 0))}, "
        f'and the process itself {tables.Bytes(self._reserve)} (see --reserve). Try '
        'Adafactor, LoRA or a mesh.'
      )
    plans = []
    for rewrites in self._Rewrites():
      try:
        plans.append(self._FewestParts(Plan(rewrites)))
      except errors.ConfigError as e:
        if not rewrites:
          raise
        _log.info(f'{" ".join(Plan(rewrites).flags)} does not suit this model. {e}')
      if plans[0].bytes <= self._room and not plans[0].flags:
        break
    timed = [self._Timed(x, steps) if x.bytes <= self._room else x for x in plans]
    timed.sort(key=lambda x: (x.seconds or math.inf, x.bytes))
    for plan in (x for x in timed if x.seconds):
      report = self._Verify(plan) if plan.flags else None
      if not report or report.ok:
        return Result(self._reserve, timed[timed.index(plan) :], report)
      _log.warning(
        f"{' '.join(plan.flags)} changes this model's results, and is left out."
      )
    least = min(timed, key=lambda x: x.bytes)
    raise errors.RunError(
      f'No plan that keeps the model the same fits in {tables.Bytes(self._budget)}. The '
      f'smallest needs {tables.Bytes(least.bytes + self._reserve)}, with '
      f'{" ".join(least.flags) or "no flags"}. Try shorter rows, a smaller batch, or '
      '--precision=bf16-o2.'
    )

  @property
  def _room(self) -> int:
    return self._budget - (self._reserve or 0)

  def _Rewrites(self) -> Iterator[tuple[tuple[str, str], ...]]:
    """Yields nothing, slicing, recomputation, and both."""
    every = list(self._model.task.Layers())
    lists = (re.match(r'(.*?)\[\d+\]', x.path) for x in every if x.Weights())
    blocks = list(dict.fromkeys(f'{found[1]}[*]' for found in lists if found))
    blocks = blocks or [x.path for x in every if x.parent is every[0] and x.Weights()]
    recompute = (('--recompute', ','.join(blocks)),) if blocks else ()
    heads = [x for x in every if type(x) is layers.SimpleFullSoftmax]
    sliced = [
      tuple(
        ('--replace', f'{x.path}=SlicedSoftmax,serialization_factor={count}')
        for x in heads
        if x.params.num_classes > count
      )
      for count in _SLICES
    ]
    yield from dict.fromkeys(
      [(), sliced[0], recompute, *(x + recompute for x in sliced)]
    )

  def _FewestParts(self, plan: Plan) -> Plan:
    """Temporaries shrink with a part's rows at best, so smaller counts are passed over."""
    rows = max(map(base_input.NumRows, self._samples))
    counts = [
      n for n in range(1, rows + 1) if n == 1 or -(-rows // n) < -(-rows // (n - 1))
    ]
    if len(self._samples) == 1 and rows > 2:  # Uneven parts are compiled twice.
      counts = [n for n in counts if rows % n == 0 or n & (n - 1) == 0]
    while True:
      temporaries = 0
      for batch in self._samples:
        if self._Need(plan, temporaries) <= self._room:
          temporaries = max(temporaries, self._Temporaries(plan, batch))
      scoring = self._Scoring(plan)
      plan = dataclasses.replace(
        plan, bytes=self._Need(plan, max(temporaries, scoring))
      )
      _log.info(f'{" ".join(plan.flags) or "As it is"}: {tables.Bytes(plan.bytes)}.')
      left = self._room - self._Need(dataclasses.replace(plan, microbatches=2), 0)
      more = [n for n in counts if n > plan.microbatches]
      if (
        plan.bytes <= self._room
        or left <= _MARGIN * scoring
        or not (more and self._CanSplit())
      ):
        return plan
      least = plan.microbatches * _MARGIN * temporaries / left
      plan = Plan(plan.rewrites, next((n for n in more if n >= least), more[-1]))

  def _Need(self, plan: Plan, temporaries: int) -> int:
    """A checkpoint is saved from a copy; micro-batches add up their gradients in two more."""
    grads = self._grads * (3 if plan.microbatches > 1 else 1)
    return int(_MARGIN * (2 * self._state + grads + temporaries))

  def _Temporaries(self, plan: Plan, batch: NestedMap) -> int:
    rows = -(-base_input.NumRows(batch) // plan.microbatches)
    return self._Compile(plan, base_input.SliceRows(batch, 0, rows), is_eval=False)

  def _Scoring(self, plan: Plan) -> int:
    """Evaluation takes whole batches, and recomputes nothing."""
    plain = Plan(tuple(x for x in plan.rewrites if x[0] == '--replace'))
    return self._evaluates and _UNFUSED * self._Compile(plain, self._samples[0], True)

  def _Compile(self, plan: Plan, batch: NestedMap, is_eval: bool) -> int:
    """Returns the bytes of a pass's temporaries. It allocates no weight."""
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in batch.Flatten()]
    if (key := (plan.rewrites, is_eval, *batch.Keys(), *specs)) in self._compiled:
      return self._compiled[key]
    model = live_model.LiveModel(plan.Applied(self._stage))
    state = sizes.StateSpecs(model).ForGradients()
    state.weights.update({path: w.spec for path, w in model.weights.items()})

    def Pass(state: Any, step: tf.Tensor, leaves: list[tf.Tensor]) -> Any:
      if not is_eval:
        return gradients.Differentiate(model, state, step, batch.Pack(leaves))
      theta = model.Theta(state.weights)
      return gradients.CallTask(
        model.task, theta, step, batch.Pack(leaves), is_eval=True
      )

    function = tf.function(Pass, jit_compile=True, autograph=False)
    with live_model.BlamingTheConfig():
      function.get_concrete_function(
        *(args := (state, tf.TensorSpec([], tf.int64), specs))
      )
    try:
      self._compiled[key] = probe.Temporary(
        tf_internals.CompiledBuffers(function, *args)
      )
    except (ValueError, tf.errors.OpError) as e:
      raise errors.ConfigError(
        'XLA cannot compile this model, so its memory is not known before it runs '
        f'({tf_internals.XlaRefusal(e) or tf_internals.Cause(e)}).'
      ) from None
    return self._compiled[key]

  def _CanSplit(self) -> bool:
    if self._can_split is None:
      self._can_split = self._Verify(Plan(microbatches=2)).ok
      if not self._can_split:
        _log.info(
          "Micro-batches would change this model's results, so they are not tried."
        )
    return self._can_split

  def _Verify(self, plan: Plan) -> verification.Report:
    """On two rows, cut short if the model as it is has no room for them."""
    batch = base_input.SliceRows(self._samples[0], 0, 2)
    while self._Need(Plan(), self._Temporaries(Plan(), batch)) > self._room:
      if (length := _Length(batch)) < 2:
        break
      batch = batch.Transform(
        lambda x, n=length: x[:, : n // 2] if x.shape[1:2] == (n,) else x
      )
    _log.info(f'Verifying {" ".join(plan.flags)}.')
    stage, parts = plan.Applied(self._stage), min(2, plan.microbatches)
    given = [p for p in self._stage.task.rewrites if p in stage.task.rewrites]
    _Release()
    return verification.Verify(stage, batch, given, repeats=0, parts=parts)

  def _Timed(self, plan: Plan, steps: int) -> Plan:
    _log.info(f'Timing {" ".join(plan.flags) or "the model as it is"}.')
    _Release()
    try:
      step = train_step.TrainStep(
        probe.Loaded(live_model.LiveModel(plan.Applied(self._stage)))
      )
      seconds = probe.StepSeconds(step, self._samples[0], steps)
    except MemoryError:
      _log.warning('It has run out of memory after all, and is left out.')
      return plan
    return dataclasses.replace(plan, seconds=seconds)


def _Length(batch: NestedMap) -> int:
  return max((x.shape[1] for x in batch.Flatten() if x.ndim > 1), default=0)


def _Release() -> None:
  gc.collect()
  startup.ReleaseMemory()
