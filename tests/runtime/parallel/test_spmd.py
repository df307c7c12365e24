"""Every op that a mesh accepts, under several layouts, against one device."""

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, errors
from lingo.runtime.parallel.mesh import lowering, mesh, propagation, spmd
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.step import flops

_IDS = np.array([[3, 0], [1, 1], [2, 0], [3, 3]], np.int32)
_UNARY = [tf.abs, tf.cos, tf.sin, tf.exp, tf.math.expm1, tf.math.erf, tf.math.erfc]
_UNARY += [tf.tanh, tf.sigmoid, tf.square, tf.negative, tf.sign, tf.floor, tf.math.ceil]
_UNARY += [tf.round, tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.nn.leaky_relu]
_UNARY += [tf.nn.softplus, tf.nn.softmax, tf.nn.log_softmax]
_POSITIVE = [tf.math.log, tf.math.log1p, tf.sqrt, tf.math.rsqrt, tf.math.reciprocal]
_BINARY = [tf.subtract, tf.divide, tf.math.divide_no_nan, tf.math.multiply_no_nan]
_BINARY += [tf.maximum, tf.minimum, tf.math.squared_difference, tf.equal, tf.not_equal]
_BINARY += [tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.math.floordiv]
_BINARY += [tf.math.floormod, lambda x, y: tf.raw_ops.Add(x=x, y=y)]


def Elementwise(x, y, ids):
  yield from (fn(x) for fn in _UNARY)
  yield from (fn(x * x + 1) for fn in _POSITIVE)
  yield from (fn(x, y) for fn in _BINARY)
  yield from (fn(x) for fn in (tf.math.is_finite, tf.math.is_nan, tf.math.is_inf))
  yield (x * x + 1) ** y[0]
  yield tf.cast(1 - 0.9 ** tf.cast(tf.reduce_max(x), tf.float64), tf.float32)
  yield (x > 0) & (y > 0) | ~(x > y)
  yield tf.where(tf.reduce_all(x < 99), x, y) + tf.where(x[:, :1] > 0, y, 2.0)
  yield tf.compat.v1.where(x > 0, x, y)
  yield tf.nn.bias_add(x, y[0, 0])
  raw = tf.raw_ops  # Only some versions of TensorFlow use these for gradients.
  yield tf.stop_gradient(raw.SoftplusGrad(gradients=x, features=y))
  yield tf.stop_gradient(raw.EluGrad(gradients=x, outputs=y))
  yield tf.stop_gradient(raw.SeluGrad(gradients=x, outputs=y))


def Reductions(x, y, ids):
  for fn in tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min:
    yield from (fn(x), fn(x, 0), fn(x, [1, -1], keepdims=True))
  yield from (tf.reduce_any(x > 1, 0), tf.reduce_all(x > -1, -1))
  yield from (tf.argmax(x, 0), tf.argmax(x, -1, tf.int32), tf.cumsum(x, 1, True))
  yield tf.matmul(x, y, transpose_a=True)
  yield tf.matmul(x, y[0], transpose_b=True)
  yield tf.matmul(x[0], y[1], transpose_b=True)
  yield from (tf.einsum('abc,dbc->ad', x, y), tf.einsum('...c,dc->...d', x, y[0]))
  yield tf.nn.sparse_softmax_cross_entropy_with_logits(ids, x[:, :2])
  yield tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(y), x)


def Moves(x, y, ids):
  shapes = [24, 8], [4, 48], [6, 32], [2, 2, 6, 2, 4], [3, 64], [1, 192]
  yield from (tf.reshape(x, shape) for shape in shapes)
  yield from (x[1:3, None, ..., -1], x[..., 4:], x[-1], tf.squeeze(x[:, 2:3]))
  yield from (tf.transpose(x, [2, 0, 1]), tf.tile(x, [1, 2, 1]))
  yield from (tf.concat([x, y], 0), tf.stack([x, y], -1), *tf.split(x, [2, 6], -1))
  yield from (tf.split(x, 2, 1)[1], tf.unstack(x, axis=1)[2])
  yield from (tf.pad(x, [[0, 0], [1, 2], [0, 3]]), tf.broadcast_to(x[0], [2, 6, 8]))
  yield from (tf.gather(x, ids), tf.gather(x[:, 0], ids), tf.gather(x, ids, axis=1))
  yield from (tf.one_hot(tf.argmax(x, -1), 8), tf.one_hot(tf.argmax(x, 0), 4, axis=0))
  raw = tf.raw_ops  # The usual names fold these away when the shape is known.
  yield from (raw.Shape(input=x), raw.Size(input=x), raw.Rank(input=x))
  yield from (*raw.ShapeN(input=[x, y[0]]), raw.ZerosLike(x=x), raw.OnesLike(x=x))
  yield tf.fill([4, 2], x[0, 0, 0]) + tf.zeros_like(y[:, :2, 0])


