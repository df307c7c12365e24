"""Reads `task.train.plan`: checks how its fields combine, and chooses the executor."""

import logging
import math

import tensorflow as tf

from lingo import config, core, errors, rewrites
from lingo.core import building, context
from lingo.model import settings
from lingo.runtime.parallel import devices, executors
from lingo.runtime.parallel.mesh import sharded, sharding
from lingo.runtime.parallel.pipeline import layout, staged
from lingo.runtime.parallel.replicas import Replicas
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.state import live_model
from lingo.runtime.step import flops


def ReserveDevices(plan: config.Params) -> None:
  """Call it before a model is built, since a layer's `__init__` may start TensorFlow."""
  counts = (n if isinstance(n, int) else 1 for n in (plan.replicas, plan.stages))
  devices.Reserve(max(*counts, math.prod(settings.MeshShape(plan.mesh).values())))


def PlaceVariables(model: live_model.LiveModel, team: cluster.Team) -> None:
  """Says where training is to make each variable. Call it before `model.Load`."""
  if sharding.Shape(model):
    sharded.PlaceVariables(model, team)
  else:
    layout.PlaceWeights(model)


def Check(model: live_model.LiveModel) -> None:
  """Refuses the modes that do not combine."""
  plan = model.task.params.train.plan
  if sharding.Shape(model):
    sharded.Check(model)
  if layout.IsPlaced(model):
    for name in 'replicas', 'workers', 'lanes':
      if plan.Get(name) > 1:
        raise errors.ConfigError(
          f'Pipeline stages and placement do not combine with --{name}={plan.Get(name)}. '
          f'Give --{name}=1, or --stages=1 to run the model whole on each device.'
        )
    devices.Reserve(max(2, layout.StageCount(model)))
  if plan.replicas > 1 and plan.workers > 1 and not devices.HasGpus():
    raise errors.ConfigError(
      '--replicas and --workers combine only on GPUs: on a CPU, TensorFlow gives each '
      f'worker one replica. Give --workers={plan.replicas * plan.workers} --replicas=1.'
    )


def RequireOneDevice(model: live_model.LiveModel, what: str) -> None:
  plan = model.task.params.train.plan
  if max(plan.workers, plan.replicas, plan.stages or 1) > 1 or sharding.Shape(model):
    raise errors.ConfigError(
      f'{what} runs on one device. Give --workers=1 --replicas=1 --stages=1 --mesh=none.'
    )


def ChooseExecutor(
  model: live_model.LiveModel, xla: bool, team: cluster.Team
) -> executors.Executor:
  plan = model.task.params.train.plan
  Check(model)
  if model.shard:
    return sharded.Sharded(model, team)
  if sharding.Shape(model):
    logging.getLogger(__name__).warning(
      'Only training uses the mesh: this runs on one device.'
    )
  if layout.IsPlaced(model):
    return staged.Pipeline(model, xla)
  if plan.replicas * team.count > 1:
    return Replicas(model, xla, team)
  listed = (r for _, r in building.AllRewrites(model.task))
  if any(type(r) is rewrites.Outline and r.params.loop for r in listed):
    return executors.Looped(model, xla)
  if plan.microbatches * plan.lanes > 1:
    return executors.Accumulation(model, xla)
  return executors.OnePart(model, xla)


def NoteUnusedPlacement(model: live_model.LiveModel, step: tf.Graph) -> None:
  """`with` blocks show only in a trace, which is too late for them to choose the executor."""
  if model.task.params.train.plan.stages is None and not layout.IsPlaced(model):
    found = {core.PlacementOf(op) for op in flops.Operations(step)}
    if found - {context.Placement()}:
      count = max(2, 1 + max(p.stage or 0 for p in found))
      logging.getLogger(__name__).warning(
        f'The `with Placed` blocks have no effect without --stages={count}.'
      )
