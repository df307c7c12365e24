"""Attention by blocks gives what the whole does, in memory that is linear in the length."""

import numpy as np
import pytest
import tensorflow as tf

import toys
from lingo import core, layers
from lingo.config import overrides
from lingo.core import context
from lingo.layers.attention import blockwise, masks
from lingo.model import experiment, stages
from lingo.runtime.analysis import compilation, probe

_B, _T, _D = 2, 11, 8


def Masks(kind):
  ids = tf.constant([[1] * 4 + [2] * 7, [1] * 9 + [0] * 2])
  paddings = tf.cast(tf.equal(ids, 0), tf.float32)
  return {
    'causal': (paddings, None, masks.CausalPadding(_T)),
    'packed': (None, masks.SegmentMask(ids, causal=True), None),
    'dense': (
      None,
      masks.SegmentMask(ids) + 0.0,
      tf.cast(masks.CausalPadding(_T), tf.float32),
    ),
  }[kind]


@pytest.mark.parametrize(
  ('kind', 'fields'),
  [
    ('causal', {'num_kv_heads': 2, 'window': 5}),
    pytest.param(
      'packed',
      {'rel_bias_tpl': layers.RelativeBiasLayer.Params()},
      marks=pytest.mark.slow,
    ),
    pytest.param('dense', {'atten_logit_cap': 2.0}, marks=pytest.mark.slow),
  ],
)
def test_blocks_equal_the_whole_with_dropout(monkeypatch, kind, fields):
  p = layers.MultiHeadedAttention.Params().Set(
    input_dim=_D, hidden_dim=_D, num_heads=4, atten_dropout_prob=0.3, **fields
  )
  layer = p.Instantiate()
  x = tf.constant(np.random.default_rng(0).normal(size=[_B, _T, _D]), tf.float32)

  def Run(x):
    theta = layer.theta.Transform(tf.convert_to_tensor)
    rows = context.Changed(rows=context.Rows(tf.constant(6, tf.int64), _B))
    with tf.GradientTape() as tape, core.CallContext(step=3), rows:
      tape.watch(sources := [x, *theta.Flatten()])
      out, probs = layer.FProp(theta, x, x, x, *Masks(kind))
      loss = tf.reduce_sum(tf.sin(out))
    return out, probs, *tape.gradient(loss, sources)

  expected = Run(x)
  monkeypatch.setattr(blockwise, 'LONGEST_WHOLE', 8)
  monkeypatch.setattr(blockwise, 'BLOCK', 4)
  traced = tf.function(Run, autograph=False).get_concrete_function(x)
  assert any('While' in op.type for op in traced.graph.get_operations())
  for a, b in zip(traced(x), expected, strict=True):
    np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_memory_is_linear_in_the_length():
  def Bytes(length):
    changes = {'SEQ_LEN': length, 'BATCH_SIZE': 1, 'task.train.optimizer': 'SGD'}
    changes = overrides.Collect(changes | {'DROPOUT': 0.1})
    config = experiment.ResolveExperiment(toys.Lm, changes)
    stage = stages.ResolveStages(config)[-1]
    report = probe.WithAssets(None, lambda: compilation.Compilation(stage).Report())
    return report['temporary_bytes_per_device']

  assert Bytes(5120) < 4.2 * Bytes(1280)
