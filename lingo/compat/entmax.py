"""`lingvo.core.entmax`."""

from lingo.compat import _refusals
from lingo.layers import Entmax as entmax_support
from lingo.layers import EntmaxLoss as entmax_loss

__all__ = ['entmax_loss', 'entmax_support']
__getattr__ = _refusals.ForModule(__name__, __all__)
