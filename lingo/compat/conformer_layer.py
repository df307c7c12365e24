"""`lingvo.core.conformer_layer`."""

from lingo.compat import _refusals
from lingo.layers import ConformerLayer, LConvLayer

__all__ = ['ConformerLayer', 'LConvLayer']
__getattr__ = _refusals.ForModule(__name__, __all__)
