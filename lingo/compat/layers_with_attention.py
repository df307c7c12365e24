"""`lingvo.core.layers_with_attention`."""

from lingo.compat import _refusals
from lingo.layers import TransformerFeedForwardLayer

__all__ = ['TransformerFeedForwardLayer']
__getattr__ = _refusals.ForModule(__name__, __all__)
