"""Convolution, pooling and the Conformer, beyond the reference cases."""

import numpy as np
import pytest
import tensorflow as tf

from lingo import errors, layers
from lingo.core import NestedMap

_X = np.random.default_rng(0).normal(size=[2, 7, 5, 2]).astype(np.float32)


def _Build(cls, **fields):
  return cls.Params().Set(**fields).Instantiate()


@pytest.mark.parametrize('stride', [(1, 1), (2, 2), (3, 4)])
def test_a_causal_convolution_is_a_delayed_one(stride):
  fields = {'filter_shape': (3, 2, 2, 4), 'batch_norm': False}
  causal = _Build(
    layers.Conv2DLayer, causal_convolution=True, filter_stride=stride, **fields
  )
  centred = _Build(layers.Conv2DLayer, filter_stride=(1, stride[1]), **fields)
  delayed = np.pad(_X, [(0, 0), (1, 0), (0, 0), (0, 0)])
  expected = centred.FProp(causal.theta, delayed)[0][:, : 7 : stride[0]]
  out, _ = causal.FPropDefaultTheta(_X)
  np.testing.assert_allclose(out, expected, atol=1e-5)
  assert causal.OutShape(_X.shape) == out.shape


@pytest.mark.parametrize('size', [1, 4, 9])
def test_depthwise_convolution_equals_tensorflows(size):
  layer = _Build(layers.DepthwiseConv1DLayer, input_dim=2, kernel_size=size)
  expected = tf.nn.depthwise_conv2d(_X[:, :, :1], layer.vars.w, [1] * 4, 'SAME')[
    :, :, 0
  ]
  for xla in (False, True):
    call = tf.function(layer.FPropDefaultTheta, jit_compile=xla, autograph=False)
    np.testing.assert_allclose(call(_X[:, :, 0])[0], expected, atol=1e-5)


def test_valid_pooling_keeps_whole_windows():
  layer = _Build(
    layers.PoolingLayer,
    window_shape=(3, 5),
    window_stride=(2, 1),
    padding_algorithm='VALID',
  )
  out, paddings = layer.FPropDefaultTheta(_X, np.float32([[0] * 7, [0] * 5 + [1] * 2]))
  assert layer.OutShape(_X.shape) == out.shape == [2, 3, 1, 2]
  np.testing.assert_array_equal(paddings, [[0, 0, 0], [0, 0, 1]])
  np.testing.assert_array_equal(out[1, 1, 0], _X[1, 2:5].max((0, 1)))


@pytest.mark.parametrize(('kind', 'reduce'), [('MAX', np.max), ('AVG', np.mean)])
def test_global_pooling_takes_an_unknown_rank(kind, reduce):
  layer = _Build(layers.GlobalPoolingLayer, pooling_type=kind)
  unknown = tf.TensorSpec(None)
  pool = tf.function(layer.FPropDefaultTheta, autograph=False)
  out, paddings = pool.get_concrete_function(unknown, unknown)(
    _X, np.float32([[0] * 4 + [1] * 3, [1] * 7])
  )
  np.testing.assert_allclose(
    out[:, 0, 0], [reduce(_X[0, :4], (0, 1)), [0, 0]], atol=1e-6
  )
  np.testing.assert_array_equal(paddings, [[0], [1]])
  out, paddings = pool.get_concrete_function(unknown, None)(_X, None)
  np.testing.assert_allclose(out[:, 0, 0], reduce(_X, (1, 2)), atol=1e-6)
  assert paddings is None


@pytest.mark.parametrize('relative', [True, False])
def test_relative_attention_sees_distance_but_not_position(relative):
  p = layers.ConformerLayer.CommonParams(
    input_dim=4,
    atten_num_heads=1,
    kernel_size=3,
    fflayer_hidden_dim=4,
    use_relative_atten=relative,
  )
  layer = p.Set(layer_order='mhsa').Instantiate()

  def Run(x, paddings=(0,) * 5):
    frames = NestedMap(
      features=tf.constant(x), paddings=tf.constant([paddings], 'float')
    )
    return layer.FPropDefaultTheta(frames).features.numpy()

  x = _X.reshape(1, -1, 4)[:, :5]
  moved = Run(np.concatenate([x[:, :2], x], 1), (1, 1, 0, 0, 0, 0, 0))[:, 2:]
  np.testing.assert_allclose(moved, Run(x), atol=1e-5)
  assert np.allclose(Run(x[:, ::-1])[:, ::-1], Run(x), atol=1e-5) != relative


@pytest.mark.parametrize(
  ('cls', 'fields', 'message'),
  [
    (layers.Conv2DLayer, {'filter_shape': (3, 3, 2)}, 'filter_shape needs 4'),
    (
      layers.Conv2DLayer,
      {'filter_shape': (3, 3, 2, 2), 'filter_stride': (2, 1), 'dilation_rate': (2, 1)},
      'not both',
    ),
    (layers.PoolingLayer, {'window_shape': (2, 2)}, 'window_stride needs 2'),
    (layers.GlobalPoolingLayer, {'pooling_type': 'mean'}, "MAX or AVG, not 'mean'"),
    (layers.ConformerLayer, {'layer_order': 'mhs'}, "Did you mean 'mhsa'"),
  ],
)
def test_a_wrong_config_is_named(cls, fields, message):
  with pytest.raises(errors.ConfigError, match=message):
    _Build(cls, **fields)
