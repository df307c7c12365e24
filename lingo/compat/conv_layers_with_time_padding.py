"""`lingvo.core.conv_layers_with_time_padding`."""

from lingo.compat import _refusals
from lingo.layers import GlobalPoolingLayer

__all__ = ['GlobalPoolingLayer']
__getattr__ = _refusals.ForModule(__name__, __all__)