def WithGradients(cases):
  def Run(state, inputs):
    with tf.GradientTape() as tape:
      tape.watch(state)
      found = [
        tf.cast(x, tf.float32) for x in cases(state['x'], state['y'], inputs.batch.ids)
      ]
      rng = np.random.default_rng(1)  # So that a misplaced element changes the sum.
      sums = tf.stack([tf.reduce_sum(x * rng.normal(size=x.shape)) for x in found])
    grads = tape.gradient(sums, state)
    return {key: tf.convert_to_tensor(x) for key, x in grads.items()}, sums

  return Run


def Arguments():
  values = np.random.default_rng(0).normal(size=[2, 4, 6, 8]).astype(np.float32)
  batch = core.NestedMap(ids=tf.constant(_IDS))
  state = {'x': tf.constant(values[0]), 'y': tf.constant(values[1])}
  return state, core.NestedMap(step=tf.constant(0, tf.int64), batch=batch)


def OnMesh(fn, x=('model', None, None), y=(None, None, None)):
  state, inputs = Arguments()
  grid = mesh.Mesh({'data': 2, 'model': 2}, cluster.Team())
  held = {k: mesh.Variable(grid, by, state[k]) for k, by in {'x': x, 'y': y}.items()}
  result = spmd.Program(fn, grid, held, inputs)(inputs)
  return {key: tf.convert_to_tensor(v) for key, v in held.items()}, result


@pytest.mark.slow
@pytest.mark.parametrize('cases', [Elementwise, Reductions, Moves])
@pytest.mark.parametrize(
  'layouts',
  [
    [('model', None, None), (None, None, 'model')],
    [('data', None, 'model'), (None, 'model', 'data')],
  ],
  ids=['apart', 'crossed'],
)
def test_ops_and_their_gradients_equal_one_device(cases, layouts):
  fn = WithGradients(cases)
  expected, found = fn(*Arguments()), OnMesh(fn, *layouts)
  for a, b in zip(*map(tf.nest.flatten, (found, expected)), strict=True):
    np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)


def test_those_cases_cover_every_op():
  seen = set()
  for cases in Elementwise, Reductions, Moves:
    traced = tf.function(WithGradients(cases), autograph=False)
    graph = traced.get_concrete_function(*Arguments()).graph
    seen |= {op.type for op in flops.Operations(graph)}
  assert (propagation.SIGNATURES.keys() | lowering._RULES.keys()) - seen == set()


def test_an_op_that_dtensor_lacks_may_read_the_batch():
  def Fn(state, inputs):
    flipped = tf.cast(tf.reverse(inputs.batch.ids, [0]), tf.float32)
    return {}, state['x'][:, 0, :2] * flipped

  np.testing.assert_array_equal(OnMesh(Fn)[1], Fn(*Arguments())[1])


@pytest.mark.parametrize(
  ('fn', 'name'),
  [
    (lambda x: tf.reverse(x, [0]), 'ReverseV2'),
    (lambda x: x[::2], 'StridedSlice'),
    (lambda x: x + tf.random.uniform([]), 'RandomUniform'),
    (lambda x: tf.reduce_sum(x[x > 0]), 'Where'),
  ],
)
def test_other_ops_are_refused_by_name(fn, name):
  with pytest.raises(errors.ConfigError, match=f'cannot run on a mesh:.* {name} '):
    OnMesh(lambda state, inputs: ({}, fn(state['x'])))
