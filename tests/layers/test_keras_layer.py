import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import pages
from lingo import core, data, errors, layers, model, rewrites, runtime

pytestmark = pytest.mark.filterwarnings('ignore:Layer .gru.* destroy the mask')

IDS = np.array([[3, 1, 4, 0, 0], [1, 5, 2, 6, 0]], np.int32)


class Block(keras.Layer):
  traces = 0

  def __init__(self, scale=1.0):
    super().__init__()
    self.scale, self.supports_masking = scale, True
    self.attend = keras.layers.MultiHeadAttention(2, 2)
    self.project = keras.layers.Dense(4, 'tanh')
    self.norm = keras.layers.BatchNormalization(momentum=0.5)
    self.drop = keras.layers.Dropout(0.3)

  def build(self, shape):
    self.attend.build(shape, shape)
    self.project.build(shape)
    self.norm.build(shape)

  def call(self, x):
    Block.traces += 1
    return x + self.scale * self.drop(self.norm(self.project(self.attend(x, x))))


def Model():
  ids = keras.Input([None], dtype='int32')
  x = keras.layers.Embedding(7, 4, mask_zero=True)(ids)
  x = Block(0.5)(Block()(Block()(x)))
  x = keras.layers.GRU(4)(x)
  return keras.Model(ids, keras.layers.Dense(2, name='head')(x))


def Build(*rewritten, make=Model, **fields):
  return core.BuildModel(layers.KerasLayer.Params().Set(make=make, **fields), rewritten)


def Step(layer, x=IDS, step=3):
  """Returns the output, the gradients and the updates of a training call."""
  theta = layer.theta.Transform(tf.convert_to_tensor)
  with core.CallContext(step=step) as side, tf.GradientTape() as tape:
    tape.watch(theta.Flatten())
    y = layer.FProp(theta, x)
    loss = tf.reduce_sum(y * y)
  paths = [w.path for w in layer.Weights() if w.trainable]
  grads = tape.gradient(loss, {path: theta.GetItem(path) for path in paths})
  return y, {k: tf.convert_to_tensor(g) for k, g in grads.items()}, side.updates


def AssertClose(got, want):
  """Before a batch norm, a bias's gradient is what is left of terms as large as 20."""
  tf.nest.map_structure(
    lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=5e-5), got, want
  )


def Evaluate(layer, x=IDS):
  with core.SetEval(True):
    return layer.FPropDefaultTheta(x)


@pytest.fixture(scope='module')
def plain():
  layer = Build()
  return layer, Step(layer)


def test_it_computes_what_keras_does_masks_included(plain):
  layer, _ = plain
  AssertClose(Evaluate(layer), layer.keras_layer(IDS))
  AssertClose(Evaluate(layer, IDS[:1, :3]), Evaluate(layer)[:1])
  assert type(layer.block.keras_layer) is Block


def test_paths_and_weights_depend_on_the_seed_alone(plain):
  AssertClose(Build().theta, plain[0].theta)
  assert list(plain[0].children) == [
    'embedding',
    'block',
    'block_1',
    'block_2',
    'gru',
    'head',
  ]
  assert not np.allclose(
    Build(random_seed=1).theta.head.kernel, plain[0].theta.head.kernel
  )


def test_dropout_follows_the_key(plain):
  layer, want = plain
  AssertClose(Step(layer), want)
  assert not np.allclose(Step(layer, step=4)[0], want[0])


@pytest.mark.parametrize('make', [keras.layers.Dropout, keras.layers.SpatialDropout1D])
def test_dropout_keeps_its_rate_and_no_state(make):
  layer, x = Build(make=make, kwargs={'rate': 0.25}), tf.ones([50, 2, 50])
  first, again, other = (Step(layer, x, step)[0].numpy() for step in (1, 1, 2))
  assert (first == again).all() and (first != other).any()
  assert np.mean(first == 0) == pytest.approx(0.25, abs=0.04)
  assert first.max() == pytest.approx(4 / 3)


def test_state_and_losses_are_side_outputs():
  def Make():
    dense = keras.layers.Dense(3, kernel_regularizer='l2', activity_regularizer='l1')
    return keras.Sequential([dense, keras.layers.BatchNormalization(momentum=0.5)])

  layer, x = Build(make=Make, input_shapes=[(None, 5)]), IDS.astype(np.float32)
  with core.CallContext() as side:
    y = layer.FPropDefaultTheta(x)
  net, norm = layer.keras_layer, layer.batch_normalization
  assert not np.any(norm.theta.moving_mean) and not np.any(norm.keras_layer.moving_mean)
  AssertClose(y, net(x, training=True))
  AssertClose(
    side.updates['batch_normalization.moving_mean'], norm.keras_layer.moving_mean
  )
  AssertClose(sum(value for value, _ in side.aux_losses.values()), sum(net.losses))


def test_a_part_called_with_training_off_stays_so():
  def Make():
    x = keras.Input([5, 4])
    return keras.Model(x, Block()(x, training=False))

  layer = Build(rewrites.Recompute.Params().Set(select='Block'), make=Make)
  x = np.random.RandomState(0).rand(2, 5, 4).astype(np.float32)
  y, _, updates = Step(layer, x)
  assert not updates
  AssertClose(y, layer.keras_layer(x))


