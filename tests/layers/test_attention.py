import numpy as np
import pytest
import tensorflow as tf

from lingo import core, layers


def Stack(rope=False, **fields):
  p = layers.StackedTransformerLayers.Params().Set(
    num_layers=2,
    mdl_dim=8,
    hidden_dim=12,
    num_atten_heads=2,
    mask_self_atten=True,
    **fields,
  )
  if rope:
    atten = p.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl
    atten.rope_tpl = layers.RotaryPositionalEmbeddingLayer.Params()
  return p.Instantiate()


def Normal(*shape):
  return tf.constant(np.random.default_rng(shape).normal(size=shape), tf.float32)


@pytest.mark.parametrize('rope', [False, True])
@pytest.mark.parametrize('project_once', [False, True])
def test_cached_decoding_equals_the_full_pass(rope, project_once):
  stack = Stack(rope, has_aux_atten=True, final_layer_norm=True)
  theta, x, aux = stack.theta, Normal(2, 5, 8), Normal(2, 3, 8)
  aux_paddings = tf.constant([[0.0, 0, 1], [0, 0, 0]])
  full = stack.FProp(theta, x, None, aux, aux_paddings)
  source = stack.ProjectSource(theta, aux) if project_once else aux
  cache = stack.InitStates(theta, 2, 5)
  for t in range(5):
    out, cache = stack.ExtendStep(
      theta, x[:, t : t + 1], source, aux_paddings, cache, t
    )
    np.testing.assert_allclose(out[:, 0], full[:, t], atol=1e-5)


def test_packed_segments_equal_separate_rows():
  stack, x = Stack(rope=True), Normal(1, 5, 8)
  mask = layers.SegmentMask(tf.constant([[1, 1, 2, 2, 2]]), causal=True)
  apart = [stack.FPropDefaultTheta(part) for part in (x[:, :2], x[:, 2:])]
  np.testing.assert_allclose(
    stack.FPropDefaultTheta(x, segment_mask=mask), tf.concat(apart, 1), atol=1e-5
  )


def test_label_smoothing_applies_in_training_alone():
  p = layers.SimpleFullSoftmax.Params().Set(input_dim=3, num_classes=4, num_shards=2)
  softmax = p.Set(label_smoothing=0.2).Instantiate()
  args = Normal(1, 3), tf.ones([1, 1]), tf.constant([[2]])
  out = softmax.FPropDefaultTheta(*args)
  log_probs = out.log_probs.numpy()[0]
  assert float(out.avg_xent) == pytest.approx(
    -0.8 * log_probs[2] - 0.2 * log_probs.mean()
  )
  with core.SetEval(True):
    assert float(softmax.FPropDefaultTheta(*args).avg_xent) == pytest.approx(
      -log_probs[2]
    )


def test_an_id_out_of_range_never_passes_in_silence():
  emb = (
    layers.SimpleEmbeddingLayer.Params()
    .Set(vocab_size=3, embedding_dim=2)
    .Instantiate()
  )
  with pytest.raises(tf.errors.InvalidArgumentError):
    emb.FPropDefaultTheta(tf.constant([3]))
  assert np.isnan(
    tf.function(emb.FPropDefaultTheta, jit_compile=True)(tf.constant([3]))
  ).all()
