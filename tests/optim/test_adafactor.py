import numpy as np
import pytest

from lingo import optim


def _Rms(x):
  return np.sqrt(np.mean(x**2))


@pytest.mark.parametrize(('relative', 'beta1'), [(False, 0.0), (True, 0.5)])
def test_matches_the_papers_algorithm(rig, relative, beta1):
  p = optim.Adafactor.Params().Set(multiply_by_parameter_scale=relative, beta1=beta1)
  run = rig({'w': (4, 5), 'b': (5,)}, jit=True, optimizer=p)
  assert (run.state['w/v_row'].shape, run.state['w/v_column'].shape) == ([4], [5])
  w = {k: run.Value(k) for k in 'wb'}
  m, r, c, v = dict.fromkeys('wb', 0), 0, 0, 0
  for t in range(1, 5):
    g = {k: x * t for k, x in run.Random().items()}  # Growth makes the clipping bite.
    run.Step(g)
    new = t**-0.8
    r = (1 - new) * r + new * (g['w'] ** 2).sum(1)
    c = (1 - new) * c + new * (g['w'] ** 2).sum(0)
    v = (1 - new) * v + new * g['b'] ** 2
    for k, second in (('w', np.outer(r, c) / r.sum()), ('b', v)):
      u = g[k] / np.sqrt(second)
      u *= (_Rms(w[k]) if relative else 1) / max(1, _Rms(u))
      m[k] = beta1 * m[k] + (1 - beta1) * u
      w[k] -= 0.1 * m[k]
      np.testing.assert_allclose(run.Value(k), w[k], atol=1e-5)


def test_rows_without_a_gradient_stay(rig):
  run = rig({'emb': (3, 2)}, jit=True, optimizer=optim.Adafactor.Params())
  before = run.Value('emb')
  run.Step({'emb': [[0, 0], [1e6, 0], [0, 0]]})
  assert np.flatnonzero(run.Value('emb') != before).tolist() == [2]
