"""Recomputation, outlining, loops and expansion change no result."""

import numpy as np
import pytest
import tensorflow as tf
from rewrite_toys import AssertSame, Block, P, Stack, X

from lingo import core, errors, layers, rewrites
from lingo.core import NestedMap
from lingo.runtime.analysis import probe

RECOMPUTE = P(rewrites.Recompute, select='Block')
CHECKPOINTS = P(rewrites.RecomputeCheckpoints, select='blocks[1]')
OUTLINE = P(rewrites.Outline, select='Block')
LOOP = P(rewrites.Outline, select='Block', loop=True)
EXPAND = P(rewrites.Expand, select='Stack,Block')
CASES = {
  'recompute': [RECOMPUTE],
  'checkpoints': [CHECKPOINTS],
  'outline': [OUTLINE],
  'loop': [LOOP],
  'expand': [EXPAND],
  'outline+recompute': [OUTLINE, RECOMPUTE],
  'loop+checkpoints': [LOOP, CHECKPOINTS],
  'all': [LOOP, RECOMPUTE, EXPAND],
}
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
  'mode', ['graph', pytest.param('eager', marks=SLOW), pytest.param('xla', marks=SLOW)]
)
@pytest.mark.parametrize('case', CASES)
def test_outputs_gradients_masks_and_side_outputs_are_the_same(case, mode):
  AssertSame(Stack.Params(), CASES[case], X, mode=mode)


@pytest.mark.parametrize('case', ['checkpoints', 'loop'])
def test_a_second_pass_gets_its_own_masks(case):
  AssertSame(P(Stack, passes=2), CASES[case], X)


def test_alike_layers_are_traced_once_and_others_apart():
  blocks = [P(Block, gain=gain) for gain in (1.0, 1.0, 2.0, 1.0)]
  AssertSame(P(Stack, blocks=blocks), [OUTLINE], X)
  assert Block.calls == {'blocks[0]': 1, 'blocks[2]': 1}
  AssertSame(P(Stack, blocks=blocks), [LOOP], X)
  assert set(Block.calls) == {'blocks[0]', 'blocks[2]', 'blocks[3]'}


@pytest.mark.parametrize('rewrite', [OUTLINE, LOOP])
def test_a_loss_named_after_its_layer_keeps_that_name(rewrite):
  AssertSame(P(Stack, blocks=[P(Block, named_loss=True)] * 2), [rewrite], X)


def test_a_layer_with_another_rewrite_inside_is_not_shared():
  inner = P(rewrites.Recompute, select='blocks[2].fc')
  AssertSame(Stack.Params(), [OUTLINE, inner], X)
  assert set(Block.calls) == {'blocks[0]', 'blocks[2]'}


class Penalised(Stack):
  """Returns a gradient, so that its own gradient is of second order."""

  def FProp(self, theta, x):
    with tf.GradientTape() as tape:
      tape.watch(x)
      y = tf.sin(super().FProp(theta, x))
    return tape.gradient(y, x) / 10


@pytest.mark.parametrize('mode', ['graph', 'eager'])
def test_an_outlined_layer_has_second_derivatives(mode):
  class Smooth(layers.FCLayer):
    def FProp(self, theta, x, flag):
      return super().FProp(theta, x)

  block = P(Smooth, input_dim=4, output_dim=4, activation='TANH')
  outline = P(rewrites.Outline, select='Smooth')
  AssertSame(P(Penalised, blocks=[block] * 2), [outline], X, mode=mode)


def test_a_layer_that_reads_its_own_variables_is_not_shared(caplog):
  class Impure(Block):
    def FProp(self, theta, x, flag):
      return super().FProp(theta, x) @ self.vars.w

  AssertSame(P(Stack, blocks=[P(Impure)] * 2), [OUTLINE], X)
  assert 'blocks[0] and its like are not outlined' in caplog.text


def test_checkpoints_replay_every_layer_once():
  AssertSame(Stack.Params(), [CHECKPOINTS], X)
  assert Block.calls == {f'blocks[{i}]': 2 for i in range(4)}


def test_a_plain_loop_is_refused_by_name():
  net = P(layers.FeedForwardNet, input_dim=4, hidden_layer_dims=[4, 4])
  model = core.BuildModel(net, [P(rewrites.RecomputeCheckpoints, select='fc[0]')])
  with pytest.raises(errors.ConfigError, match='CallInSequence'):
    model.FPropDefaultTheta(X)


@pytest.mark.parametrize(
  ('rewrite', 'message'),
  [
    (P(rewrites.Recompute), 'needs `select`'),
    (P(rewrites.Recompute, select='Blok'), 'Near it: Block'),
    (P(rewrites.RecomputeCheckpoints, select='**.fc'), 'not an item of a list'),
    (P(rewrites.Expand, select='**.dropout'), 'no children'),
  ],
)
def test_mistakes(rewrite, message):
  with pytest.raises(errors.ConfigError, match=message):
    core.BuildModel(Stack.Params(), [rewrite], dry=True)


def test_an_expanded_layer_can_be_cut_anywhere():
  p = P(layers.TransformerDecoderLayer, input_dim=4, num_heads=2)
  p.tr_fflayer_tpl.Set(hidden_dim=6, residual_dropout_prob=0.5)
  model = core.BuildModel(p, [P(rewrites.Expand, select='fflayer')])
  inputs = (X, tf.zeros([3, 5]), X[:, :2], tf.zeros([3, 2]))
  graph = rewrites.TraceGraph(model, model.theta, *inputs)
  assert [node.name for node in graph.nodes] == [
    'self_atten',
    'cross_atten',
    'fflayer.layer_norm',
    'fflayer.fflayer',
    'fflayer.residual_dropout',
    '',
  ]
  expected = tf.nest.flatten(p.Instantiate().FPropDefaultTheta(*inputs))
  for cut in range(len(graph.nodes)):
    made = graph.Run(graph.inputs, stop=cut)
    sent = {name: made[name] for name in graph.Crossing(cut)}
    found = tf.nest.flatten(graph.Finish(graph.Run(graph.inputs | sent, start=cut)))
    for a, b in zip(found, expected, strict=True):
      np.testing.assert_allclose(a, b, atol=1e-5)


@SLOW
def test_xla_does_not_undo_recomputation():
  import toys
  from lingo.config import overrides
  from lingo.model import experiment, stages
  from lingo.runtime.state import live_model

  def Bytes(changes):
    sizes = {'NUM_LAYERS': 6, 'SEQ_LEN': 64, 'DROPOUT': 0.1}
    p = experiment.ResolveExperiment(toys.Lm, overrides.Collect(sizes | changes))
    (stage,) = stages.ResolveStages(p)
    batch = NestedMap(probe.SampleBatch(stage, is_real=False))
    model = probe.Loaded(live_model.LiveModel(stage))
    return probe.Pass(model, batch, xla=True).Memory().temporary

  plain = Bytes({})
  assert Bytes({'--recompute': 'TransformerLayer'}) < plain / 2
  assert Bytes({'--recompute_checkpoints': '**.x_layers[1],**.x_layers[3]'}) < plain / 2
