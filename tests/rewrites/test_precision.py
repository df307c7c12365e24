import statistics

import numpy as np
import pytest
import tensorflow as tf
from rewrite_toys import Block, P, X

import toys
from lingo import core, errors, layers, model, optim, rewrites
from lingo.core import NestedMap, ops, recording
from lingo.layers import activations
from lingo.model import stages
from lingo.rewrites import precision
from lingo.runtime.analysis import op_counts, probe
from lingo.runtime.parallel import train_step
from lingo.runtime.state import live_model

BATCH = NestedMap(ids=np.array([1, 2, 3], np.int32), x=np.float32([0.5, 1.0, -3.0]))
MODES = ['bf16-o1', 'bf16-o2', 'fp16-o1', 'fp16-o2']


class Small(model.BaseTask):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild(
      'emb', P(layers.SimpleEmbeddingLayer, vocab_size=5, embedding_dim=4)
    )
    self.CreateChild(
      'fc', P(layers.FCLayer, input_dim=4, output_dim=4, activation='NONE')
    )
    self.CreateChild('dropout', P(layers.DropoutLayer, keep_prob=0.5))

  def ComputePredictions(self, theta, batch):
    x = self.fc.FProp(theta.fc, self.emb.FProp(theta.emb, batch.ids))
    return self.dropout.FProp(theta.dropout, x)

  def ComputeLoss(self, theta, predictions, batch):
    return {'loss': (tf.reduce_mean(predictions), 1.0)}, {}


class Adder(Small):
  MIXES_DTYPES = True

  def __init__(self, params):
    model.BaseTask.__init__(self, params)

  def _CreateLayerVariables(self):
    self.CreateVariable('w', core.WeightParams([3], core.WeightInit.Gaussian(1.0)))

  def ComputePredictions(self, theta, batch):
    with ops.LowPrecision():
      return tf.cast(ops.Add(batch.x, theta.w), tf.float32)


class Guarded(Small):
  def ComputePredictions(self, theta, batch):
    x = self.emb.FProp(theta.emb, batch.ids)
    with ops.LowPrecision():
      x = self.fc.FProp(theta.fc, x)
    return self.dropout.FProp(theta.dropout, x)


def Live(cls=Small, **fields):
  task = P(cls, rewrites=[P(rewrites.Precision, **fields)])
  task.train.Set(learning_rate=0.01, optimizer=optim.Adam.Params()).plan.xla = False
  stage = stages.ResolvedStage(0, 0, 9, task, stages.Stage())
  return probe.Loaded(live_model.LiveModel(stage))


def Forward(cls=Small, **fields):
  return op_counts.CountOps(Live(cls, **fields), BATCH)['forward']


def test_o1_runs_listed_ops_once_in_bfloat16():
  counts = op_counts.CountOps(Live(), BATCH)
  forward = counts['forward']
  assert forward['MatMul'] == forward['AddV2'] == {'bfloat16': 1}
  assert forward['SelectV2']['bfloat16'] == 1  # Dropout.
  assert forward['GatherV2'] == {'float32': 1}
  assert counts['backward']['MatMul'] == {'bfloat16': 2}
  assert not any('bfloat16' in calls for calls in counts['update'].values())


@pytest.mark.parametrize(
  ('fields', 'masters'),
  [
    ({'level': 1}, 0),
    ({'level': 2}, 3),
    ({'level': 2, 'float32_weights': 'emb.wm'}, 2),
    ({'level': 2, 'float32_layers': 'fc'}, 1),
  ],
)
def test_master_weights(fields, masters):
  live = Live(**fields)
  found = [
    v.dtype for key, v in live.variables.Leaves().items() if key.slot == 'master'
  ]
  assert found == [tf.float32] * masters
  assert sum(w.variable.dtype == tf.bfloat16 for w in live.weights.values()) == masters


def test_adding_a_weight_gives_equal_losses_under_o1_and_o2():
  losses = []
  for level in (1, 2):
    train = train_step.TrainStep(Live(Adder, level=level))
    losses.append([train(i, BATCH)['loss'] for i in range(20)])
  assert losses[0] == losses[1]
  assert losses[0][-1] < losses[0][0]


@pytest.mark.parametrize(
  'fields',
  [
    {'float32_ops': ['matmul']},
    {'float32_layers': 'FCLayer'},
    {'float32_weights': 'fc.w'},
  ],
)
def test_pins(fields):
  forward = Forward(**fields)
  assert forward['MatMul'] == {'float32': 1}
  assert forward['SelectV2']['bfloat16'] == 1


def test_an_op_can_be_lowered_and_a_guard_confines():
  assert Forward(low_ops=['lookup'])['SelectV2'] == {'bfloat16': 2}
  forward = Forward(Guarded, guarded=True)
  assert forward['MatMul'] == {'bfloat16': 1}
  assert forward['SelectV2'] == {'float32': 2}


