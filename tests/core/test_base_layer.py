import math

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, errors, layers
from lingo.core import WeightInit, context, initializers, pure_call


class Scale(core.BaseLayer):
  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('shared_name', None, '')
    return p

  def _CreateLayerVariables(self):
    p = self.params
    self.CreateVariable(
      'w', core.WeightParams([3], p.params_init, p.dtype, shared_name=p.shared_name)
    )

  def FProp(self, theta, x):
    core.AddAuxLoss('size', tf.reduce_sum(theta.w) * 2, 2)
    return x * self.theta.w


class Chain(core.BaseLayer):
  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('parts', {}, '')
    return p

  def __init__(self, params):
    super().__init__(params)
    for name, part in params.parts.items():
      self.CreateChild(name, part)

  def FProp(self, theta, x):
    for child in self.children.values():
      x = child.FPropDefaultTheta(x)
    return x


def Build(seed=None, **parts):
  return Chain.Params().Set(parts=parts, random_seed=seed).Instantiate()


def Dropout(keep_prob=0.5):
  return layers.DropoutLayer.Params().Set(keep_prob=keep_prob)


def test_initial_weights_depend_on_seed_and_path_alone():
  one, two = Build(b=Scale.Params()), Build(a=Scale.Params(), b=Scale.Params())
  np.testing.assert_array_equal(one.vars.b.w, two.vars.b.w)
  assert not np.allclose(two.vars.a.w, two.vars.b.w)
  assert not np.allclose(one.vars.b.w, Build(1, b=Scale.Params()).vars.b.w)


@pytest.mark.parametrize(
  ('init', 'deviation'),
  [
    (WeightInit.Gaussian(2.0), 2),
    (WeightInit.TruncatedGaussian(), 0.8796),
    (WeightInit.GaussianSqrtDim(), 10**-0.5),
    (WeightInit.GaussianSqrtFanIn(), 400**-0.5),
    (WeightInit.GaussianSqrtFanOut(), 900**-0.5),
    (WeightInit.GaussianSqrtFanAvg(), 650**-0.5),
    (WeightInit.Xavier(), 650**-0.5),
    (WeightInit.GeoMeanXavier(), 600**-0.5),
    (WeightInit.UniformPositive(), 12**-0.5),
    (WeightInit.UniformUnitScaling(), 400**-0.5),
    (WeightInit.KaimingUniformFanInRelu(), 200**-0.5),
  ],
  ids=lambda x: getattr(x, 'method', ''),
)
def test_initialisers(init, deviation):
  values = initializers.Draw(init, [10, 40, 90], 0, 'w')
  assert np.std(values) == pytest.approx(deviation, rel=0.02)


def test_children_inherit_unless_they_are_set():
  parts = {
    'a': Scale.Params(),
    'b': Scale.Params().Set(params_init=WeightInit.Constant(3.0)),
  }
  p = Chain.Params().Set(
    parts=parts, dtype=tf.float64, params_init=WeightInit.Constant(2.0)
  )
  out = p.Instantiate().FPropDefaultTheta(tf.ones([3], tf.float64))
  assert out.numpy().tolist() == [6, 6, 6]


def test_self_theta_follows_the_call_and_side_outputs_are_returned():
  model = Build(a=Scale.Params(), b=Scale.Params())
  with core.CallContext() as side:
    out = model.FProp(model.theta.Transform(lambda w: tf.fill([3], 2.0)), tf.ones([3]))
  assert out.numpy().tolist() == [4, 4, 4]
  assert side.aux_losses['size'][0] == 12


def test_a_shared_weight_has_one_owner():
  shared = Scale.Params().Set(shared_name='s')
  model = Build(a=shared, b=shared)
  assert [w.path for w in model.Weights()] == ['a.w']
  assert model.vars.a.w is model.vars.b.w


def test_a_dry_build_has_no_variables():
  p = layers.FCLayer.Params().Set(input_dim=10**6, output_dim=10**6)
  model = core.BuildModel(p, dry=True)
  assert model.vars.w == tf.TensorSpec([10**6, 10**6])
  assert all(w.variable is None for w in model.Weights())


