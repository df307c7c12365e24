"""`lingvo.core.nested_map`."""

from lingo.compat import _refusals
from lingo.core import NestedMap

__all__ = ['NestedMap']
__getattr__ = _refusals.ForModule(__name__, __all__)
