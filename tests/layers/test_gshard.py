import json

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, errors, layers, rewrites
from lingo.compat import entmax, gshard_layers
from lingo.layers import gating

B = layers.Builder.Params().Instantiate()


def Cases(reference, name):
  return json.loads((reference / f'functions/{name}.json').read_text())['cases']


def Close(actual, expected):
  np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)


def test_gating_matches_lingvo(reference):
  for case in Cases(reference, 'top2_gating'):
    logits, paddings = (
      tf.constant(case['logits']),
      tf.constant(case['paddings'], tf.float32),
    )
    found = gshard_layers.Top2GatingOnLogits(
      None, paddings, logits, 1, fprop_dtype=tf.float32, **case['settings']
    )
    for value, key in zip(found, ('aux_loss', 'combine', 'dispatch'), strict=True):
      Close(value, case[key])
    routes = gating.Top2Gating(
      logits, paddings, case['settings']['expert_capacity_dim']
    )
    assert np.sum(routes.chosen) - np.sum(routes.dispatch) == case['dropped']


def test_entmax_matches_lingvo(reference):
  for case in Cases(reference, 'entmax'):
    logits, alpha = tf.Variable(case['logits']), case['alpha']
    with tf.GradientTape() as tape:
      loss = entmax.entmax_loss(case['labels'], logits, alpha)
    Close(entmax.entmax_support(logits, alpha), case['probs'])
    Close(loss, case['loss'])
    Close(tape.gradient(loss, logits), case['loss_grad'])
  x = tf.constant(np.random.default_rng(0).normal(size=[5, 2]))
  Close(
    *(
      j[0]
      for j in tf.test.compute_gradient(
        lambda x: layers.Entmax(x, 1.3, axis=0), [x], 1e-6
      )
    )
  )


def test_two_layers_share_one_bias():
  add_one = B.Shared('one', B.Bias(3, 1.0))
  layer = B.Seq(add_one, add_one).Instantiate()
  (weight,) = layer.Weights()
  with tf.GradientTape() as tape:
    out = layer.FPropDefaultTheta(tf.ones([3]))
  assert out.numpy().tolist() == [3, 3, 3]
  assert tape.gradient(out, weight.variable).numpy().tolist() == [2, 2, 2]
  with pytest.raises(errors.ConfigError, match='cannot share'):
    B.Seq(add_one, B.Shared('one', B.Bias(4))).Instantiate()


def test_combinators():
  graph = B.Graph(
    'x, y -> total, y',
    ('x -> twice, more', B.Par(B.Residual(B.Fn(tf.identity)), B.Bias(1, 10.0))),
    ('twice, more, y -> total', B.Fn(lambda a, b, c: a * b + c)),
  )
  total, y = graph.Instantiate().FPropDefaultTheta(
    tf.constant([3.0]), tf.constant([1.0])
  )
  assert (total[0], y[0]) == (6 * 13 + 1, 1)
  with pytest.raises(errors.ConfigError, match="Nothing has made 'z'"):
    B.Graph('x -> z', ('x -> y', B.Bias(1))).Instantiate()


def test_relative_buckets_widen():
  p = layers.RelativeBiasLayer.Params().Set(num_heads=1, num_buckets=8, max_distance=16)
  theta = core.NestedMap(w=tf.range(8.0)[None])
  buckets = p.Instantiate().FProp(theta, tf.range(-1, 20), tf.constant([0]))[0, :, 0]
  assert buckets.numpy().tolist() == [0, 0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 6, 6] + [7] * 8


def test_experts_report_their_load_and_padding_takes_no_room():
  p = layers.MoeFeedForwardLayer.Params().Set(
    input_dim=4, hidden_dim=5, num_experts=4, capacity_factor=1.0
  )
  layer = p.Instantiate()
  x = tf.tile(
    [[[1.0, -2, 0, 3]]], [1, 6, 1]
  )  # All choose the same two, which have 3 slots.

  def Run(paddings):
    with core.CallContext() as side:
      moved = (
        np.abs(layer.FPropDefaultTheta(x, tf.constant([paddings], tf.float32)) - x).sum(
          -1
        )
        > 0
      )
    return moved[0].tolist(), {k: float(v) for k, (v, _) in side.metrics.items()}

  moved, metrics = Run([0] * 6)
  assert moved == [True] * 3 + [False] * 3
  assert metrics == {
    'moe/dropped': 0.5,
    'moe/least_load': 0,
    'moe/greatest_load': 2,
    'moe/unused_experts': 2,
  }
  moved, metrics = Run([1, 1, 1, 0, 0, 0])
  assert moved == [False] * 3 + [True] * 3 and metrics['moe/dropped'] == 0


def test_replace_turns_any_feed_forward_block_into_experts():
  p = layers.StackedTransformerLayers.Params().Set(
    num_layers=2, mdl_dim=4, hidden_dim=6, num_atten_heads=2
  )
  swap = rewrites.Replace.Params().Set(
    select='TransformerFeedForwardLayer',
    new_class=layers.MoeFeedForwardLayer,
    fields={'num_experts': 3},
  )
  dense, sparse, x = (
    p.Instantiate(),
    core.BuildModel(p, [swap]),
    tf.random.stateless_normal([2, 5, 4], [0, 0]),
  )
  assert sparse.vars.x_layers[1].fflayer.wi.shape == [3, 4, 6]
  with core.SetEval(True):
    Close(sparse.FPropDefaultTheta(x), dense.FPropDefaultTheta(x))
