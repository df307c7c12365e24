"""Refuses, before anything is allocated, a run that this machine cannot hold."""

import logging
import resource
from typing import Any

from lingo import config, errors, machine
from lingo.runtime.parallel import devices
from lingo.runtime.parallel import plan as plan_lib
from lingo.runtime.parallel.workers import launcher
from lingo.runtime.run import Run
from lingo.runtime.state import live_model

_log = logging.getLogger(__name__)


def CheckMemory(
  model: live_model.LiveModel, training: bool, processes: int = 1
) -> None:
  """Counts only what must be there: the weights, and for training their gradients.

  The `processes` of a mesh share those. Activations and the optimizer need more, so
  passing this promises nothing.
  """
  weights = model.weights.values()
  needed = sum(
    w.size * (w.dtype.size + 4 * (training and w.trainable)) for w in weights
  )
  if (
    devices.GpuCount()
  ):  # The host still holds the weights while it loads or saves them.
    needed = sum(w.size * w.dtype.size for w in weights)
  needed //= processes
  if needed > (available := machine.MemoryBytes()):
    raise errors.ConfigError(
      f'The model has {sum(w.size for w in weights):,} parameters, which need at least '
      f'{machine.ShowBytes(needed)}{" in each process" * (processes > 1)}, and this '
      f'process can have {machine.ShowBytes(available)}. `lingo inspect` shows where they are.'
    )


def Check(run: Run, is_launcher: bool, is_eager: bool) -> None:
  # XLA does not check its allocations, and nothing can be said once one has failed.
  if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) == machine.MemoryBytes():
    _log.info(
      f'The address space is limited to {machine.ShowBytes(cap)}. A step that needs more can '
      f'end in a segmentation fault; `lingo tune --memory={cap}B` finds flags that fit.'
    )
  for stage in run.stages:
    plan_lib.Check(model := run.Sketch(stage))
    plan = stage.task.train.plan
    CheckMemory(model, True, plan.workers if plan_lib.HasMesh(plan) else 1)
    if is_eager:
      plan_lib.RequireOneDevice(model, '--eager')
    _CheckPlan(run, plan, stage.task.input, is_launcher)


def _CheckPlan(run: Run, plan: config.Params, source: Any, is_launcher: bool) -> None:
  most = launcher.MostWorkers()
  if is_launcher and plan.workers > most:
    raise errors.ConfigError(
      f'--workers={plan.workers} is too many for this machine: the most is {most}, '
      f'{launcher.WORKERS_PER_CORE} for each core. For more machines, set TF_CONFIG.'
    )
  rows = getattr(source, 'token_budget', 0) or getattr(source, 'batch_size', 0)
  began_so = run.info.plan.get('microbatches') == plan.microbatches
  if rows and plan.microbatches > rows and not began_so:
    raise errors.ConfigError(
      f'--microbatches={plan.microbatches} is more than the {rows} rows that a batch can have.'
    )
