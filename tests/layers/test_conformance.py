"""The conformance suite, over every specimen."""

import numpy as np
import pytest
import tensorflow as tf

import layer_specimens
from lingo import core, testing

_SLOW = ('unknown_batch', 'xla', 'saved_model')
_EACH = pytest.mark.parametrize('specimen', layer_specimens.SPECIMENS, ids=str)


def test_every_public_layer_has_a_specimen():
  missing = testing.LayersWithoutSpecimen(
    layer_specimens.SPECIMENS, *layer_specimens.PACKAGES
  )
  assert not missing, 'Add them to tests/layer_specimens.py.'


@_EACH
def test_quick_checks(specimen):
  testing.CheckSpecimen(specimen, [c for c in testing.CHECKS if c not in _SLOW])


@pytest.mark.slow
@pytest.mark.parametrize(
  'specimen', [x for x in layer_specimens.SPECIMENS if str(x) != 'KerasLayer'], ids=str
)
def test_a_graph_and_a_session_give_the_eager_result(specimen):
  def Call():
    layer = specimen.params.Copy().Set(name='x', random_seed=1).Instantiate()
    args, kwargs = specimen.Fill(specimen.Draw())
    with core.CallContext(step=0, seed=1):
      found = getattr(layer, specimen.method)(layer.theta, *args, **kwargs)
    return [x for x in tf.nest.flatten(found) if tf.is_tensor(x)]

  eager = Call()
  with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tensors = Call()
    session.run(tf.compat.v1.global_variables_initializer())
    for a, b in zip(session.run(tensors), eager, strict=True):
      np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@_EACH
def test_compiled_and_exported(specimen):
  testing.CheckSpecimen(specimen, _SLOW)
