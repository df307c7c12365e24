import json
import pathlib

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, optim
from lingo.errors import ConfigError

_FILE = pathlib.Path(__file__).parents[1] / 'reference/functions/optimizers.json'
_CASES = json.loads(_FILE.read_text())['cases']


@pytest.mark.parametrize('in_graph', [False, True])
@pytest.mark.parametrize('case', _CASES, ids=lambda case: case['class'])
def test_apply_matches_lingvo(case, in_graph):
  optimizer = getattr(optim, case['class']).Params().Set(**case['params']).Instantiate()
  w = tf.Variable(case['initial'])

  def Step(grad):
    optimizer.Apply(case['learning_rate'], core.NestedMap(w=optim.VarGrad(w, grad)))

  step = tf.function(Step, autograph=False) if in_graph else Step
  for grad, expected in zip(case['grads'], case['values'], strict=True):
    step(tf.constant(grad))
    np.testing.assert_allclose(w, expected, rtol=1e-5, atol=1e-5)


def test_apply_takes_sparse_and_absent_gradients():
  a, b = tf.Variable([[1.0], [1.0]]), tf.Variable(1.0)
  sparse = tf.IndexedSlices(tf.ones([2, 1]), tf.constant([1, 1]), tf.constant([2, 1]))
  optimizer = optim.SGD.Params().Instantiate()
  optimizer.Apply(
    0.25, core.NestedMap(a=optim.VarGrad(a, sparse), b=optim.VarGrad(b, None))
  )
  assert (a.numpy().tolist(), b.numpy()) == ([[1], [0.5]], 1)
  with pytest.raises(ConfigError, match="now at 'a'"):
    optimizer.Apply(0.25, core.NestedMap(a=optim.VarGrad(b, 1.0)))


def test_adamw_matches_numpy_and_decays_only_matrices(rig):
  shapes = {
    'fc.w': (3, 4),
    'out.w': (3, 4),
    'emb.wm': (3, 4),
    'norm.w': (3, 4),
    'q.b': (3, 4),
    'gain': (4,),
  }
  p = optim.AdamW.Params().Set(
    beta2=0.9, epsilon=0.1, weight_decay=0.5, no_decay=['out.*']
  )
  run = rig(shapes, jit=True, optimizer=p)
  w = {k: run.Value(k) for k in shapes}
  m, v = dict.fromkeys(shapes, 0), dict.fromkeys(shapes, 0)
  for t in range(1, 5):
    grads = run.Random()
    run.Step(grads)
    for k, g in grads.items():
      m[k], v[k] = 0.9 * m[k] + 0.1 * g, 0.9 * v[k] + 0.1 * g**2
      w[k] *= 1 - 0.1 * 0.5 * (k in ('fc.w', 'emb.wm'))
      w[k] -= 0.1 * m[k] / (1 - 0.9**t) / (np.sqrt(v[k] / (1 - 0.9**t)) + 0.1)
      np.testing.assert_allclose(run.Value(k), w[k], atol=1e-5, err_msg=k)


def test_vectors_decay_on_request(rig):
  run = rig(
    {'b': (3,)}, optimizer=optim.AdamW.Params().Set(weight_decay=1, decay_vectors=True)
  )
  before = run.Value('b')
  run.Step({'b': np.zeros(3)})
  np.testing.assert_allclose(run.Value('b'), 0.9 * before, rtol=1e-6)


def test_a_decay_of_one_is_refused():
  with pytest.raises(ConfigError, match='beta2 must be at least 0 and below 1'):
    optim.Adam.ParamsA().Set(beta2=1.0).Instantiate()
