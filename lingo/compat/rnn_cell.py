"""`lingvo.core.rnn_cell`."""

from lingo.compat import _refusals
from lingo.layers import LSTMCellSimple

__all__ = ['LSTMCellSimple']
__getattr__ = _refusals.ForModule(__name__, __all__)
