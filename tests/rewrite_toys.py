"""Layers and comparisons that the tests of rewrites share."""

import collections

import numpy as np
import tensorflow as tf

from lingo import core, layers
from lingo.core import NestedMap

X = tf.constant(np.random.default_rng(0).normal(size=[3, 5, 4]), tf.float32)


def P(cls, **fields):
  return cls.Params().Set(**fields)


class Block(core.BaseLayer):
  """A user's layer, with raw ops, dropout, batch norm and an auxiliary loss."""

  calls = collections.Counter()  # noqa: RUF012

  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('gain', 1.0, 'Scales the branch.')
    p.Define('named_loss', False, 'Whether its loss bears its name.')
    return p

  def __init__(self, params):
    super().__init__(params)
    self.CreateChild(
      'fc', P(layers.FCLayer, input_dim=4, output_dim=4, activation='TANH')
    )
    self.CreateChild('bn', P(layers.BatchNormLayer, dim=4, decay=0.5))
    self.CreateChild('dropout', P(layers.DropoutLayer, keep_prob=0.6))

  def _CreateLayerVariables(self):
    self.CreateVariable('w', core.WeightParams([4, 4]))
    self.CreateVariable('only_aux', core.WeightParams([4]))

  def FProp(self, theta, x, flag=True):
    Block.calls[self.path] += 1
    y = self.bn.FProp(theta.bn, self.fc.FProp(theta.fc, x) @ self.theta.w)
    name = self.params.name if self.params.named_loss else 'aux'
    core.AddAuxLoss(name, tf.reduce_sum(tf.square(y * theta.only_aux)), 60.0)
    return x + self.params.gain * self.dropout.FProp(theta.dropout, y) if flag else x


class Stack(core.BaseLayer):
  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('blocks', [Block.Params() for _ in range(4)], 'The layers.')
    p.Define('passes', 1, 'How often they run.')
    return p

  def __init__(self, params):
    super().__init__(params)
    self.CreateChildren('blocks', self.params.blocks)

  def FProp(self, theta, x):
    for _ in range(self.params.passes):
      x = self.CallInSequence(
        theta, 'blocks', lambda b, t, x: b.FProp(t, x, flag=True), x
      )
    return x


def Results(model, *args, mode='graph'):
  """Returns a model's outputs, side outputs and gradients, at step 3."""

  def Run(values):
    with tf.GradientTape() as tape, core.CallContext(step=3, seed=1) as side:
      tape.watch(values)
      out = tf.nest.flatten(
        model.FProp(model.MapWeights(lambda w: values[w.path]), *args)
      )
      out = [x for x in out if x.dtype.is_floating]
      losses = {name: pair[0] for name, pair in side.aux_losses.items()}
      loss = tf.add_n([*(tf.reduce_sum(tf.sin(x)) for x in out), *losses.values()])
    grads = tape.gradient(loss, values, unconnected_gradients='zero')
    grads = {f'gradient of {k}': tf.convert_to_tensor(g) for k, g in grads.items()}
    return dict(NestedMap(out=out).FlattenItems()) | losses | side.updates | grads

  if mode != 'eager':
    Run = tf.function(Run, jit_compile=mode == 'xla', autograph=False)
  return Run({w.path: tf.convert_to_tensor(w.variable) for w in model.Weights()})


def AssertSame(params, rewrites, *args, mode='graph'):
  expected = Results(core.BuildModel(params), *args, mode='eager')
  Block.calls.clear()
  found = Results(core.BuildModel(params, rewrites), *args, mode=mode)
  assert found.keys() == expected.keys()
  for key, x in expected.items():
    np.testing.assert_allclose(found[key], x, 1e-3, 1e-4, err_msg=key)
