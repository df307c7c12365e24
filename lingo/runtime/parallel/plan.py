"""Reads `task.train.plan`: checks how its fields combine, and chooses the executor."""

import logging
import math

import tensorflow as tf

from lingo import config, core, errors, rewrites
from lingo.core import building, context
from lingo.model import settings, stages
from lingo.runtime.parallel import devices, executors
from lingo.runtime.parallel.mesh import sharding
from lingo.runtime.parallel.pipeline import layout, staged
from lingo.runtime.parallel.replicas import Replicas
from lingo.runtime.parallel.workers import cluster, membership
from lingo.runtime.state import live_model
from lingo.runtime.step import flops, forward


def ReserveDevices(plan: config.Params) -> None:
  """Call it before a model is built, since a layer's `__init__` may start TensorFlow."""
  counts = (n if isinstance(n, int) else 1 for n in (plan.replicas, plan.stages))
  devices.Reserve(max(counts))
  devices.AskForDeterminism()


def HasMesh(plan: config.Params) -> bool:
  return bool(settings.MeshShape(plan.mesh))


def Join(mesh: str, patience_seconds: float = 600) -> cluster.Team:
  """Returns the team of this process. The first call waits for the other workers."""
  if not (shape := settings.MeshShape(mesh)):
    return cluster.Join(membership.Find(), cluster.Cluster, patience_seconds)
  from lingo.runtime.parallel.mesh import team

  devices.LeaveGpusAlone()
  job, size = membership.Find(with_slurm=True), math.prod(shape.values())
  if size % job.count:
    raise errors.ConfigError(
      f'The {job.count} processes of this job do not divide the {size} devices of '
      f'--mesh={mesh}.'
    )
  return cluster.Join(
    job, lambda job: team.MeshTeam(job, size // job.count), patience_seconds
  )


def Build(stage: stages.ResolvedStage, team: cluster.Team) -> live_model.LiveModel:
  """Returns a model whose `Load` makes each variable where the plan wants it."""
  if HasMesh(stage.task.train.plan):
    from lingo.runtime.parallel.mesh import sharded_model

    return sharded_model.ShardedModel(stage, team)
  model = live_model.LiveModel(stage)
  layout.PlaceWeights(model)
  return model


def Forward(
  model: live_model.LiveModel,
  fn: forward.Function,
  any_shape: bool = False,
  kept_as: str = '',
) -> forward.Forward:
  """Returns what runs `fn` where the variables of `model` are."""
  if type(model) is live_model.LiveModel:
    return forward.Forward(model, fn, any_shape, kept_as)
  from lingo.runtime.parallel.mesh import sharded_model

  assert isinstance(model, sharded_model.ShardedModel)
  return sharded_model.ShardedForward(model, fn)


def TriesXla(model: live_model.LiveModel) -> bool:
  plan = model.task.params.train.plan
  if type(model) is not live_model.LiveModel:
    return True
  if tf.config.functions_run_eagerly():
    return False
  return devices.HasGpus() if plan.xla == 'gpu' else plan.xla is not False


def Devices(model: live_model.LiveModel) -> str:
  """Names the devices that hold the variables of `model`, and warns of an idle GPU."""
  grid = getattr(model, 'grid', None)
  if grid.ambient.platform == 'cpu' if grid else not devices.GpuCount():
    devices.NoteUnusableGpu('JAX' if grid else 'TensorFlow')
  return (grid or devices).Describe()


def Check(model: live_model.LiveModel) -> None:
  """Refuses the modes that do not combine."""
  plan = model.task.params.train.plan
  if sharding.Shape(model):
    sharding.Check(model)
  if layout.IsPlaced(model):
    for name in 'replicas', 'workers', 'lanes':
      if plan.Get(name) > 1:
        raise errors.ConfigError(
          f'Pipeline stages and placement do not combine with --{name}={plan.Get(name)}. '
          f'Give --{name}=1, or --stages=1 to run the model whole on each device.'
        )
    devices.Reserve(max(2, layout.StageCount(model)))
  if plan.replicas > 1 and plan.workers > 1 and not devices.GpuCount():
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
  if type(model) is not live_model.LiveModel:
    from lingo.runtime.parallel.mesh import sharded_model, sharded_step

    assert isinstance(model, sharded_model.ShardedModel)
    if plan.xla is False:
      errors.NoticeOnce('A mesh always uses XLA, whatever task.train.plan.xla says.')
    return sharded_step.Sharded(model)
  if sharding.Shape(model):
    logging.getLogger(__name__).warning(
      'This command does not use the mesh: it runs on one device.'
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
    found = {core.PlacementOf(op) for op in flops.Distinct(step)}
    if found - {context.Placement()}:
      count = max(2, 1 + max(p.stage or 0 for p in found))
      logging.getLogger(__name__).warning(
        f'The `with Placed` blocks have no effect without --stages={count}.'
      )
