"""`lingvo.core.saver`."""

from lingo.compat import _refusals
from lingo.core import ReadNpArrays, WriteNpArrays

__all__ = ['ReadNpArrays', 'WriteNpArrays']
__getattr__ = _refusals.ForModule(__name__, __all__)
