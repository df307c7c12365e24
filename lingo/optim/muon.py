"""Muon: descent along the orthogonalised momentum of each matrix."""

import collections
import functools
import math
from typing import Any

import tensorflow as tf

from lingo import core
from lingo.config import InstantiableParams
from lingo.core import kernels, shared_calls
from lingo.optim import composite
from lingo.optim.base import Slots, State, Tensors

# Keller Jordan's quintic: steep at 0, it leaves singular values near 1, not at 1.
_A, _B, _C = 3.4445, -4.7750, 2.0315
# Rounding in a Gram matrix grows by _A**2 a step. float32 can bear this many.
_GRAM_STEPS = 5


def Orthogonalize(x: tf.Tensor, steps: int) -> tf.Tensor:
  """Drives the singular values of each matrix in `x` [B, R, C] towards 1.

  Each Newton-Schulz step multiplies `x` by a polynomial of its Gram matrix. For an
  oblong `x` it is cheaper to gather the factors on the short side and apply them once.
  """
  short, long = sorted(x.shape[1:])
  wide = x.shape[1] == short
  span = _GRAM_STEPS if 2 * long > 3 * short else 1
  diagonal = _A * tf.eye(short)
  x /= tf.sqrt(tf.reduce_sum(tf.square(x), [1, 2], keepdims=True)) + 1e-12
  for done in range(0, steps, span):
    gram = tf.matmul(x, x, transpose_a=not wide, transpose_b=wide)
    product = factor = diagonal + _B * gram + _C * (gram @ gram)
    for _ in range(min(span, steps - done) - 1):
      gram = factor @ gram @ factor
      factor = diagonal + _B * gram + _C * (gram @ gram)
      product = factor @ product if wide else product @ factor
    x = product @ x if wide else x @ product
  return x


class Muon(composite.MatrixOptimizer):
  """Muon, scaled so that its steps are as large as AdamW's at the same rate."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('momentum', 0.9, 'The decay of the sum of gradients.')
    p.Define('use_nesterov', True, 'Whether to look one step ahead.')
    p.Define('newton_schulz_steps', 5, 'Iterations of the orthogonalisation.')
    p.Define('update_rms', 0.2, 'The root mean square of an orthogonal direction.')
    return p

  def __init__(self, params: InstantiableParams) -> None:
    super().__init__(params)
    self._RequireRange(0, 1, 'momentum')
    self._RequireRange(1, math.inf, 'newton_schulz_steps')
    self._RequireRange(0, math.inf, 'update_rms')

  def _InitSlots(self, weight: core.Weight, value: tf.Tensor) -> Slots:
    return {'momentum': tf.zeros_like(value)}

  def _Directions(
    self, grads: Tensors, state: State, active: Tensors
  ) -> tuple[Tensors, State]:
    p = self.params
    changed: State = {}
    batches: dict[tuple[int, int], Tensors] = collections.defaultdict(dict)

    def Ahead(shape: tuple[int, int], grad: tf.Tensor, old: tf.Tensor) -> Any:
      momentum = p.momentum * old + grad
      ahead = grad + p.momentum * momentum if p.use_nesterov else momentum
      return momentum, *kernels.Opaque(tf.reshape(ahead, shape))

    steps = {
      x: shared_calls.Shared(functools.partial(Ahead, x)) for x in self._shapes.values()
    }
    for path, shape in self._shapes.items():
      momentum, batches[shape][path] = steps[shape](
        grads[path], state[path]['momentum']
      )
      changed[path] = {'momentum': momentum}
    directions: Tensors = {}
    for shape, batch in batches.items():
      x = core.NameAxes(tf.stack(list(batch.values())), ['stack'])
      x = core.NameAxes(Orthogonalize(x, p.newton_schulz_steps), ['stack'])
      x *= p.update_rms * math.sqrt(max(shape))
      directions.update(zip(batch, kernels.Unstack(x), strict=True))
    return directions, changed
