import numpy as np
import pytest
import tensorflow as tf

from lingo import core, optim


class Rig:
  """A learner bound to made-up weights, which commits every step."""

  def __init__(self, shapes, jit=False, dtype=tf.float32, **fields):
    self.rng = np.random.default_rng(0)
    self.weights = [
      core.Weight(
        path=path,
        name=f'task/{path}/var',
        owner=None,
        shape=shape,
        dtype=dtype,
        trainable='moving' not in path,
        initial_value=None,
        regularize='norm' not in path,
        is_table='emb' in path,
      )
      for path, shape in shapes.items()
    ]
    fields = {'learning_rate': 0.1, 'lr_schedule': optim.Constant.Params(), **fields}
    self.learner = optim.Learner.Params().Set(**fields).Instantiate()
    self.learner.Bind(self.weights)
    self.values = {k: tf.cast(x, dtype) for k, x in self.Random().items()}
    self.state = self.learner.InitState(self.values)
    self.update = self.learner.Update
    if jit:
      self.update = tf.function(self.update, jit_compile=True, autograph=False)

  def Random(self):
    return {
      w.path: np.float32(self.rng.normal(size=w.shape)) for w in self.learner.weights
    }

  def Step(self, grads, active=None):
    grads = {k: tf.constant(g, tf.float32) for k, g in grads.items()}
    active = active and {k: tf.constant(a) for k, a in active.items()}
    result = self.update(self.values, grads, self.state, tf.constant(0), active)
    self.values, self.state = result.values, result.state
    return result

  def Value(self, path):
    return self.values[path].numpy().astype(np.float64)


@pytest.fixture
def rig():
  return Rig
