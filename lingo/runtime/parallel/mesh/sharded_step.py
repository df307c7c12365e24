"""The whole training step as one program on a grid."""

import functools
import logging
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
import tensorflow as tf

from lingo.core import NestedMap, placement
from lingo.data import base_input
from lingo.runtime.parallel import executors
from lingo.runtime.parallel.mesh import program, sharded_model, sharding
from lingo.runtime.state.train_state import Key, TrainState
from lingo.runtime.step import batches, gradients, microbatches

_log = logging.getLogger(__name__)


class _Spread(NestedMap):
  """A batch on a grid: its number of `rows`, and it `whole` or in `stacks` of parts."""


class Sharded(executors.Executor):
  """The step of one device, which XLA partitions. It is its own `Function`."""

  _model: sharded_model.ShardedModel

  def __init__(self, model: sharded_model.ShardedModel) -> None:
    super().__init__(model, xla=True)
    self._grid, self._team = model.grid, model.grid.team
    self._programs: dict[Hashable, program.Program] = {}
    self._part = executors.Function(self._Part, xla=True)
    self.last: Any = None
    sharding.NoteWholeWeights(model)

  @property
  def is_asynchronous(self) -> bool:
    return True

  # Batches.

  def OwnRows(self, total: int) -> np.ndarray | None:
    found = [
      rows[window].reshape(-1)
      for rows in self._Indices(total)
      for window in self._grid.Windows(rows.shape, self._Splits(rows))
    ]
    own = np.unique(np.concatenate(found))
    return own if len(own) < total else None

  def Stage(self, batch: NestedMap, part: base_input.Part | None = None) -> NestedMap:
    if isinstance(batch, _Spread):
      return batch
    grid, here = self._grid, base_input.NumRows(batch)
    batch = batches.Numeric(batch).Transform(np.asarray)
    total, own = (part.total, part.rows) if part else (here, np.arange(here))

    def Spread(rows: np.ndarray, x: np.ndarray) -> jax.Array:
      if x.shape[:1] != (here,):
        return grid.Spread(x)
      return grid.Make(
        (*rows.shape, *x.shape[1:]),
        self._Splits(rows),
        lambda window: x[np.searchsorted(own, rows[window[: rows.ndim]])],
      )

    indices = self._Indices(total)
    found = [batch.Transform(functools.partial(Spread, rows)) for rows in indices]
    if indices[0].ndim == 1:
      return _Spread(whole=found[0], rows=total)
    return _Spread(stacks=found, rows=total)

  def Readable(self, staged: NestedMap) -> NestedMap:
    return staged

  def NumRows(self, staged: NestedMap) -> int:
    return staged.rows

  def _Indices(self, total: int) -> list[np.ndarray]:
    """The rows of a batch, `[B]`; or of its micro-batches of each size, `[M, B / M]`."""
    count = min(total, self._plan.microbatches)
    if count == 1:
      return [np.arange(total)]
    return microbatches.Indices(microbatches.Spans(total, count))

  def _Splits(self, rows: np.ndarray) -> sharding.Splits:
    return (*[None] * (rows.ndim - 1), self._grid.OfRows(rows.shape[-1]))

  # The step.

  def Function(self, pure_update: executors.PureUpdate) -> Any:
    self._update = pure_update
    return self

  def __call__(self, inputs: NestedMap) -> Any:
    """Starts a step, and returns what converts to the array of its metrics."""
    variables = self._model.variables.Leaves()
    held = {key: variable.array for key, variable in variables.items()}
    self.last, fed = self.Compile(held, inputs)
    arrays, results = self.last.Start(list(held.values()), fed)
    for variable, array in zip(variables.values(), arrays, strict=True):
      variable.array = array
    return _Awaited(results)

  def Compile(
    self, held: dict[Key, Any], inputs: NestedMap
  ) -> tuple[program.Program, list[Any]]:
    """Returns the program for such arrays or specs, and what to feed it."""
    inputs = NestedMap(inputs, batch=NestedMap(inputs.batch))
    total, keys = inputs.batch.pop('rows'), list(held)
    if votes := [vote.values[''] for vote in self._team.Votes().values()]:
      inputs.votes = self._grid.Make(
        (self._grid.size, len(votes)),
        (tuple(self._grid.shape),),
        lambda _: np.array([votes], np.float32),
      )
    fed = [x if isinstance(x, jax.Array) else np.asarray(x) for x in inputs.Flatten()]
    signature = (total, *inputs.Keys(), *program.Signature(fed))
    if signature not in self._programs:
      self._NoteUnevenRows(total)
      form = inputs.Transform(lambda _: 0)

      def Step(values: list[tf.Tensor], given: list[tf.Tensor]) -> Any:
        state = TrainState.Of(dict(zip(keys, values, strict=True)))
        new, metrics = self._Pure(state, form.Pack(given), total)
        leaves = state.With(new).Leaves()
        return [leaves[key] for key in keys], metrics

      splits = [self._model.SplitsOf(key, x) for key, x in held.items()]
      self._programs[signature] = program.Program(
        self._grid, Step, list(held.values()), fed, splits, donates=True
      )
    return self._programs[signature], fed

  def _Pure(self, state: TrainState, inputs: NestedMap, total: int) -> Any:
    step, batch, read = inputs.step, inputs.batch, state.ForGradients()
    if 'whole' in batch:
      whole = gradients.Differentiate(self._model, read, step, _ByRows(batch.whole))
      if self._grid.ambient.platform == 'cpu' and placement.FSDP in self._grid.shape:
        whole = whole._replace(grads=_Stored(whole.grads, step))
    else:
      stacks = [
        microbatches.Stack(stack, rows[:, 0])
        for stack, rows in zip(batch.stacks, self._Indices(total), strict=True)
      ]
      whole = microbatches.Accumulate(self._part, (read, step), stacks, xla=True)
    for i, name in enumerate(self._team.Votes()):
      count = tf.reduce_sum(inputs.votes[:, i])
      whole.metrics[name] = gradients.Mean({'': count}, tf.ones([]))
    return self._update(state, step, [whole], inputs.get('active'))

  def _Part(self, state: TrainState, step: tf.Tensor, part: microbatches.Part) -> Any:
    batch = _ByRows(part.batch)
    return gradients.Differentiate(self._model, state, step, batch, rows=part.rows)

  def _NoteUnevenRows(self, total: int) -> None:
    shares = self._grid.row_shares
    for rows in (x.shape[-1] for x in self._Indices(total) if x.shape[-1] % shares):
      _log.warning(
        f'The mesh splits rows {shares} ways, which does not divide {rows} rows at a '
        'time, so some devices will idle.'
      )


def _ByRows(batch: NestedMap) -> NestedMap:
  """Splits rows that do not divide evenly too, which only XLA can do, by padding them."""
  rows = base_input.NumRows(batch)
  return batch.Transform(
    lambda x: placement.NameAxes(x, ['batch']) if x.shape[:1] == [rows] else x
  )


def _Stored(grads: Any, step: tf.Tensor) -> Any:
  """Returns `grads` through a branch, across which XLA fuses nothing.

  On a CPU, XLA makes a reduce-scatter of an all-reduce and a slice. It would fuse the
  slice into the update, and so keep every gradient whole until then.
  """
  return tf.cond(step >= 0, lambda: grads, lambda: tf.nest.map_structure(tf.sin, grads))


class _Awaited:
  def __init__(self, results: Callable[[], np.ndarray]) -> None:
    self.numpy = results
