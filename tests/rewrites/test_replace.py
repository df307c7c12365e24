import functools

import numpy as np
import pytest
import tensorflow as tf
from rewrite_toys import AssertSame, Block, P, Results, Stack, X

from lingo import core, errors, layers, rewrites

NET = P(layers.FeedForwardNet, input_dim=4, hidden_layer_dims=[6, 4], activation='GELU')
FUSE = P(
  rewrites.Replace, select='MultiHeadedAttention', new_class=layers.FusedAttention
)
SLICE = P(
  rewrites.Replace, select='ProjectionLayer', new_class=layers.SlicedProjectionLayer
)


class Transposed(core.BaseLayer):
  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('input_dim', 0, '')
    p.Define('output_dim', 0, '')
    return p

  def _CreateLayerVariables(self):
    p = self.params
    self.CreateVariable('wt', core.WeightParams([p.output_dim, p.input_dim]))

  def FProp(self, theta, x, paddings=None):
    return tf.matmul(x, theta.wt, transpose_b=True)


class Wrapped(layers.ProjectionLayer):
  FRESH_WEIGHTS = ('extra.**',)

  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('extra', P(layers.ProjectionLayer, input_dim=2, output_dim=2))


class Head(core.BaseLayer):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild(
      'softmax',
      P(layers.SimpleFullSoftmax, input_dim=4, num_classes=7, tied_to='emb.wm'),
    )
    self.CreateChild(
      'emb', P(layers.SimpleEmbeddingLayer, vocab_size=7, embedding_dim=4)
    )

  def FProp(self, theta, ids):
    x = self.emb.FProp(theta.emb, ids)
    out = self.softmax.FProp(theta.softmax, x, tf.ones_like(x[..., :1]), ids[..., None])
    return out.per_example_xent


def Transpose(old, new):
  return {'wt': tf.transpose(old.w)}


def Shaken(model):
  for i, weight in enumerate(model.Weights()):
    weight.variable.assign_add(0.1 * tf.random.stateless_normal(weight.shape, [i, 0]))
  return model


@pytest.mark.parametrize('batch_norm', [False, True])
def test_sliced_projections(batch_norm):
  AssertSame(NET.Copy().Set(batch_norm=batch_norm), [SLICE], X)


@pytest.mark.parametrize('factor', [1, 4, 50])
def test_sliced_embedding_and_tied_head(factor):
  fields = {'serialization_factor': factor}
  replaces = [
    P(
      rewrites.Replace,
      select='emb',
      new_class=layers.SlicedEmbeddingLayer,
      fields=fields,
    ),
    P(
      rewrites.Replace, select='softmax', new_class=layers.SlicedSoftmax, fields=fields
    ),
  ]
  AssertSame(Head.Params(), replaces, tf.constant([[1, 2, 2], [6, 0, 1]]))
  model = core.BuildModel(Head.Params(), replaces)
  assert model.vars.softmax.wm is model.vars.emb.wm


@pytest.mark.parametrize('use_bias', [False, True])
def test_fusing_a_live_model(use_bias):
  p = P(layers.TransformerDecoderLayer, input_dim=4, num_heads=2)
  p.tr_fflayer_tpl.hidden_dim, p.tr_atten_tpl.atten_tpl.use_bias = 6, use_bias
  old = Shaken(p.Instantiate())
  new = rewrites.ReplaceIn(rewrites.ReplaceIn(old, FUSE), SLICE)
  inputs = (X, None, X[:, :2], None)
  np.testing.assert_allclose(
    new.FPropDefaultTheta(*inputs)[0], old.FPropDefaultTheta(*inputs)[0], atol=1e-5
  )
  kinds = {type(layer) for layer in new.Layers()}
  assert not kinds & {layers.MultiHeadedAttention, layers.ProjectionLayer}
  paths = [w.path for w in new.Weights()]
  assert not any('query' in path for path in paths)
  assert ('self_atten.atten.qkv_b' in paths) == use_bias
  assert sum(w.size for w in new.Weights()) == sum(w.size for w in old.Weights())


def test_replaces_chain_at_one_place_and_nest():
  linear = NET.Copy().Set(activation='NONE', has_bias=False)
  transpose = P(
    rewrites.Replace,
    select='SlicedProjectionLayer',
    new_class=Transposed,
    weights=Transpose,
    drop_fields=['activation'],
  )
  outer = P(rewrites.Replace, select='Block', new_class=Block)
  expected = linear.Instantiate().FPropDefaultTheta(X)
  model = core.BuildModel(linear, [SLICE, transpose])
  assert [w.path for w in model.Weights()] == ['fc[0].wt', 'fc[1].wt']
  np.testing.assert_allclose(model.FPropDefaultTheta(X), expected, atol=1e-6)
  old = Shaken(Stack.Params().Instantiate())
  new = rewrites.ReplaceIn(old, SLICE, outer)
  assert isinstance(new.blocks[3].fc, layers.SlicedProjectionLayer)
  np.testing.assert_allclose(
    Results(new, X)['out[0]'], Results(old, X)['out[0]'], atol=1e-4
  )


def Width(old, factor=1.0):
  return factor * old.params.output_dim


@pytest.mark.parametrize('lazy', [Width, functools.partial(Width, factor=1.0)])
def test_lazy_fields_and_a_class_that_holds_the_old_one(lazy):
  wrap = P(
    rewrites.Replace,
    select='ProjectionLayer',
    new_class=Wrapped,
    fields={'bias_init': lazy},
  )
  model = core.BuildModel(NET, [wrap])
  assert [fc.params.bias_init for fc in model.fc] == [6.0, 4.0]
  assert type(model.fc[0].extra) is layers.ProjectionLayer


def test_a_dry_build_draws_no_weights(monkeypatch):
  monkeypatch.setattr(core.initializers, 'Draw', lambda *_: pytest.fail('It drew.'))
  p = P(layers.TransformerLayer, input_dim=4, num_heads=2)
  assert core.BuildModel(p, [FUSE], dry=True).vars.self_atten.atten.qkv_w.shape[1] == 3


@pytest.mark.parametrize(
  ('fields', 'message'),
  [
    ({'drop_fields': []}, "drop its field 'activation'"),
    ({'weights': None}, "nothing gives its weight 'wt'"),
    ({'weights': lambda old, new: {'wt': old.w}}, r'is \[6, 4\], but would be given'),
    ({'weights': lambda old, new: {'wx': old.w}}, "no weight 'wx'"),
    ({'weights': lambda old, new: {'wt': old.q}}, "no key 'q'"),
    ({'discard': []}, "lose the weight 'b'"),
    ({'select': 'fc'}, 'matches nothing'),
    ({'new_class': None}, 'needs a layer class'),
  ],
)
def test_nothing_is_lost_silently(fields, message):
  replace = P(
    rewrites.Replace,
    select='fc[0]',
    new_class=Transposed,
    weights=Transpose,
    drop_fields=['activation', 'has_bias'],
    discard=['b'],
  )
  core.BuildModel(NET, [replace], dry=True)
  with pytest.raises(errors.ConfigError, match=message):
    core.BuildModel(NET, [replace.Set(**fields)], dry=True)