@pytest.mark.parametrize(
  'cls, select',
  [
    (rewrites.Recompute, 'Block'),
    (rewrites.Recompute, 'Dense,Dropout,BatchNormalization'),
    (rewrites.Outline, 'Block'),
    (rewrites.Expand, 'KerasLayer,Block'),
  ],
)
def test_rewrites_reach_inside_and_change_nothing(plain, cls, select):
  layer = Build(cls.Params().Set(select=select))
  Block.traces = 0
  AssertClose(Step(layer), plain[1])
  if select == 'Block':  # Run again for gradients; or traced once for each scale.
    assert Block.traces == {rewrites.Recompute: 6, rewrites.Outline: 2}[cls]


def test_expanded_nodes_are_the_nested_layers():
  layer = Build(rewrites.Expand.Params().Set(select='block_1'))
  names = [node.name for node in rewrites.TraceGraph(layer, layer.theta, IDS).nodes]
  inner = [f'block_1.{name}' for name in ('attend', 'project', 'norm', 'drop')]
  assert names[:7] == ['embedding', 'block', *inner, 'block_2']


def test_replace_with_a_lingo_layer(plain):
  replace = rewrites.Replace.Params().Set(
    select='*.project',
    new_class=layers.FCLayer,
    fields={
      'input_dim': 4,
      'output_dim': lambda old: old.keras_layer.units,
      'activation': 'TANH',
    },
    weights=lambda old, new: {'w': old.kernel, 'b': old.bias},
  )
  layer = rewrites.ReplaceIn(plain[0], replace)
  assert type(layer.block_2.project) is layers.FCLayer
  AssertClose(Step(layer)[0], plain[1][0])
  layer.vars.block_2.project.b.assign_add(tf.ones(4))
  assert not np.allclose(Evaluate(layer), Evaluate(plain[0]))


def test_replace_with_another_keras_layer(plain):
  kwargs = {'equation': 'ab,bc->ac', 'output_shape': 2, 'bias_axes': 'c'}
  fields = {
    'make': keras.layers.EinsumDense,
    'kwargs': kwargs,
    'input_shapes': [(None, 4)],
  }
  layer = Build(
    rewrites.Replace.Params().Set(
      select='head', new_class=layers.KerasLayer, fields=fields
    )
  )
  assert isinstance(layer.head.keras_layer, keras.layers.EinsumDense)
  AssertClose(Step(layer), plain[1])


def test_a_shared_layer_has_one_weight_and_constraints_apply():
  def Make():
    dense = keras.layers.Dense(5, kernel_constraint='non_neg')
    return keras.Sequential([keras.Sequential([dense]), keras.Sequential([dense])])

  layer = Build(make=Make, input_shapes=[(None, 5)])
  kernel, _ = layer.Weights()
  assert np.min(kernel.variable) < 0
  layer.PostTrainingStepUpdate()
  x = IDS.astype(np.float32)
  w = kernel.variable.numpy()
  assert w.min() == 0
  AssertClose(Evaluate(layer, x), x @ w @ w)


@pytest.mark.parametrize(
  'fields, message',
  [
    ({'make': None}, 'needs a Keras class'),
    ({'make': dict}, 'no Keras layer'),
    ({'make': keras.layers.Dense, 'kwargs': {'units': 2}}, 'Give its input_shapes'),
    ({'input_shapes': (None, 8)}, 'a list of shapes'),
  ],
)
def test_mistakes(fields, message):
  with pytest.raises(errors.ConfigError, match=message):
    Build(**fields)


def test_the_examples_in_the_page_run(tmp_path):
  made, x = pages.RunSection('layers.md', 'Keras layers', tmp_path), tf.ones([2, 8])
  AssertClose(Evaluate(made['same'], x), Evaluate(made['net'], x))


@pytest.mark.slow
def test_lingo_imports_without_keras():
  code = 'import sys; sys.modules["keras"] = None; import lingo.layers, lingo.runtime'
  subprocess.run([sys.executable, '-c', code], check=True)


def Net():
  dense = keras.layers.Dense(3, kernel_constraint='non_neg')
  return keras.Sequential(
    [dense, keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)]
  )


class Input(data.BaseInputGenerator):
  def _InputBatch(self):
    return core.NestedMap(x=core.RandomUniform([4, 5]))


class Task(model.BaseTask):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild(
      'net', layers.KerasLayer.Params().Set(make=Net, input_shapes=[(None, 5)])
    )

  def FPropTower(self, theta, batch):
    y = self.net.FProp(theta.net, batch.x)
    return {'loss': (tf.reduce_mean((y - batch.x[:, :3]) ** 2), 4.0)}, {}


class Experiment(model.SingleTaskModelParams):
  def Train(self):
    return Input.Params()

  def Task(self):
    return Task.Params()


@pytest.mark.slow
def test_a_run_commits_state_and_resumes_exactly(tmp_path):
  whole = runtime.Session(Experiment, tmp_path / 'whole')
  whole.Train(4)
  runtime.Session(Experiment, tmp_path / 'parts').Train(2)
  parts = runtime.Session(Experiment, tmp_path / 'parts')
  parts.Train(4)
  theta = whole.task.theta.net
  tf.nest.map_structure(np.testing.assert_array_equal, parts.task.theta.net, theta)
  assert (
    np.any(theta.batch_normalization.moving_mean) and np.min(theta.dense.kernel) >= 0
  )
