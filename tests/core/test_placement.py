import dataclasses

import pytest
import tensorflow as tf

from lingo import core, errors, rewrites


class Leaf(core.BaseLayer):
  def FProp(self, theta, x):
    return tf.sin(self.Helper(theta, x))

  def Helper(self, theta, x):
    return tf.cos(x)

  @core.Placed(stage=5)
  def Marked(self, theta, x):
    return tf.exp(x)


class Tree(core.BaseLayer):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('leaf', Leaf.Params())

  def FProp(self, theta, x):
    with core.Placed(index=7):
      x = self.leaf.FProp(theta.leaf, tf.tanh(x))
    return tf.abs(self._Plain(self.leaf.Marked(theta.leaf, x)))

  @core.Placed(index=4)
  def _Plain(self, x):
    return tf.square(x)


def Pair(*args):
  return dataclasses.astuple(core.PlacementOf(*args))


def Ops(layer):
  traced = tf.function(lambda x: layer.FPropDefaultTheta(x), autograph=False)
  ops = traced.get_concrete_function(tf.TensorSpec([])).graph.get_operations()
  return {op.type: Pair(op) for op in ops if op.type not in ('Placeholder', 'Identity')}


def test_the_innermost_wins_and_the_fields_inherit_apart():
  tree = Tree.Params().Instantiate()
  core.PlaceLayer(tree, index=0, stage=1)
  core.PlaceLayer(tree.leaf, stage=2)
  core.PlaceLayer(tree.leaf, index=3, method='Helper')
  assert Ops(tree) == {
    'Tanh': (7, 1),
    'Cos': (3, 2),
    'Sin': (7, 2),
    'Exp': (0, 5),
    'Square': (4, 1),
    'Abs': (0, 1),
  }
  assert Ops(tree.leaf) == {'Cos': (3, 2), 'Sin': (0, 2)}
  methods = '', 'Helper', 'Marked'
  assert [Pair(tree.leaf, m) for m in methods] == [(0, 2), (3, 2), (0, 5)]
  assert tree.FPropDefaultTheta(0.0) == Tree.Params().Instantiate().FPropDefaultTheta(
    0.0
  )


def test_the_config_assigns_by_selector():
  place = rewrites.Place.Params
  listed = [place().Set(index=1), place().Set(select='Leaf', method='Marked', stage=6)]
  tree = core.BuildModel(Tree.Params(), listed)
  assert (Pair(tree.leaf), Ops(tree)['Exp']) == ((1, None), (1, 6))


@pytest.mark.parametrize(
  ('fields', 'message'),
  [
    ({}, 'needs an index, a stage, or both'),
    ({'stage': -1}, 'from 0 up'),
    ({'index': 'one'}, 'from 0 up'),
    ({'stage': 0, 'method': 'Helpr'}, "Did you mean 'Helper'"),
  ],
)
def test_a_bad_assignment_is_explained(fields, message):
  with pytest.raises(errors.ConfigError, match=message):
    core.PlaceLayer(Leaf.Params().Instantiate(), **fields)
