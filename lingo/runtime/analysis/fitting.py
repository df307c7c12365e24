"""Searches for ways to train in less memory. It compiles them, and runs only those that fit."""

import dataclasses
import functools
import logging
import math
from collections.abc import Iterator
from typing import Any

from lingo import errors, machine
from lingo.core import NestedMap
from lingo.data import base_input
from lingo.runtime.analysis import footprint, verification
from lingo.runtime.analysis.footprint import Plan

_SLICES, _MOST_SLICES = 8, 64
_MARGIN = 1.15  # For what the allocator wastes.
_UNFUSED = 2  # Evaluation runs without XLA, in about so many times its memory.

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trial:
  """What training with a plan is expected to need, and its step's time if that fits."""

  plan: Plan
  bytes: int
  seconds: float | None = None


class Search:
  """Attributes:

  reserve: The bytes of the budget that are not the model's.
  """

  def __init__(
    self,
    bench: footprint.Bench,
    is_real: bool,
    budget: int,
    reserve: int | None,
  ) -> None:
    self._bench, self._budget = bench, budget
    self._model: footprint.Outline = bench(footprint.Describe, is_real)
    if budget > machine.MemoryBytes() and not self._model.has_gpus:
      self._budget = machine.MemoryBytes()
      _log.warning(
        f'Plans are timed here, so they get only {machine.ShowBytes(self._budget)}.'
      )
    self._known: dict[Any, int] = {}
    self._is_whole_process = reserve is None and not self._model.has_gpus
    self._Temporaries(Plan(), self._model.batches[0])  # The compiler takes memory too.
    self.reserve = int(_MARGIN * bench.used) if self._is_whole_process else reserve or 0

  def Run(self, steps: int) -> tuple[list[Trial], verification.Report | None]:
    """Returns a trial for each set of rewrites, the best first, and that one's verification."""
    budget = machine.ShowBytes(self._budget)
    if (least := self._Need(1, 0)) > self._budget:
      raise errors.RunError(
        f'No plan fits in {budget}. The process itself takes '
        f'{machine.ShowBytes(self.reserve)} (see --reserve); '
        "the weights, their gradients, the optimizer's state and a copy for "
        f'saving take {machine.ShowBytes(least - self.reserve)}. Adafactor, LoRA or a '
        'mesh cuts those.'
      )
    trials: list[Trial] = []
    for plan in self._Rewritten(trials):
      try:
        trials.append(self._FewestParts(plan))
      except errors.ConfigError as e:
        if not plan.rewrites:
          raise
        _log.info(f'Leaving out {plan}. {e}')
    trials = [self._Timed(x, steps) if self._Fits(x) else x for x in trials]
    trials.sort(key=lambda x: (x.seconds or math.inf, x.bytes))
    for i, trial in enumerate(x for x in trials if x.seconds):
      report = self._Verify(trial.plan) if trial.plan.flags else None
      if not report or report.ok:
        return trials[i:], report
      _log.warning(f"Leaving out {trial.plan}, which changes this model's results.")
    best = min(trials, key=lambda x: x.bytes)
    raise errors.RunError(
      f'No plan that keeps the model the same fits in {budget}. The smallest, {best.plan}, '
      f'needs {machine.ShowBytes(best.bytes)}. Try shorter rows, --precision=bf16-o2, or '
      'smaller batches, those of evaluation too, which micro-batches do not split.'
    )

  def _Fits(self, trial: Trial) -> bool:
    return trial.bytes <= self._budget

  def _Rewritten(self, trials: list[Trial]) -> Iterator[Plan]:
    """Yields what is worth trying, given the `trials` so far."""

    def Sliced(count: int) -> tuple[tuple[str, str], ...]:
      heads = (path for path, classes in self._model.heads.items() if classes > count)
      return tuple(
        ('--replace', f'{x}=SlicedSoftmax,serialization_factor={count}') for x in heads
      )

    blocks = self._model.blocks
    recompute = (('--recompute', ','.join(blocks)),) if blocks else ()
    each = (), Sliced(_SLICES), recompute, Sliced(_SLICES) + recompute
    for rewrites in dict.fromkeys(each):
      whole = [x.plan for x in trials if self._Fits(x) and x.plan.microbatches == 1]
      if not any(set(x.rewrites) <= set(rewrites) for x in whole):
        yield Plan(rewrites)
    if Sliced(_MOST_SLICES) and not any(map(self._Fits, trials)):
      yield Plan(Sliced(_MOST_SLICES) + recompute)

  def _FewestParts(self, plan: Plan) -> Trial:
    """Temporaries shrink with a part's rows at best, so smaller counts are passed over."""
    rows = max(map(base_input.NumRows, self._model.batches))
    # Parts of two sizes are compiled twice.
    counts = [n for n in range(2, rows + 1) if rows % n == 0 or n.bit_count() == 1]
    # Evaluation takes whole batches, and recomputes nothing.
    plain = Plan(tuple(x for x in plan.rewrites if x[0] == '--replace'))
    scoring = _UNFUSED * max(
      (self._Temporaries(plain, x, True) for x in self._model.scored), default=0
    )
    while True:
      count, largest = plan.microbatches, 0
      for batch in self._model.batches:
        if not largest or self._Need(count, largest) <= self._budget:
          largest = max(largest, self._Temporaries(plan, batch))
      trial = Trial(plan, self._Need(count, max(largest, scoring)))
      _log.info(f'{machine.ShowBytes(trial.bytes)} for {plan}.')
      more = [n for n in counts if n > count]
      can_help = more and self._Need(2, scoring) < self._budget
      if self._Fits(trial) or not (can_help and self._can_split):
        return trial
      least = count * _MARGIN * largest / (self._budget - self._Need(2, 0))
      plan = Plan(plan.rewrites, next((n for n in more if n >= least), more[-1]))

  def _Temporaries(self, plan: Plan, batch: NestedMap, is_eval: bool = False) -> int:
    key = plan, is_eval, *((name, x.shape) for name, x in batch.FlattenItems())
    if key not in self._known:
      self._known[key] = self._bench(footprint.Temporaries, plan, batch, is_eval)
    return self._known[key]

  def _Need(self, microbatches: int, temporaries: int) -> int:
    """A checkpoint is saved from a copy; micro-batches add up their gradients in two more."""
    grads = self._model.gradients * (3 if microbatches > 1 else 1)
    return self.reserve + int(_MARGIN * (2 * self._model.state + grads + temporaries))

  @functools.cached_property
  def _can_split(self) -> bool:
    if not (is_same := self._Verify(Plan(microbatches=2)).ok):
      _log.info(
        "Micro-batches would change this model's results, so they are not tried."
      )
    return is_same

  @functools.cached_property
  def _small_batch(self) -> NestedMap:
    """Two rows, cut short until the model as it is has room for them."""
    batch = base_input.SliceRows(self._model.batches[0], 0, 2)
    while (length := footprint.Length(batch)) > 1:
      if self._Need(1, self._Temporaries(Plan(), batch)) <= self._budget:
        break
      batch = batch.Transform(functools.partial(_Halved, length))
    return batch

  def _Verify(self, plan: Plan) -> verification.Report:
    _log.info(f'Verifying {plan}.')
    return self._bench(footprint.Verify, plan, self._small_batch)

  def _Timed(self, trial: Trial, steps: int) -> Trial:
    _log.info(f'Timing {trial.plan}.')
    try:
      seconds = self._bench(
        footprint.Seconds, trial.plan, self._model.batches[0], steps
      )
    except MemoryError:
      _log.warning('It has run out of memory after all, and is left out.')
      return trial
    seen = self._bench.used + self._model.state if self._is_whole_process else 0
    trial = Trial(trial.plan, max(trial.bytes, seen), seconds)
    return trial if self._Fits(trial) else dataclasses.replace(trial, seconds=None)


def _Halved(length: int, x: Any) -> Any:
  return x[:, : length // 2] if x.shape[1:2] == (length,) else x
