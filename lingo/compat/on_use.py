"""Packages that Lingvo's wheel installs and lingo does not. Each is imported on use.

`lingo port` points their imports here, so that a module which uses one in a single class
still loads.
"""

import importlib
from typing import Any

from lingo import errors
from lingo.compat import _refusals

__all__ = ['tensorflow_hub', 'tensorflow_probability', 'tensorflow_text']
__getattr__ = _refusals.ForModule(__name__, __all__)


class _Package:
  def __init__(self, name: str) -> None:
    self._name = name

  def __getattr__(self, member: str) -> Any:
    try:
      return getattr(importlib.import_module(self._name), member)
    except ModuleNotFoundError as e:
      raise errors.UnsupportedError(
        f'{self._name}.{member} needs a package that is missing: pip install {e.name}'
      ) from e


tensorflow_hub, tensorflow_probability, tensorflow_text = map(_Package, __all__)
