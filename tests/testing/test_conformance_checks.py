"""Each check of the conformance suite catches the fault that it is for."""

import itertools
import types

import pytest
import tensorflow as tf

from lingo import core, testing
from lingo.core import building
from lingo.testing import Floats, Paddings


class Scale(core.BaseLayer):
  serials = itertools.count(1)

  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('fault', lambda layer, x: x, 'Applied to the input.')
    return p

  def _CreateLayerVariables(self):
    self.CreateVariable('w', core.WeightParams([4]))
    self.unsaved = float(next(self.serials))

  def FProp(self, theta, x, paddings):
    return self.params.fault(self, x) * theta.w


class Doubling(core.Rewrite):
  ORDER = building.OUTLINING

  def Finish(self, root):
    root.layer.call_wrappers.append(lambda proceed, _, *args: 2 * proceed(*args))


def _Check(params, **options):
  testing.CheckLayer(params, Floats('B', 'T', 4), Paddings('B', 'T'), **options)


def _InPython(_, x):
  return tf.ensure_shape(tf.py_function(tf.identity, [x], tf.float32), x.shape)


def test_a_sound_layer_passes_in_one_line():
  _Check(Scale.Params())


@pytest.mark.parametrize(
  ('check', 'fault', 'message'),
  [
    ('eager', lambda _, x: x + tf.random.normal([4]), 'stateful'),
    ('eager', lambda layer, x: x * layer.vars.w, 'reads the variable'),
    ('eager', lambda _, x: tf.sqrt(x), 'not finite'),
    ('padding', lambda _, x: x - tf.reduce_mean(x, 1, keepdims=True), 'padding leaks'),
    ('gradients', lambda _, x: 0.9 * x + tf.stop_gradient(0.1 * x), 'of input 0'),
    ('gradients', lambda _, x: tf.stop_gradient(x), 'slope of 0'),
    ('checkpoint', lambda layer, x: x * layer.unsaved, 'restored copy'),
    ('function', lambda _, x: x * x.numpy().max(), 'numpy'),
    ('unknown_batch', lambda _, x: x / x.shape[0], 'None'),
    ('xla', _InPython, 'EagerPyFunc'),
  ],
)
def test_a_fault_fails_its_check(check, fault, message):
  with pytest.raises(
    AssertionError, match=f"(?s)Scale fails the check '{check}'.*{message}"
  ):
    _Check(Scale.Params().Set(fault=fault), checks=[check])


def test_an_export_that_differs_fails():
  params = Scale.Params().Set(fault=lambda _, x: x if tf.executing_eagerly() else -x)
  with pytest.raises(AssertionError, match='in a SavedModel'):
    _Check(params, checks=['saved_model'])


def test_a_rewrite_that_changes_the_numbers_fails():
  with pytest.raises(AssertionError, match='under the rewrites'):
    _Check(Scale.Params(), rewrites=[Doubling.Params()])


def test_a_layer_without_a_specimen_is_found():
  module = types.ModuleType('mine')
  vars(module).update(Scale=Scale, Doubling=Doubling, __all__=['Scale', 'Doubling'])
  assert testing.LayersWithoutSpecimen([], module) == ['mine.Scale']
  assert testing.LayersWithoutSpecimen([testing.Specimen(Scale.Params())], module) == []
