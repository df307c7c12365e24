"""Distributed Shampoo (Anil et al., 2020), in stock ops."""

import collections
import math
from typing import NamedTuple

import tensorflow as tf

from lingo import core
from lingo.config import InstantiableParams
from lingo.errors import ConfigError, Suggest
from lingo.optim import composite, elementwise
from lingo.optim.base import Slots, State, Tensors, Workers
from lingo.optim.partition import PartitionConfig, TensorPartitioner

_GRAFTS = ('adam', 'sgd')
_SIDES = ('left', 'right')  # The statistics of a block's rows, and of its columns.


class _Block(NamedTuple):
  path: str
  number: int
  grad: tf.Tensor
  momentum: tf.Tensor
  graft: tf.Tensor


def _Norm(x: tf.Tensor) -> tf.Tensor:
  """Returns the Frobenius norm of each entry of a batch, keeping the rank."""
  return tf.sqrt(tf.reduce_sum(tf.square(x), range(1, len(x.shape)), keepdims=True))


def InverseFourthRoot(statistics: tf.Tensor, epsilon: float) -> tf.Tensor:
  """Returns `(S / |S| + epsilon * I) ** -0.25` for each S in [B, N, N].

  A batch [B, N] holds diagonals. The scale of S is dropped, since grafting sets the
  size of a step. Where rounding has left S further from semidefinite than `epsilon`
  makes up for, the result is the identity.
  """
  s = tf.cast(statistics, tf.float64)
  s = tf.math.divide_no_nan(s, _Norm(s))
  if len(s.shape) == 2:
    return tf.cast((s + epsilon) ** -0.25, tf.float32)
  eye = tf.eye(s.shape[-1], batch_shape=s.shape[:1], dtype=tf.float64)

  # The coupled Newton iteration keeps `rest == root**4 @ S` while `rest` goes to I.
  def Iterate(root: tf.Tensor, rest: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    factor = 1.25 * eye - 0.25 * rest
    square = factor @ factor
    return root @ factor, square @ square @ rest

  # A small eigenvalue grows by 1.25**4 each time, then converges quadratically. A fixed
  # count keeps a root independent of its batch, and so of the number of workers.
  steps = math.ceil(-math.log(epsilon) / math.log(1.25**4)) + 5
  root, rest = tf.while_loop(
    lambda *_: True, Iterate, (eye, s + epsilon * eye), maximum_iterations=steps
  )
  return tf.cast(tf.where(_Norm(rest - eye) < 0.1, root, eye), tf.float32)


class DistributedShampoo(composite.MatrixOptimizer):
  """Moves each block along `L ** -0.25 @ momentum @ R ** -0.25`.

  L and R average `G @ G.T` and `G.T @ G`. The length of the move is grafted from a
  simpler optimizer, whose direction also serves until the first roots are taken.
  """

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('beta1', 0.9, 'The decay of the average of gradients.')
    p.Define('beta2', 0.99, "The decay of the statistics, and of Adam's squares.")
    p.Define('graft', 'adam', "Whose step length to take: 'adam' or 'sgd'.")
    p.Define('epsilon', 1e-8, "Adam's epsilon.")
    p.Define('matrix_epsilon', 1e-6, 'The ridge on statistics, relative to their norm.')
    p.Define('root_interval_steps', 20, 'Updates between inverse roots.')
    p.Define('block_size', 256, 'A longer axis is cut into blocks of this size.')
    p.Define('max_axis_size', 8192, 'A longer axis keeps diagonal statistics only.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self._RequireRange(0, 1, 'beta1', 'beta2')
    self._RequireRange(0, math.inf, 'epsilon')
    self._RequireRange(1e-12, 1, 'matrix_epsilon')
    self._RequireRange(
      1, math.inf, 'root_interval_steps', 'block_size', 'max_axis_size'
    )
    if p.graft not in _GRAFTS:
      raise ConfigError(f'Unknown graft {p.graft!r}.{Suggest(p.graft, _GRAFTS)}')
    self._partition = PartitionConfig(p.block_size, p.block_size)
    self._workers: Workers | None = None

  @property
  def compilable(self) -> bool:
    return self._workers is None and super().compilable  # XLA has no all-reduce here.

  def ShareWork(self, workers: Workers) -> None:
    super().ShareWork(workers)
    self._workers = workers if workers.count > 1 else None

  def _Diagonal(self, path: str) -> tuple[bool, ...]:
    return tuple(n > self.params.max_axis_size for n in self._shapes[path])

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    slots = {'m': tf.zeros_like(value)}
    if self.params.graft == 'adam':
      slots['v'] = tf.zeros_like(value)
    rows, columns = map(self._partition.Split, self._shapes[weight.path])
    diagonals = self._Diagonal(weight.path)
    for number, shape in enumerate((r, c) for c in columns for r in rows):
      for side, n, diagonal in zip(_SIDES, shape, diagonals, strict=True):
        root = tf.ones([n]) if diagonal else tf.eye(n)
        slots[f'{side}_{number}'] = tf.zeros_like(root)
        slots[f'{side}_root_{number}'] = root
    return slots

  def _Graft(self, grad: tf.Tensor, slots: Slots) -> tuple[tf.Tensor, Slots]:
    p, count = self.params, slots['count']
    if p.graft == 'sgd':
      m = elementwise.Average(slots['m'], grad, p.beta1)
      return m / elementwise.AverageMass(p.beta1, count), {'m': m}
    new = elementwise.Moments(grad, slots, p.beta1, p.beta2)
    return elementwise.AdamDirection(slots | new, p.beta1, p.beta2, p.epsilon), new

  def _Directions(
    self, grads: Tensors, state: State, active: Tensors
  ) -> tuple[Tensors, State]:
    changed: State = {}
    batches: dict[object, list[_Block]] = collections.defaultdict(list)
    for path, shape in self._shapes.items():
      graft, changed[path] = self._Graft(grads[path], state[path])
      pieces = [
        TensorPartitioner.partition_tensor(tf.reshape(x, shape), self._partition)
        for x in (grads[path], changed[path]['m'], graft)
      ]
      for number, parts in enumerate(zip(*pieces, strict=True)):
        kind = (*parts[0].shape, *self._Diagonal(path))
        batches[kind].append(_Block(path, number, *parts))

    blocks: dict[str, dict[int, tf.Tensor]] = collections.defaultdict(dict)
    for batch in batches.values():
      stacked, new_slots = self._Precondition(batch, state, active)
      for block, x, slots in zip(batch, tf.unstack(stacked), new_slots, strict=True):
        blocks[block.path][block.number] = x
        changed[block.path] |= slots
    directions = {
      path: TensorPartitioner.reform_tensor(
        [blocks[path][number] for number in sorted(blocks[path])],
        [len(self._partition.Split(n)) for n in shape],
      )
      for path, shape in self._shapes.items()
    }
    return directions, changed

  def _Precondition(
    self, batch: list[_Block], state: State, active: Tensors
  ) -> tuple[tf.Tensor, list[Slots]]:
    """Returns the stacked directions of same-shaped blocks, and their new slots."""
    p = self.params
    grad = tf.stack([b.grad for b in batch])
    direction = tf.stack([b.momentum for b in batch])
    graft = tf.stack([b.graft for b in batch])
    count = tf.stack([state[b.path]['count'] for b in batch])
    # An idle weight's count stands still, and must not ask for roots at every step.
    due = tf.stack([active.get(b.path, True) for b in batch])
    due &= tf.equal(count % p.root_interval_steps, 0)
    new_slots: list[Slots] = [{} for _ in batch]

    for side, diagonal in zip(_SIDES, self._Diagonal(batch[0].path), strict=True):
      left = side == 'left'
      if diagonal:
        outer = tf.reduce_sum(tf.square(grad), 2 if left else 1)
      else:
        outer = tf.matmul(grad, grad, transpose_a=not left, transpose_b=left)
      statistics = [
        elementwise.Average(state[b.path][f'{side}_{b.number}'], x, p.beta2)
        for b, x in zip(batch, tf.unstack(outer), strict=True)
      ]
      old = [state[b.path][f'{side}_root_{b.number}'] for b in batch]
      root = self._Refresh(tf.stack(old), statistics, due)
      if diagonal:
        direction *= root[:, :, None] if left else root[:, None, :]
      else:
        direction = root @ direction if left else direction @ root
      for b, slots, s, r in zip(
        batch, new_slots, statistics, tf.unstack(root), strict=True
      ):
        slots |= {f'{side}_{b.number}': s, f'{side}_root_{b.number}': r}

    direction *= tf.math.divide_no_nan(_Norm(graft), _Norm(direction))
    started = count >= p.root_interval_steps
    return tf.where(started[:, None, None], direction, graft), new_slots

  def _Refresh(
    self, old: tf.Tensor, statistics: list[tf.Tensor], due: tf.Tensor
  ) -> tf.Tensor:
    """Returns new roots where `due` and `old` elsewhere. It is free if none is due."""

    def Fresh() -> tf.Tensor:
      mask = tf.reshape(due, [-1] + [1] * (len(old.shape) - 1))
      return tf.where(mask, self._Roots(tf.stack(statistics)), old)

    return tf.cond(tf.reduce_any(due), Fresh, lambda: old)

  def _Roots(self, statistics: tf.Tensor) -> tf.Tensor:
    """Returns all roots of a batch, of which each worker computes an equal share."""
    epsilon, workers = self.params.matrix_epsilon, self._workers
    if workers is None:
      return InverseFourthRoot(core.NameAxes(statistics, ['stack']), epsilon)
    total = statistics.shape[0]
    share = math.ceil(total / workers.count)
    mine = tf.cast(workers.index, tf.int32) * share + tf.range(share)
    roots = InverseFourthRoot(tf.gather(statistics, mine % total), epsilon)
    padded = [share * workers.count, *statistics.shape[1:]]
    summed = workers.all_reduce_sum(tf.scatter_nd(mine[:, None], roots, padded)[:total])
    return tf.ensure_shape(summed, statistics.shape)
