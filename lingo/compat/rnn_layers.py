"""`lingvo.core.rnn_layers`."""

from lingo.compat import _refusals
from lingo.layers import FRNN

__all__ = ['FRNN']
__getattr__ = _refusals.ForModule(__name__, __all__)
