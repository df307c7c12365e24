"""Tensor, expert and data parallelism: the whole step is one program on a mesh."""

import functools
import logging
import math
from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from lingo import core, errors, rewrites
from lingo.core import NestedMap
from lingo.data import base_input
from lingo.runtime import batches, gradients, live_model
from lingo.runtime.live_model import Tensors
from lingo.runtime.parallel import accumulation, cluster, layout, mesh, sharding, spmd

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
    f'the rewrite {r.cls.__name__}' for r in p.rewrites if issubclass(r.cls, _UNDONE)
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
  model.shard = lambda key, x: mesh.Variable(
    grid, sharding.SplitsOf(model, key, x.shape), x
  )


class Sharded(accumulation.Whole):
  """The step of one device, which DTensor partitions. It stands in for a `PerShape`."""

  def __init__(self, model: live_model.LiveModel, team: cluster.Team) -> None:
    super().__init__(model, xla=False)
    self._team = team
    self._mesh = next(iter(model.variables.values())).mesh
    self._programs: dict[Hashable, spmd.Program] = {}
    self.last: Any = None

  def Function(self, pure_update: accumulation.PureUpdate) -> Any:
    self._step = functools.partial(self._Step, pure_update)
    return self

  def __call__(self, inputs: NestedMap) -> tf.Tensor:
    inputs.batch = batches.Numeric(inputs.batch)
    if votes := [vote.values[''] for vote in self._team.Votes().values()]:
      inputs.votes = self._team.Sum(tf.stack(votes))
    inputs = inputs.Transform(tf.convert_to_tensor)
    key = (*inputs.Keys(), *map(tf.TensorSpec.from_tensor, inputs.Flatten()))
    with self._team.Patiently():  # DTensor's own exchanges have no deadline.
      if key not in self._programs:
        self._NoteUnevenRows(base_input.NumRows(inputs.batch))
        self._programs[key] = spmd.Program(
          self._step, self._mesh, self._model.variables, inputs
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
    self, pure_update: accumulation.PureUpdate, state: Tensors, inputs: NestedMap
  ) -> tuple[Tensors, tf.Tensor]:
    (whole,) = self.Gradients(state, inputs.step, inputs.batch)
    for i, name in enumerate(self._team.Votes()):
      whole.metrics[name] = gradients.Mean({'': inputs.votes[i]}, tf.ones([]))
    return pure_update(state, inputs.step, [whole], inputs.get('active'))
