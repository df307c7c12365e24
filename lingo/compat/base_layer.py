"""`lingvo.core.base_layer`."""

from lingo.compat import _refusals
from lingo.core import BaseLayer

__all__ = ['BaseLayer']
__getattr__ = _refusals.ForModule(__name__, __all__)
