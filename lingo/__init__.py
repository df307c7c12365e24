"""An exactly reproducible experiment framework for TensorFlow.

The names here are imported on first use, so that `lingo --help` needs no TensorFlow.
"""

import importlib
from typing import Any

_HOMES = {
  'BaseLayer': 'core',
  'BaseTask': 'model',
  'MultiTaskModelParams': 'model',
  'NestedMap': 'core',
  'Params': 'config',
  'Predictor': 'runtime',
  'RegisterMultiTaskModel': 'config',
  'RegisterSingleTaskModel': 'config',
  'Session': 'runtime',
  'SingleTaskModelParams': 'model',
  'TuneProcess': 'startup',
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
  if name not in _HOMES:
    raise AttributeError(f"module 'lingo' has no attribute {name!r}")
  return getattr(importlib.import_module(f'lingo.{_HOMES[name]}'), name)
