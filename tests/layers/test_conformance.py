"""The conformance suite, over every specimen."""

import pytest

import layer_specimens
from lingo import testing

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
@_EACH
def test_compiled_and_exported(specimen):
  testing.CheckSpecimen(specimen, _SLOW)
