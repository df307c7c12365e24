import concurrent.futures
import itertools
import threading

import numpy as np
import pytest
import tensorflow as tf

from lingo import optim
from lingo.optim import shampoo


def _Root(s, epsilon):
  values, vectors = np.linalg.eigh(np.float64(s) / np.linalg.norm(s))
  return vectors * (values + epsilon) ** -0.25 @ vectors.T


@pytest.mark.parametrize('scale', [1e-20, 1, 1e20])
@pytest.mark.parametrize('rank', [1, 8, 200])
def test_root_matches_an_eigendecomposition(rank, scale):
  g = np.random.default_rng(0).normal(size=(64, rank))
  s = np.float32(g @ g.T * scale)
  got = shampoo.InverseFourthRoot(tf.constant(s[None]), 1e-6)[0]
  np.testing.assert_allclose(got, _Root(np.float64(s), 1e-6), atol=1e-4)


def test_degenerate_statistics_do_not_precondition():
  zero, indefinite = shampoo.InverseFourthRoot(
    tf.linalg.diag([[0.0, 0], [1, -0.1]]), 1e-4
  )
  np.testing.assert_allclose(zero, 10 * np.eye(2), rtol=1e-6)
  np.testing.assert_array_equal(indefinite, np.eye(2))


def _BlockDirections(grads, graft, diagonal_rows):
  """Shampoo on one block, with a root every second step."""
  m = v = left = right = 0
  for t, g in enumerate(np.float64(grads), 1):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
    left, right = 0.99 * left + 0.01 * g @ g.T, 0.99 * right + 0.01 * g.T @ g
    simple = m / (1 - 0.9**t)
    if graft == 'adam':
      simple /= np.sqrt(v / (1 - 0.99**t)) + 1e-8
    if t == 1:
      yield simple
      continue
    if t % 2 == 0:
      roots = (
        _Root(np.diag(np.diag(left)) if diagonal_rows else left, 1e-4),
        _Root(right, 1e-4),
      )
    direction = roots[0] @ m @ roots[1]
    yield direction * np.linalg.norm(simple) / np.linalg.norm(direction)


@pytest.mark.parametrize('graft', ['adam', 'sgd'])
def test_matches_numpy(rig, graft):
  shapes = {'q.w': (6, 2, 3), 'tall.w': (9, 4), 'fc.w': (4, 4)}
  p = optim.DistributedShampoo.Params().Set(
    graft=graft,
    block_size=4,
    max_axis_size=8,
    root_interval_steps=2,
    matrix_epsilon=1e-4,
    weight_decay=0.0,
  )
  run = rig(shapes, jit=True, optimizer=p)
  expected = {k: run.Value(k).reshape(shape[0], -1) for k, shape in shapes.items()}
  grads = [run.Random() for _ in range(5)]
  for g in grads:
    run.Step(g)
  for k, w in expected.items():
    for i, j in itertools.product(*(range(0, n, 4) for n in w.shape)):
      block = np.s_[i : i + 4, j : j + 4]
      pieces = [g[k].reshape(w.shape)[block] for g in grads]
      w[block] -= 0.1 * sum(_BlockDirections(pieces, graft, k == 'tall.w'))
    np.testing.assert_allclose(run.Value(k).reshape(w.shape), w, atol=1e-5, err_msg=k)
  assert run.state['tall.w/left_0'].shape == [4]


@pytest.mark.parametrize('count', [2, 4])
def test_workers_share_the_roots(rig, count):
  p = optim.DistributedShampoo.Params().Set(root_interval_steps=2, block_size=4)
  alone, *workers = (rig({'w': (4, 12)}, optimizer=p) for _ in range(count + 1))
  barrier, shares = threading.Barrier(count, timeout=60), [None] * count

  def Work(run, index=None):
    def AllReduce(x):
      shares[index] = x.numpy()
      barrier.wait()
      total = sum(shares)
      barrier.wait()
      return tf.constant(total)

    if index is not None:
      run.learner.optimizer.ShareWork(optim.Workers(index, count, AllReduce))
    for _ in range(3):
      run.Step(run.Random())

  Work(alone)
  with concurrent.futures.ThreadPoolExecutor(count) as pool:
    list(pool.map(Work, workers, range(count)))
  computed = [int(share.any((1, 2)).sum()) for share in shares]
  assert computed == {2: [2, 1], 4: [1, 1, 1, 0]}[count]
  for run in workers:
    assert not run.learner.optimizer.compilable
    np.testing.assert_array_equal(run.Value('w'), alone.Value('w'))
