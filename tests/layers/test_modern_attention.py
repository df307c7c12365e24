"""Grouped heads, norms and windows, and decoding several steps at once."""

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, errors, layers

_ROPE = layers.RotaryPositionalEmbeddingLayer.Params()
_X = np.random.RandomState(0).normal(size=[2, 7, 8]).astype(np.float32)


def _Stack(cls=layers.MultiHeadedAttention, **fields):
  p = layers.StackedTransformerLayers.Params().Set(
    num_layers=2, mdl_dim=8, hidden_dim=8, num_atten_heads=4, mask_self_atten=True
  )
  p.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl = cls.Params().Set(**fields)
  return p.Instantiate()


def test_grouped_heads_equal_repeated_keys_and_values():
  grouped, full = _Stack(num_kv_heads=2), _Stack()
  theta = grouped.theta.TransformWithKey(
    lambda k, x: tf.repeat(x, 2, -2) if '.key.' in k or '.value.' in k else x
  )
  want = full.FProp(theta, _X)
  np.testing.assert_allclose(grouped.FPropDefaultTheta(_X), want, atol=1e-5)


def test_a_window_hides_what_is_further_back():
  layer = _Stack(window=3).x_layers[0]
  _, probs = layer.FPropDefaultTheta(_X, None)
  distance = np.arange(7)[:, None] - np.arange(7)
  seen = (distance >= 0) & (distance < 3)
  np.testing.assert_array_equal(probs.self_atten[0, 0] > 0, seen)


@pytest.mark.parametrize(
  'fields',
  [
    {'num_kv_heads': 2, 'rope_tpl': _ROPE, 'qk_norm_tpl': layers.LayerNorm.Params()},
    {'window': 3, 'rel_bias_tpl': layers.RelativeBiasLayer.Params().Set(shared=True)},
  ],
)
def test_prompts_of_unequal_length_are_read_at_once(fields):
  stack = _Stack(**fields)
  theta, want, lengths = stack.theta, stack.FPropDefaultTheta(_X).numpy(), [2, 5]
  padded = _X[:, :5] * (np.arange(5) < np.c_[lengths])[..., None]
  first, cache = stack.ExtendStep(
    theta, padded, None, None, stack.InitStates(theta, 2, 7), 0
  )
  np.testing.assert_allclose(first[1], want[1, :5], atol=1e-5)
  places = np.c_[[0, 1]], np.c_[lengths] + [0, 1]
  got, _ = stack.ExtendStep(theta, _X[places], None, None, cache, tf.constant(lengths))
  np.testing.assert_allclose(got, want[places], atol=1e-5)


def test_a_convolved_attention_takes_several_steps():
  stack = _Stack(layers.ConvolvedAttention)
  theta = stack.theta.TransformWithKey(lambda k, x: x + 0.3 * k.endswith('conv_w'))
  cache, outputs = stack.InitStates(theta, 2, 7), []
  for start, stop in (0, 4), (4, 5), (5, 7):
    out, cache = stack.ExtendStep(theta, _X[:, start:stop], None, None, cache, start)
    outputs.append(out)
  np.testing.assert_allclose(tf.concat(outputs, 1), stack.FProp(theta, _X), atol=1e-5)


def test_chosen_biases_and_a_shared_relative_bias():
  shared = layers.RelativeBiasLayer.Params().Set(shared=True)
  stack = _Stack(unbiased=['key'], rel_bias_tpl=shared)
  first, second = (core.NestedMap(x).self_atten.atten for x in stack.vars.x_layers)
  assert 'b' in first.query and 'b' not in first.key
  assert first.rel_bias.w is second.rel_bias.w


@pytest.mark.parametrize(
  'fields, message',
  [
    ({'num_kv_heads': 3}, 'must divide the 4 heads'),
    ({'num_kv_heads': 2, 'multi_query': True}, 'one of the two'),
    ({'unbiased': ['keys']}, "Did you mean 'key'"),
    ({'window': -1}, 'cannot be negative'),
    ({'cls': layers.FusedAttention, 'num_kv_heads': 2}, 'a key for each head'),
  ],
)
def test_bad_fields_are_named(fields, message):
  with pytest.raises(errors.ConfigError, match=message):
    _Stack(**fields)
