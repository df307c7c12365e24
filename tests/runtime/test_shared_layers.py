"""Alike layers are traced once under XLA, and train as if each had been traced."""

import numpy as np
import pytest
import tensorflow as tf

import lingo
import toys
from lingo import layers
from lingo.core import shared_calls
from lingo.rewrites import sequences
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
  return toys.Weights(folder / 'run'), step.flops, len(products)


_LAYER = 'task.stack.transformer_layer_params_tpl'


@pytest.mark.parametrize(
  ('overrides', 'is_shared'),
  [
    ({}, True),
    pytest.param(
      {
        f'{_LAYER}.tr_fflayer_tpl': layers.MoeFeedForwardLayer.Params().Set(
          num_experts=4
        )
      },
      True,
      marks=pytest.mark.slow,
    ),
    pytest.param({_LAYER: Counting.Params()}, False, marks=pytest.mark.slow),
  ],
)
def test_sharing_changes_no_result(tmp_path, monkeypatch, overrides, is_shared):
  overrides = overrides | {'LEARNING_RATE': 1.0}
  weights, work, products = _Train(tmp_path / 'shared', overrides)
  monkeypatch.setattr(sequences, 'Sharing', None)
  expected, same_work, all_products = _Train(tmp_path / 'apart', overrides)
  toys.AssertClose(weights, expected)
  assert work == same_work and (products < all_products / 2) == is_shared


def test_a_shared_function_may_take_a_shape_from_its_input():
  tile = shared_calls.Shared(lambda x, n: tf.reduce_sum(tf.tile(x, [n])))

  @tf.function(jit_compile=True, autograph=False)
  def Twice(x):
    return tile(x, tf.constant(2)) + tile(x, tf.constant(3))

  assert Twice(np.float32([1, 2])) == 15
