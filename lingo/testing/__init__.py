"""Golden values, and the conformance suite for layers.

The names here are imported on first use, so that pytest's plugin needs no TensorFlow.
"""

import importlib
from typing import Any

_HOMES = {
  'CHECKS': 'conformance',
  'CheckExperiment': 'experiments',
  'CheckLayer': 'conformance',
  'CheckSpecimen': 'conformance',
  'CompareToGoldenFile': 'golden_files',
  'CompareToGoldenSingleFloat': 'literals',
  'Floats': 'specimens',
  'Ids': 'specimens',
  'LayersWithoutSpecimen': 'specimens',
  'Paddings': 'specimens',
  'Specimen': 'specimens',
  'TestCase': 'case',
  'main': 'case',
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
  if name not in _HOMES:
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
  return getattr(importlib.import_module(f'{__name__}.{_HOMES[name]}'), name)
