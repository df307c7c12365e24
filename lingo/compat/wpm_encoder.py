"""`lingvo.core.wpm_encoder`."""

from lingo.compat import _refusals
from lingo.text import WpmEncoder

__all__ = ['WpmEncoder']
__getattr__ = _refusals.ForModule(__name__, __all__)
