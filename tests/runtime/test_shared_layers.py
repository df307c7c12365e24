"""Alike layers are traced once under XLA, and train as if each had been traced."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import lingo
import toys
from lingo import layers
from lingo.core import context, kernels, shared_calls
from lingo.rewrites import sequences
from lingo.runtime.analysis import op_counts
from lingo.runtime.step import flops


class Counting(layers.TransformerLayer):
  """Each layer of a stack does something else, for no reason that its config shows."""

  def FProp(self, theta, query_vec, *args, **kwargs):
    place = int(self.path[-2])
    return super().FProp(theta, query_vec * (1 + place), *args, **kwargs)


def _Train(folder, overrides):
  settings = {'NUM_LAYERS': 3, 'DROPOUT': 0.2, 'task.train.plan.xla': True} | overrides
  settings |= {'task.train.optimizer': 'SGD', 'task.eval.interval_steps': 0}
  corpus = toys.WriteCorpus(folder / 'corpus/train.txt')
  session = lingo.Session(toys.Lm, folder / 'run', datadir=corpus, overrides=settings)
  session.Train(3)
  step = session._trainer.loop.step
  products = [x for x in flops.Distinct(step.function.last.graph) if 'MatMul' in x.type]
  batch = next(session.task.input_generator.TrainBatches()).batch
  counts = op_counts.CountOps(session._trainer.position.model, batch)
  work = step.flops, counts['forward']['MatMul']['float32']
  return toys.Weights(folder / 'run'), work, len(products)


_LAYER = 'task.stack.transformer_layer_params_tpl'
_EXPERTS = layers.MoeFeedForwardLayer.Params().Set(num_experts=4)


@pytest.mark.slow
@pytest.mark.parametrize(
  ('overrides', 'is_shared'),
  [
    ({f'{_LAYER}.tr_fflayer_tpl': _EXPERTS, 'task.train.plan.lanes': 2}, True),
    ({'--recompute': 'TransformerLayer'}, True),
    ({_LAYER: Counting.Params()}, False),
  ],
)
def test_sharing_changes_no_result(tmp_path, monkeypatch, overrides, is_shared):
  overrides = overrides | {'LEARNING_RATE': 1.0}
  weights, work, products = _Train(tmp_path / 'shared', overrides)
  monkeypatch.setattr(sequences, 'Sharing', None)
  expected, same_work, all_products = _Train(tmp_path / 'apart', overrides)
  toys.AssertClose(weights, expected)
  np.testing.assert_allclose(work, same_work, 0.1)  # A shared trace drops unread ops.
  assert (products < all_products / 2) == is_shared


def test_a_shared_function_may_take_a_shape_from_its_input():
  tile = shared_calls.Shared(lambda x, n: tf.reduce_sum(tf.tile(x, [n])))

  @tf.function(jit_compile=True, autograph=False)
  def Twice(x):
    return tile(x, tf.constant(2)) + tile(x, tf.constant(3))

  assert Twice(np.float32([1, 2])) == 15


def test_a_shared_call_survives_the_optimizer_of_a_plain_function():
  double = shared_calls.Shared(lambda x: 2 * x)

  @tf.function(jit_compile=True, autograph=False)
  def Compiled(x):
    return [double(row) for row in kernels.Unstack(x)]

  plain = tf.function(lambda x: tf.add_n(Compiled(x)), autograph=False)
  assert plain(tf.ones([3, 2])).numpy().tolist() == [6, 6]


def _Keras(make, **kwargs):
  p = layers.KerasLayer.Params()
  return p.Set(make=make, kwargs=kwargs, input_shapes=[(None, None, 4)])


def _Masked():
  table = _Keras(keras.layers.Embedding, input_dim=9, output_dim=4, mask_zero=True)
  table.Set(input_shapes=[(None, None)], input_dtypes=['int32'])
  dense = [_Keras(keras.layers.Dense, units=4) for _ in range(2)]
  return [table, *dense, _Keras(keras.layers.GlobalAveragePooling1D)]


def _ByDepth(x):
  return x * (1 + int(context.Current().layer.path[-2]))


def _Whole(model, theta, x):
  return model.FProp(theta, x)


def _Halving(model, theta, x):
  depths = itertools.count(1)
  return model.CallInSequence(
    theta, 'sub', lambda layer, own, x: layer.FProp(own, x) / next(depths), x
  )


@pytest.mark.parametrize(
  ('sub', 'run', 'x', 'runner'),
  [
    (_Masked(), _Whole, [[1, 2, 0, 0]], sequences.Sharing),
    (_Masked(), _Whole, [[1, 2, 0, 0]], sequences.Runner(looped={'sub': {1, 2}})),
    ([layers.FnLayer.Params().Set(fn=_ByDepth)] * 3, _Whole, [1.0], sequences.Sharing),
    ([layers.BiasLayer.Params().Set(dim=1)] * 3, _Halving, [1.0], sequences.Sharing),
  ],
)
def test_layers_that_only_look_alike_stay_apart(sub, run, x, runner):
  model = layers.SequentialLayer.Params().Set(name='m', sub=sub).Instantiate()

  def Result(runner):
    @tf.function(jit_compile=True, autograph=False)
    def Run(theta, x):
      opened = context.Context(step=0, sequence_runner=runner).Opened(0)
      with context.Using(opened):
        return run(model, theta, x)

    return Run(model.theta.Transform(tf.convert_to_tensor), tf.constant(x))

  np.testing.assert_allclose(Result(runner), Result(None), 1e-5)
