"""Times the execution plans of a model on this machine."""

import dataclasses
import logging
import statistics
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import machine
from lingo.core import NestedMap
from lingo.data import base_input
from lingo.model import stages
from lingo.runtime.analysis import probe
from lingo.runtime.parallel import plan as plan_lib
from lingo.runtime.parallel import train_step
from lingo.runtime.state import live_model
from lingo.runtime.step import batches, gradients

_TURNS = 3

_log = logging.getLogger(__name__)


class Timing(NamedTuple):
  """`plan` holds fields of `task.train.plan`."""

  plan: dict[str, Any]
  seconds: float
  flops: float


def TimePlans(
  stage: stages.ResolvedStage, batch: NestedMap, steps: int
) -> list[Timing]:
  """Returns the plans that run, the fastest first. They take turns of `steps` steps."""
  plan_lib.RequireOneDevice(live_model.LiveModel(stage), 'The timing of plans')
  runners, first = [], probe.Loaded(live_model.LiveModel(stage))
  for plan in _Candidates(first, batch):
    task = stage.task.Copy()
    task.train.plan.Set(**plan)
    model = live_model.LiveModel(dataclasses.replace(stage, task=task))
    model.variables = first.variables  # One copy serves all plans.
    for path, weight in model.weights.items():
      weight.variable = first.weights[path].variable
    _log.info(f'Compiling with xla={plan["xla"]}, lanes={plan["lanes"]}.')
    runner = train_step.TrainStep(model)
    try:
      runner(0, batch)
    except train_step.XlaRefused as e:
      _log.info(str(e))
      continue
    runners.append((plan, runner))
  turns = [
    [probe.StepSeconds(runner, batch, steps) for _, runner in runners]
    for _ in range(_TURNS)
  ]
  timings = (
    Timing(plan, statistics.median(times), runner.flops)
    for (plan, runner), *times in zip(runners, *turns, strict=True)
  )
  return sorted(timings, key=lambda timing: timing.seconds)


def _Candidates(model: live_model.LiveModel, batch: NestedMap) -> list[dict[str, Any]]:
  most = min(machine.CoreCount(), base_input.NumRows(batch))
  lanes = {most, *(4**i for i in range(4) if 4**i < most)}
  if _SumsOverTheBatch(model, batch):
    _log.info('Lanes would change the statistics of this model, so they are not tried.')
    lanes = {model.task.params.train.plan.lanes}
  return [{'xla': xla, 'lanes': n} for xla in (True, False) for n in sorted(lanes)]


def _SumsOverTheBatch(model: live_model.LiveModel, batch: NestedMap) -> bool:
  sums = []

  def Sum(x: tf.Tensor) -> tf.Tensor:
    sums.append(x)
    return x

  def Forward(batch: NestedMap) -> Any:
    now, theta = tf.constant(0, tf.int64), model.Theta(model.Snapshot().weights)
    return gradients.CallTask(model.task, theta, now, batch, all_sum=Sum)

  with live_model.BlamingTheConfig():
    tensors = [tf.convert_to_tensor(x) for x in batch.Flatten()]
    batches.PerShape(Forward, xla=False).Trace(batch, tensors)
  return bool(sums)
