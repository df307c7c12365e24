import numpy as np
import tensorflow as tf

from lingo import core, layers, testing
from lingo.tasks import lm


def Model():
  """Every option is on, and the weights are moved off their plain initial values."""
  p = lm.UniTransformer.Params().Set(
    vocab_size=128,
    max_length=16,
    model_dim=32,
    num_layers=2,
    layer_kinds=['dense', 'moe'],
  )
  p.builder.Set(
    num_heads=8,
    hidden_dim=48,
    activation='SWISH',
    parallel=True,
    multi_query=True,
    conv_kernel_size=3,
  )
  p.builder.moe.Set(num_experts=4, capacity_factor=2.0)
  p.builder.rel_bias.Set(num_buckets=8, max_distance=16)
  p.softmax = layers.EntmaxSoftmax.Params().Set(label_smoothing=0.1, use_bias=False)
  task, rng = p.Instantiate(), np.random.RandomState(0)
  for weight in sorted(task.Weights(), key=lambda w: w.path):
    weight.variable.assign_add(0.1 * rng.standard_normal(weight.shape))
  return task


_IDS = np.random.RandomState(1).randint(128, size=[1, 9]).astype(np.int32)
_PACKED = core.NestedMap(
  ids=_IDS,
  labels=np.roll(_IDS, -1),
  weights=np.float32([[1] * 8 + [0]]),
  segment_ids=np.int32([[1, 1, 1, 1, 1, 2, 2, 2, 0]]),
  segment_pos=np.int32([[0, 1, 2, 3, 4, 0, 1, 2, 0]]),
)


def NumpyLogits(theta, ids):
  """The model, token by token, for one short segment."""

  def Norm(x, w):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * (1 + w.scale)

  def Softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

  def Gated(x, wi, bi, wv, wo):
    return ((h := x @ wi + bi) / (1 + np.exp(-h)) * (x @ wv)) @ wo

  x = theta.emb.wm[ids]
  for layer in theta.stack.x_layers:
    a, f, rows = layer.self_atten.atten, layer.fflayer, []
    normed = Norm(x, layer.self_atten.layer_norm)
    mixed = np.stack(
      [
        sum(normed[t - i] * a.conv_w[i] for i in range(min(3, t + 1)))
        for t in range(len(x))
      ]
    )
    for t, h in enumerate(Norm(x, f.layer_norm)):
      logits = (
        np.einsum('d,dnh->nh', mixed[t], a.query.w)
        @ (mixed[: t + 1] @ a.key.w[:, 0]).T
        / 2
      )
      context = Softmax(logits + a.rel_bias.w[:, t::-1]) @ (
        mixed[: t + 1] @ a.value.w[:, 0]
      )
      if 'router' in f:
        top = np.argsort(-h @ f.router)[:2]
        outs = [Gated(h, f.wi[e], f.bi[e], f.wv[e], f.wo[e]) + f.bo[e] for e in top]
        fed = Softmax((h @ f.router)[top]) @ outs
      else:
        fed = Gated(h, f.fflayer.fc[0].w, 0, f.gate.w, f.fflayer.fc[1].w)
      rows.append(x[t] + np.einsum('nh,dnh->d', context, a.post.w) + fed)
    x = np.stack(rows)
  return Norm(x, theta.stack.final_ln) @ theta.emb.wm.T


class UniTransformerTest(testing.TestCase):
  def testPackedLoss(self):
    task = Model()
    metrics, _ = task.FPropDefaultTheta(_PACKED)
    theta = task.theta.Transform(lambda v: v.numpy())
    logits = np.concatenate(
      [NumpyLogits(theta, ids) for ids in (_IDS[0, :5], _IDS[0, 5:8])]
    )
    labels = 0.9 * np.eye(128)[_PACKED.labels[0, :8]] + 0.1 / 128
    expected = np.mean(layers.EntmaxLoss(labels, logits)) + metrics['moe/aux_loss'][0]
    np.testing.assert_allclose(metrics['loss'][0], expected, 1e-5)
    testing.CompareToGoldenSingleFloat(self, 2.687509, metrics['loss'][0])

  def testIncrementalDecodingEqualsTheFullPass(self):
    task = Model()
    with self.SetEval(True):
      full, cache = task.Logits(task.theta, _IDS), task.InitStates(task.theta, 1, 9)
      for t in range(9):
        logits, cache = task.ExtendStep(task.theta, tf.constant(_IDS[:, t]), cache, t)
        np.testing.assert_allclose(logits, full[:, t], atol=1e-4)