def test_errors_name_the_layer():
  with pytest.raises(tf.errors.InvalidArgumentError) as caught:
    Build(a=Chain.Params().Set(parts={'b': Scale.Params()})).FPropDefaultTheta(
      tf.ones([4])
    )
  assert caught.value.__notes__ == ['In the layer a.b (Scale).']
  with pytest.raises(errors.ConfigError, match=r'a\.w would have the shape \[0, 0\]'):
    Build(a=layers.FCLayer.Params())


def test_a_layer_made_without_create_child_is_refused():
  class Forgetful(core.BaseLayer):
    def __init__(self, params):
      super().__init__(params)
      self.inner = Scale.Params().Instantiate()

  with pytest.raises(errors.ConfigError, match='Use CreateChild'):
    Forgetful.Params().Instantiate()


@pytest.mark.parametrize(
  ('selector', 'paths'),
  [
    ('x_layers[*]', ['x_layers[0]', 'x_layers[1]']),
    ('x_layers[1].*_atten', ['x_layers[1].self_atten']),
    ('**.fc[0]', [f'x_layers[{i}].fflayer.fflayer.fc[0]' for i in (0, 1)]),
    (
      '_ResidualBlock',
      [f'x_layers[{i}].{k}' for i in (0, 1) for k in ('self_atten', 'fflayer')],
    ),
  ],
)
def test_selectors(selector, paths):
  p = layers.StackedTransformerLayers.Params()
  stack = core.BuildModel(
    p.Set(num_layers=2, mdl_dim=4, hidden_dim=4, num_atten_heads=2), dry=True
  )
  assert [layer.path for layer in core.SelectLayers(stack, selector)] == paths
  inside = [w for w in stack.Weights() if w.path.startswith(tuple(paths))]
  assert core.SelectWeights(stack.Weights(), [selector]) == inside
  with pytest.raises(errors.ConfigError, match=r'Near it: x_layers\[0\].self_atten'):
    core.SelectLayers(stack, [selector, 'self_atten'])


def Mask(model, step=0, seed=0, shape=(64, 64), **ambient):
  with context.Changed(**ambient), core.CallContext(step=step, seed=seed):
    return model.FPropDefaultTheta(tf.ones(shape)).numpy() > 0


def test_masks_depend_on_seed_step_path_and_call():
  model = Build(a=Dropout())
  np.testing.assert_array_equal(Mask(model), Mask(Build(z=Dropout(1.0), a=Dropout())))
  with core.CallContext(step=0):
    first, second = (
      model.FPropDefaultTheta(tf.ones([64, 64])).numpy() > 0 for _ in range(2)
    )
  others = [Mask(model, step=1), Mask(model, seed=1), Mask(Build(b=Dropout())), second]
  for other in others:
    assert np.mean(first == other) == pytest.approx(0.5, abs=0.04)
  with core.SetEval(True):
    assert Mask(model).all()


def test_splitting_a_batch_keeps_its_masks():
  model = Build(a=Dropout())
  part = Mask(model, shape=(2, 3, 5), rows=context.Rows(4, 2))
  np.testing.assert_array_equal(Mask(model, shape=(7, 3, 5))[4:6], part)


def test_mask_statistics():
  model = Build(a=Dropout(0.9))
  masks = np.stack([Mask(model, step, shape=(256, 512)) for step in range(16)]) - 0.9
  z = masks / 0.3
  assert abs(z.mean()) < 4 / math.sqrt(z.size)
  for axis in range(3):
    for lag in (1, 2, 3, 4, 8):
      assert abs(np.mean(z * np.roll(z, lag, axis))) < 6 / math.sqrt(z.size)
    sums = z.sum(axis) / math.sqrt(z.shape[axis])
    assert sums.var() == pytest.approx(1, abs=0.1)


def test_a_pure_call_can_be_compiled_and_replayed():
  model = Build(a=Scale.Params(), b=Dropout())
  x = tf.ones([9, 3])
  with core.CallContext(step=3) as plain_side:
    plain = model.FPropDefaultTheta(x)
  with core.CallContext(step=3) as side:
    call = pure_call.PureCall(model.FProp, model.theta, x)
    out = call.Finish(tf.function(call.Run, jit_compile=True)(*call.inputs))
  np.testing.assert_allclose(out, plain, 1e-6)
  np.testing.assert_array_equal(call.Run(*call.inputs)[0], plain)
  assert float(side.aux_losses['size'][0]) == pytest.approx(
    float(plain_side.aux_losses['size'][0])
  )
