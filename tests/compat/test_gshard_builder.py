import json

import numpy as np
import pytest
import tensorflow as tf

import lingo.compat.gshard_builder as gshard
import toys
from lingo import core, errors
from lingo.compat import base_input_generator, base_model_params, optimizer
from lingo.runtime import run
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.train import trainer
from parallel_toys import Last, Plan


def Task(case, **fields):
  builder = getattr(gshard, case['builder_class']).Params().Set(**case['builder'])
  return gshard.UniTransformer.Params().Set(builder=builder, **case['model'] | fields)


@pytest.mark.parametrize('name', ['dense', 'experts', 'parallel_entmax'])
def test_losses_and_gradients_match_lingvo_in_a_graph(name, shared_data):
  path = shared_data.parent / 'lingvo-reference/gshard' / name
  case = json.loads(path.with_suffix('.json').read_text())
  arrays = np.load(path.with_suffix('.npz'))
  with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    task = Task(case).Instantiate()
    tgt = core.NestedMap({k: tf.constant(x) for k, x in case['tgt'].items()})
    loss = task.FPropDefaultTheta(core.NestedMap(tgt=tgt))[0]['loss'][0]
    weights = {v.op.name: v for v in tf.compat.v1.trainable_variables()}
    assert {f'var/{k}' for k in weights} == {k for k in arrays if k.startswith('var/')}
    session.run(tf.compat.v1.global_variables_initializer())
    session.run([v.assign(arrays[f'var/{k}']) for k, v in weights.items()])
    found, grads = session.run([loss, tf.gradients(loss, list(weights.values()))])
  assert found == pytest.approx(case['loss'], abs=1e-5)
  for key, grad in zip(weights, grads, strict=True):
    np.testing.assert_allclose(grad, arrays[f'grad/{key}'], atol=1e-5, err_msg=key)


def test_two_layers_share_a_bias():
  b = gshard.MoEBuilder.Params().Instantiate()
  bias = core.WeightParams([2], core.WeightInit.Constant(1.0), None, ['b_shared'])
  nodes = (
    ('->b', b._Var('w', [('bias', bias)], 'shared')),
    ('x,b->y', b._Fn('add', tf.add)),
  )
  with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    layers = [b._Graph(name, ['x'], ['y'], *nodes) for name in ('one', 'two')]
    y = b._Seq('both', *layers).Instantiate().FPropDefaultTheta(tf.ones([2]))
    assert len(tf.compat.v1.trainable_variables()) == 1
    session.run(tf.compat.v1.global_variables_initializer())
    assert session.run(y).tolist() == [3, 3]


def test_an_unsupported_field_is_refused():
  with pytest.raises(errors.ConfigError, match="norm_type='pn'"):
    gshard.UniTransformer.Params().Set(norm_type='pn').Instantiate()


class Counting(base_input_generator.BaseInputGenerator):
  """Rows of two segments, in which each token is one more than the last."""

  def _InputBatch(self):
    first = np.random.default_rng(int(core.GetGlobalStep())).integers(1, 11, [4, 1])
    ids = np.int32(first + np.arange(4))
    rows = np.ones([4, 1], np.int32)
    tgt = core.NestedMap(
      ids=ids,
      labels=ids + 1,
      segment_ids=rows * np.int32([1, 1, 2, 2]),
      segment_pos=rows * np.int32([0, 1, 0, 1]),
    )
    return core.NestedMap(tgt=tgt)


class Lm(base_model_params.SingleTaskModelParams):
  def Train(self):
    return Counting.Params()

  def Dev(self):
    return Counting.Params().Set(num_samples=4)

  def Task(self):
    builder = gshard.DenseBuilder.Params().Set(
      model_dim=8, ff_dim=16, attention_num_heads=2, attention_key_value_dim=4
    )
    builder.Set(e_dim=2, c_dim=8, num_groups=2, moe_hidden_dim=16)
    p = gshard.UniTransformer.Params().Set(
      name='lm', builder=builder, vocab_size=16, num_transformer_layers=2, moe=True
    )
    p.Set(max_length=4, label_smoothing=0.0)
    p.train.Set(optimizer=optimizer.SGD.Params(), learning_rate=0.1, max_steps=4)
    return p


@pytest.mark.slow
def test_a_session_trains_and_evaluates(tmp_path):
  session = toys.Trained(tmp_path, Plan(xla=False), Lm)
  found, task = session.Evaluate('dev'), session.task
  with core.CallContext(step=0, is_eval=True):
    batch = Counting.Params().Instantiate().GetPreprocessedInputBatch()
    batch = batch.Transform(tf.constant)
    logits, _ = task.ComputePredictions(task.theta, batch)
  xent = tf.nn.sparse_softmax_cross_entropy_with_logits(batch.tgt.labels, logits)
  assert found['mean_xent'] == pytest.approx(np.mean(xent), rel=1e-5)


@pytest.mark.slow
def test_a_mesh_shards_the_weights_and_keeps_the_loss(tmp_path):
  toys.Trained(tmp_path / 'one', Plan(xla=False), Lm)
  on_mesh = Plan(mesh='data:2,model:2', xla=False)
  toys.Trained(tmp_path / 'mesh', on_mesh | {'task.train.max_steps': 0}, Lm)
  opened = run.Run(tmp_path / 'mesh')
  opened.config.task.train.max_steps = 4
  live = trainer.Trainer(opened, cluster.Team())
  model, halved = live.position.model, set()
  for key, variable in model.variables.Leaves().items():
    if variable.array.addressable_data(0).shape != variable.shape:
      halved |= set(model.weights[key.path].axes)
  assert halved == {None, 'vocab', 'heads', 'hidden', 'experts'}
  toys.Trained(tmp_path / 'mesh', {'task.train.max_steps': 4}, None)
  for dataset in 'train', 'dev':
    expected = Last(tmp_path / 'one', dataset)['loss']
    assert Last(tmp_path / 'mesh', dataset)['loss'] == pytest.approx(expected, rel=1e-4)
  toys.AssertClose(toys.Weights(tmp_path / 'mesh'), toys.Weights(tmp_path / 'one'))
