import numpy as np
import pytest
import tensorflow as tf

from lingo import core, layers


def test_the_mean_loss_is_that_of_tensorflows_sampled_softmax():
  p = layers.SimpleFullSoftmax.Params().Set(input_dim=4, num_classes=60, num_sampled=12)
  layer = p.Set(params_init=core.WeightInit.Gaussian(0.5)).Instantiate()
  theta, labels = layer.theta, tf.constant([[0], [3], [17], [59]])
  x = tf.constant(np.random.RandomState(0).randn(4, 4), tf.float32)

  @tf.function(autograph=False)
  def Both(step):
    with core.CallContext(step=step):
      ours = layer.FProp(theta, x, tf.ones([4, 1]), labels).per_example_xent
    args = theta.weight_0, theta.bias_0, labels, x, 12, 60
    return tf.reshape(ours, [-1]), tf.nn.sampled_softmax_loss(*args, seed=1)

  tf.random.set_seed(0)
  drawn = np.array([Both(tf.constant(step, tf.int64)) for step in range(400)])
  assert drawn[:, 0].mean(0) == pytest.approx(drawn[:, 1].mean(0), abs=0.06)
  assert len(set(drawn[:, 0, 0])) > 300
  np.testing.assert_array_equal(Both(tf.constant(7, tf.int64))[0], drawn[7, 0])
