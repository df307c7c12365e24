"""Tensor, expert and data parallelism: the whole step is one program on a mesh."""

import functools
import logging
import math
from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from lingo import core, errors, rewrites
from lingo.core import NestedMap, building
from lingo.data import base_input
from lingo.runtime.parallel import executors
from lingo.runtime.parallel.mesh import mesh, sharding, spmd
from lingo.runtime.parallel.pipeline import layout
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import Tensors, TrainState
from lingo.runtime.step import batches, gradients

# The step is flattened for DTensor, which would undo what these are for.
_UNDONE = (rewrites.Recompute, rewrites.RecomputeCheckpoints, rewrites.Outline)


def Check(model: live_model.LiveModel) -> None:
  """Refuses a mesh that does not fit the model, or the rest of the plan."""
  p, shape = model.task.params, sharding.Shape(model)
  plan, hook = p.train.plan, core.BaseLayer.PostTrainingStepUpdate
  for name in 'replicas', 'lanes', 'microbatches':
    if plan.Get(name) > 1:
      raise errors.ConfigError(
        f'--mesh={plan.mesh} does not combine with --{name}={plan.Get(name)}. Give '
        f'--{name}=1, or --mesh=none.'
      )
  clashes = ['pipeline stages and placement'] * layout.IsPlaced(model)
  clashes += ['task.train.plan.xla=True'] * bool(plan.xla)
  clashes += [
    f'the rewrite {type(r).__name__}'
    for _, r in building.AllRewrites(model.task)
    if isinstance(r, _UNDONE)
  ]
  clashes += [
    f'{type(layer).__name__}.PostTrainingStepUpdate'
    for layer in model.task.Layers()
    if type(layer).PostTrainingStepUpdate is not hook
  ]
  if clashes:
    raise errors.ConfigError(
      f'--mesh={plan.mesh} does not combine with {clashes[0]}. Leave that out, or give '
      '--mesh=none.'
    )
  if (size := math.prod(shape.values())) % plan.workers:
    raise errors.ConfigError(
      f'--workers={plan.workers} does not divide the {size} devices of --mesh={plan.mesh}.'
    )
  rows, count = p.input.batch_size if p.input else 0, shape.get(sharding.DATA, 1)
  if rows and rows % count:
    raise errors.ConfigError(
      f"The mesh's {sharding.DATA}:{count} does not divide the batch of {rows} rows."
    )
  splits = [sharding.SplitsOf(model, k, w.shape) for k, w in model.weights.items()]
  if shape.get(sharding.MODEL, 1) > 1 and not any(map(any, splits)):
    raise errors.ConfigError(
      f"The mesh's {sharding.MODEL!r} axis has nothing to split: no weight names an axis "
      "'experts', 'heads', 'hidden' or 'vocab' in its `axes`."
    )


def PlaceVariables(model: live_model.LiveModel, team: cluster.Team) -> None:
  """Has `model.Load` make its variables on the plan's mesh."""
  grid = mesh.Mesh(sharding.Shape(model), team)
  model.shard = lambda path, x: mesh.Variable(
    grid, sharding.SplitsOf(model, path, x.shape), x
  )


class Sharded(executors.OnePart):
  """The step of one device, which DTensor partitions. It stands in for a `PerShape`."""

  def __init__(self, model: live_model.LiveModel, team: cluster.Team) -> None:
    super().__init__(model, xla=False)
    self._team = team
    self._mesh = next(iter(model.variables.weights.values())).mesh
    self._programs: dict[Hashable, spmd.Program] = {}
    self.last: Any = None

  def Function(self, pure_update: executors.PureUpdate) -> Any:
    self._step = functools.partial(self._Step, pure_update)
    return self

  def __call__(self, inputs: NestedMap) -> tf.Tensor:
    inputs.batch = batches.Numeric(inputs.batch)
    if votes := [vote.values[''] for vote in self._team.Votes().values()]:
      inputs.votes = self._team.Sum(tf.stack(votes))
    inputs = inputs.Transform(tf.convert_to_tensor)
    key = (*inputs.Keys(), *map(tf.TensorSpec.from_tensor, inputs.Flatten()))
    with self._team.WithoutDeadline():  # DTensor's own exchanges have no deadline.
      if key not in self._programs:
        self._NoteUnevenRows(base_input.NumRows(inputs.batch))
        self._programs[key] = spmd.Program(
          self._step, self._mesh, self._Variables(), inputs
        )
      self.last = self._programs[key]
      return self.last(inputs)

  def _NoteUnevenRows(self, rows: int) -> None:
    if rows % (count := self._mesh.shape.get(sharding.DATA, 1)):
      logging.getLogger(__name__).warning(
        f"The mesh's {sharding.DATA}:{count} does not divide a batch of {rows} rows, so "
        'each device computes all rows of such batches.'
      )

  def _Step(
    self, pure_update: executors.PureUpdate, named: Tensors, inputs: NestedMap
  ) -> tuple[Tensors, tf.Tensor]:
    keys = {str(key): key for key in self._model.variables.Leaves()}
    state = TrainState.Of({keys[name]: x for name, x in named.items()})
    (whole,) = self.Gradients(state, inputs.step, inputs.batch)
    for i, name in enumerate(self._team.Votes()):
      whole.metrics[name] = gradients.Mean({'': inputs.votes[i]}, tf.ones([]))
    new, metrics = pure_update(state, inputs.step, [whole], inputs.get('active'))
    return {str(key): x for key, x in new.Leaves().items()}, metrics

  def _Variables(self) -> dict[str, mesh.Variable]:
    return {str(key): x for key, x in self._model.variables.Leaves().items()}