def test_a_named_activation_stays_float32():
  p = P(layers.FCLayer, input_dim=4, output_dim=4, activation='TANH')
  for names, is_rounded in (([], True), (['preactivation'], False)):
    layer = core.BuildModel(p, [P(rewrites.Precision, float32_activations=names)])
    y = layer.FPropDefaultTheta(X).numpy()
    rounded = rewrites.Bfloat16BitsToFloat(rewrites.FloatToBfloat16Bits(y))
    assert np.array_equal(y, rounded) == is_rounded


@pytest.mark.parametrize('level', [1, 2])
@pytest.mark.parametrize(
  ('low_layers', 'dtype'), [([], 'float32'), ('Block', 'bfloat16')]
)
def test_a_users_layer_is_float32_until_selected(level, low_layers, dtype):
  rewrite = P(rewrites.Precision, level=level, low_layers=low_layers)
  block = core.BuildModel(Block.Params(), [rewrite])
  with recording.RecordCalls(block) as calls:
    assert block.FPropDefaultTheta(X).dtype == tf.float32
  (product,) = next(call.inputs for call in calls if call.layer is block.bn)
  assert product.dtype.name == dtype


@pytest.mark.parametrize(
  ('fields', 'message'),
  [
    ({'low_ops': ['add'], 'float32_ops': ['add']}, 'both'),
    ({'low_ops': ['matmull']}, "Did you mean 'matmul'"),
    ({'float32_activations': ['nothing']}, 'no such op or activation'),
    ({'level': 3}, 'level 1 or 2'),
    ({'dtype': tf.float64}, 'level 1 or 2'),
  ],
)
def test_mistakes(fields, message):
  with pytest.raises(errors.ConfigError, match=message):
    Forward(**fields)


@pytest.mark.parametrize(('flags', 'warns'), [({'avx2'}, True), ({'amx_bf16'}, False)])
def test_says_when_there_is_no_native_support(monkeypatch, flags, warns):
  said = []
  monkeypatch.setattr(precision, '_CpuFlags', lambda: flags)
  monkeypatch.setattr(precision._log, 'warning', said.append)
  monkeypatch.setattr(tf.config, 'get_visible_devices', lambda kind: [])
  precision._NoteHardware.__wrapped__(tf.bfloat16)
  assert any('no speed-up' in text for text in said) == warns


def test_bfloat16_bits():
  values = [1.0, -2.0, np.inf, 1 + 2**-8, 1 + 3 * 2**-8]  # The last two are ties.
  bits = rewrites.FloatToBfloat16Bits(values)
  assert bits.dtype == np.uint16
  assert bits.tolist() == [0x3F80, 0xC000, 0x7F80, 0x3F80, 0x3F82]
  every = np.arange(2**16, dtype=np.uint32)
  assert np.array_equal(
    rewrites.Bfloat16BitsToFloat(every).view(np.uint32), every << 16
  )
  with pytest.raises(ValueError, match='65535'):
    rewrites.Bfloat16BitsToFloat([-1])


def test_the_loss_scale_is_saved_and_a_checkpoint_changes_precision(tmp_path):
  half = {'--precision': 'fp16-o2'}
  toys.Trained(tmp_path / 'whole', half | {'task.train.max_steps': 12})
  toys.Trained(tmp_path / 'parts', half)
  toys.Trained(tmp_path / 'parts', {'task.train.max_steps': 12}, experiment=None)
  saved = toys.Saved(tmp_path / 'parts')
  toys.AssertSameBits(saved, toys.Saved(tmp_path / 'whole'))
  assert saved['loss_scale/scale'] < 2**15
  assert saved['net.fc[0].w'].dtype == np.float16
  wide = {'--precision': 'float32'}
  session = toys.Trained(tmp_path / 'parts', wide, experiment=None, allow_changes=True)
  master = saved['optimizer/loss/net.fc[0].w/master']
  assert np.array_equal(session.task.vars.net.fc[0].w, master)


@pytest.mark.slow
def test_the_loss_is_within_two_percent_after_200_steps(tmp_path):
  datadir = toys.WriteCorpus(tmp_path / 'data' / 'train.txt', lines=2000)

  def Loss(mode):
    changes = {'--precision': mode, 'task.train.max_steps': 200, 'SCHEDULE_STEPS': 200}
    session = toys.Trained(tmp_path / mode, changes, toys.Lm, datadir=datadir)
    return session.Evaluate('train')['loss'], session.History()[0]['loss']

  expected, first = Loss('float32')
  assert expected < 0.8 * first
  for mode in MODES:
    assert Loss(mode)[0] == pytest.approx(expected, rel=0.02), mode


@pytest.mark.parametrize('dtype', [tf.bfloat16, tf.float16])
def test_gelu_keeps_its_negative_tail(dtype):
  inputs = [-3.5, -3.0, -1.0, 2.0]
  found = activations.GetActivation('GELU')(tf.constant(inputs, dtype))
  assert found.dtype == dtype
  expected = [x * statistics.NormalDist().cdf(x) for x in inputs]
  np.testing.assert_allclose(tf.cast(found, tf.float32), expected, rtol=2**-8)
