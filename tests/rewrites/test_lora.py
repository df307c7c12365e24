import numpy as np
import pytest
import tensorflow as tf

from lingo import core, errors, layers, rewrites
from lingo.rewrites import lora

X = np.random.RandomState(0).rand(2, 3, 4).astype(np.float32)


def _Plain():
  p = layers.TransformerLayer.Params().Set(input_dim=4, num_heads=2)
  p.tr_atten_tpl.hidden_dim = p.tr_fflayer_tpl.hidden_dim = 6
  return p.Instantiate()


def _Output(layer, values=None):
  theta = layer.MapWeights(lambda w: values[w.path]) if values else layer.theta
  return layer.FProp(theta, X, None)[0]


def test_adapters_start_neutral_and_merge_exactly():
  plain = _Plain()
  p = rewrites.Lora.Params().Set(
    select='MultiHeadedProjectionLayer,**.fc[*]', rank=2, train_also=['LayerNorm']
  )
  adapted = rewrites.ReplaceIn(plain, p)
  np.testing.assert_allclose(_Output(adapted), _Output(plain), atol=1e-6)
  trained = [w for w in adapted.Weights() if w.trainable]
  assert len(trained) == 6 * 2 + 4
  for weight in trained:
    weight.variable.assign_add(tf.random.stateless_normal(weight.shape, [1, 2]) / 9)
  assert not np.allclose(_Output(adapted), _Output(plain), atol=0.1)
  merged = lora.MergedValues(adapted, {w.path: w.variable for w in adapted.Weights()})
  np.testing.assert_allclose(_Output(plain, merged), _Output(adapted), atol=1e-4)


@pytest.mark.parametrize(
  'fields, message',
  [({'select': 'LayerNorm'}, 'cannot adapt'), ({'rank': 0}, 'at least 1')],
)
def test_mistakes(fields, message):
  with pytest.raises(errors.ConfigError, match=message):
    core.BuildModel(_Plain().params, [rewrites.Lora.Params().Set(**fields)])
