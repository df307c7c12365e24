import numpy as np
import pytest
import tensorflow as tf

from lingo import optim
from lingo.optim import muon


def _ByDecomposition(x, steps=5):
  """The Newton-Schulz polynomial, applied to the singular values themselves."""
  u, s, vt = np.linalg.svd(np.float64(x), full_matrices=False)
  s /= np.linalg.norm(s)
  for _ in range(steps):
    s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
  return u * s @ vt


@pytest.mark.parametrize('rank', [2, 64])
@pytest.mark.parametrize(
  ('shape', 'steps'),
  [((64, 64), 5), ((80, 64), 5), ((64, 256), 5), ((256, 64), 5), ((64, 256), 7)],
)
def test_orthogonalize(shape, steps, rank):
  rng = np.random.default_rng(0)
  x = np.float32(rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])))
  got = muon.Orthogonalize(tf.constant(x[None]), steps)[0]
  np.testing.assert_allclose(got, _ByDecomposition(x, steps), atol=1e-3)


@pytest.mark.parametrize('nesterov', [True, False])
def test_matches_numpy(rig, nesterov):
  matrices = {'q.w': (6, 6), 'fc.w': (6, 6), 'conv.w': (12, 5)}
  shapes = {'q.w': (6, 2, 3), 'fc.w': (6, 6), 'conv.w': (2, 2, 3, 5)}
  p = optim.Muon.Params().Set(weight_decay=0.1, use_nesterov=nesterov)
  run = rig(shapes, jit=True, optimizer=p)
  w, m = {k: run.Value(k) for k in shapes}, dict.fromkeys(shapes, 0)
  for _ in range(3):
    grads = run.Random()
    run.Step(grads)
    for k, g in grads.items():
      m[k] = 0.9 * m[k] + g
      x = _ByDecomposition((g + 0.9 * m[k] if nesterov else m[k]).reshape(matrices[k]))
      w[k] -= 0.1 * (0.2 * max(matrices[k]) ** 0.5 * x.reshape(shapes[k]) + 0.1 * w[k])
      np.testing.assert_allclose(run.Value(k), w[k], atol=1e-5)
