"""A model whose variables are spread over a grid."""

import logging
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from lingo.core import NestedMap, context, placement
from lingo.data import base_input
from lingo.model import stages
from lingo.runtime.parallel.mesh import grid as grid_lib
from lingo.runtime.parallel.mesh import program, sharding
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.state import live_model, sizes
from lingo.runtime.state.train_state import Key, Tensors, TrainState
from lingo.runtime.step import forward

_log = logging.getLogger(__name__)


class ShardedModel(live_model.LiveModel):
  """A process reads one tensor at a time, and keeps only its own parts of it."""

  def __init__(
    self, stage: stages.ResolvedStage, team: cluster.Team, is_imagined: bool = False
  ) -> None:
    super().__init__(stage)
    shape = sharding.Shape(self) or {placement.DATA: 1}
    self.grid = grid_lib.Grid(shape, team, is_imagined)
    for layer in self.task.Layers():
      layer.call_wrappers.insert(0, _WithWeightsGathered)

  def SplitsOf(self, key: Key, x: Any) -> sharding.Splits:
    return sharding.SplitsOf(self.grid.shape, self.weights.get(key.path), x.shape)

  def Specs(self) -> dict[Key, Any]:
    """Describes every variable of training, with its layout."""
    weights = {path: weight.spec for path, weight in self.weights.items()}
    leaves = sizes.StateSpecs(self)._replace(weights=weights).Leaves()
    return {k: self.grid.Spec(x, self.SplitsOf(k, x)) for k, x in leaves.items()}

  def Snapshot(self) -> TrainState:
    """Its leaves are gathered when they are converted, and last until the next step."""
    return self.variables

  def CopyOfWeights(self) -> Tensors:
    return {path: x.Copy() for path, x in self.variables.weights.items()}

  def _Completed(self, saved: TrainState, weights: Tensors) -> TrainState:
    specs = self.Specs()
    exact = {k: self._Spread(Key('weights', k), x) for k, x in weights.items()}
    leaves = self._Usable(saved, specs)
    # A weight that was read in its own dtype needs no second copy.
    leaves |= {
      Key('weights', k): x for k, x in exact.items() if x.dtype == self.weights[k].dtype
    }
    fresh = [key for key in specs if key not in leaves]

    def Initialize(held: list[tf.Tensor], _: Any) -> Any:
      initial = self.InitialState(dict(zip(exact, held, strict=True))).Leaves()
      return [tf.cast(initial[key], specs[key].dtype) for key in fresh], ()

    if fresh:
      held = [x.array for x in exact.values()]
      splits = [self.SplitsOf(key, specs[key]) for key in fresh]
      made, _ = program.Program(self.grid, Initialize, held, [], splits).Start(held, [])
      for key, array in zip(fresh, made, strict=True):
        leaves[key] = grid_lib.Variable(self.grid, array)
    return TrainState.Of({key: leaves[key] for key in specs})

  def _Variable(self, key: Key, value: Any, old: Any) -> Any:
    if isinstance(value, grid_lib.Variable) and value.grid is self.grid:
      return value
    is_weight = key.part == 'weights'
    return self._Spread(key, value, self.weights[key.path].dtype if is_weight else None)

  def _Spread(self, key: Key, value: Any, dtype: Any = None) -> grid_lib.Variable:
    array = self.grid.Spread(value, self.SplitsOf(key, value), dtype)
    return grid_lib.Variable(self.grid, array)


def _WithWeightsGathered(
  proceed: Callable[..., Any], method: Any, theta: Any, /, *args: Any, **kwargs: Any
) -> Any:
  """Undoes `fsdp` for a layer's own weights, and redoes it for their gradients.

  Left to itself, the partitioner would often split the activations to match instead.
  The gathering waits for the layer's input, so a recomputed layer gathers again.
  """
  current = context.Current()
  if not (current.mesh and current.mesh.shape.get(placement.FSDP, 1) > 1):
    return proceed(theta, *args, **kwargs)
  whole, after = {}, next(filter(tf.is_tensor, tf.nest.flatten([args, kwargs])), None)
  for name, weight in current.layer.OwnWeights().items():
    splits = sharding.SplitsOf(current.mesh.shape, weight, weight.shape)
    x = theta.get(name)
    if placement.FSDP in splits and tf.is_tensor(x) and x.shape == weight.shape:
      used = [None if by == placement.FSDP else by for by in splits]
      whole[name] = placement.Constrained(x, used, splits, after)
  return proceed(type(theta)(theta, **whole) if whole else theta, *args, **kwargs)


class ShardedForward(forward.Forward):
  """All processes call it together, with the whole batch, and get the whole result."""

  def __init__(self, model: ShardedModel, fn: forward.Function) -> None:
    super().__init__(model, fn)
    self._grid = model.grid
    self._programs: dict[Hashable, program.Program | None] = {}

  def __call__(
    self, step: int, batch: NestedMap, weights: Tensors | None = None
  ) -> Any:
    model, rows = self._model, base_input.NumRows(batch)
    weights = weights or model.variables.weights | model.variables.averages
    held = [weights[path].array for path in model.weights]
    fed = [np.array(step, np.int64), *(self._Fed(x, rows) for x in batch.Flatten())]

    def Run(held: list[tf.Tensor], fed: list[tf.Tensor]) -> Any:
      pairs = zip(model.weights.items(), held, strict=True)
      values = {path: tf.cast(x, weight.dtype) for (path, weight), x in pairs}
      return [], self._fn(values, fed[0], batch.Pack(fed[1:]))

    key = (*batch.Keys(), *program.Signature(fed))
    with live_model.BlamingTheConfig():
      if key not in self._programs:
        try:
          self._programs[key] = program.Program(self._grid, Run, held, fed)
        except program.Refused as e:
          self._programs[key] = None
          _log.warning(
            f'XLA cannot compile this evaluation ({e.cause}), so each process gathers '
            'the whole model for it.'
          )
      if found := self._programs[key]:
        self.last = found
        return found.Start(held, fed)[1]()
    whole = {
      k: tf.cast(tf.convert_to_tensor(weights[k]), w.dtype)
      for k, w in model.weights.items()
    }
    return super().__call__(step, batch, whole)

  def _Fed(self, x: Any, rows: int) -> Any:
    x = np.asarray(x)
    if x.dtype.kind in 'OSU':
      return x
    has_rows = x.shape[:1] == (rows,)
    return self._grid.Spread(x, (self._grid.OfRows(rows),) if has_rows else ())
