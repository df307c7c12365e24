import numpy as np
import pytest
import tensorflow as tf

from lingo import core, layers, rewrites
from lingo.core import kernels, ops


def _Agree(fast, plain, *shapes, xla=True):
  rng = np.random.default_rng(0)
  inputs = [tf.constant(rng.normal(1, 2, shape), tf.float32) for shape in shapes]

  def Results(fn):
    with tf.GradientTape() as tape:
      tape.watch(inputs)
      outputs = tf.nest.flatten(fn(*inputs))
      loss = tf.reduce_sum(tf.sin(outputs[0]))
    return outputs + tape.gradient(loss, inputs)

  traced = tf.function(lambda: Results(fast), jit_compile=xla).get_concrete_function()
  for found, expected in zip(traced(), Results(plain), strict=True):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-4)
  return {op.type for op in traced.graph.get_operations()}


@pytest.mark.parametrize(
  'a, b, transpose_b',
  [
    ([6, 3], [3, 5], False),
    ([2, 3, 5], [5, 4], False),
    ([6, 3], [5, 3], True),
    ([2, 4, 5], [2, 3, 5], True),
  ],
)
def test_products(a, b, transpose_b):
  used = _Agree(
    lambda a, b: ops.MatMul(a, b, transpose_b),
    lambda a, b: tf.matmul(a, b, transpose_b=transpose_b),
    a,
    b,
  )
  assert 'XlaOptimizationBarrier' in used


@pytest.mark.parametrize('transpose_b', [False, True])
def test_bfloat16_products_of_small_integers_are_exact(transpose_b):
  a, b, dy = np.random.default_rng(0).integers(-3, 4, [3, 2, 5, 5])

  @tf.function(jit_compile=True)
  def Results(a, b, dy):
    y = ops.MatMul(a, b, transpose_b)
    return y, *tf.gradients(y, [a, b], dy)

  given = [tf.constant(x.astype('float32'), tf.bfloat16) for x in (a, b, dy)]
  at, bt, dyt = (x.swapaxes(1, 2) for x in (a, b, dy))
  expected = (a @ bt, dy @ b, dyt @ a) if transpose_b else (a @ b, dy @ bt, at @ dy)
  np.testing.assert_array_equal(tf.cast(Results(*given), tf.int64), expected)
  used = Results.get_concrete_function(*given).graph.get_operations()
  assert 'XlaOptimizationBarrier' in {op.type for op in used}


@pytest.mark.parametrize('smoothing', [0.0, 0.1])
def test_cross_entropy_with_ids_out_of_range_too(smoothing):
  ids = tf.constant([0, 4, -1, 5])
  labels = tf.one_hot(ids, 5) * (1 - smoothing) + smoothing / 5
  _Agree(
    lambda x: kernels.CrossEntropy(x, ids, smoothing),
    lambda x: -tf.reduce_sum(labels * tf.nn.log_softmax(x), 1),
    [4, 5],
  )


@pytest.mark.parametrize('center', [True, False])
def test_the_norms_gradient(center):
  def Normalize(x):
    return kernels.Normalize(x, 1e-3, center)

  assert 'IdentityN' in _Agree(Normalize, Normalize, [2, 3, 5])


def test_fused_batch_norm():
  def Plain(x, scale, offset):
    mean, variance = tf.nn.moments(x, [0, 1, 2])
    y = tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)
    return y, mean, variance

  _Agree(
    lambda *args: kernels.FusedBatchNorm(*args, 1e-3),
    Plain,
    [2, 3, 2, 4],
    [4],
    [4],
    xla=False,
  )


def test_an_outlined_layer_is_traced_again_without_xla():
  p = layers.FCLayer.Params().Set(name='a', input_dim=3, output_dim=4)
  layer = core.BuildModel(p, [rewrites.Outline.Params().Set(select='FCLayer')])

  def Call(x, w):
    return layer.FProp(core.NestedMap(w=w, b=tf.zeros(4)), x)

  for xla in True, False:
    _Agree(Call, lambda x, w: tf.nn.relu(x @ w), [2, 3], [3, 4], xla=xla)


def test_an_expanded_layer_keeps_to_plain_ops():
  p = layers.MultiHeadedAttention.Params().Set(name='a', input_dim=4, hidden_dim=4)
  plain = core.BuildModel(p.Set(random_seed=1))
  expanded = core.BuildModel(
    p, [rewrites.Expand.Params().Set(select='MultiHeadedAttention')]
  )
  _Agree(
    lambda x: expanded.FProp(plain.theta, x, x, x, None),
    lambda x: plain.FProp(plain.theta, x, x, x, None),
    [2, 3, 4],
  )
