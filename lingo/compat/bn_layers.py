"""`lingvo.core.bn_layers`."""

from lingo.compat import _refusals
from lingo.layers import BatchNormLayer

__all__ = ['BatchNormLayer']
__getattr__ = _refusals.ForModule(__name__, __all__)
