"""`lingvo.core.gshard_layers`."""

from lingo.compat import _refusals
from lingo.layers.gating import Top2GatingOnLogits

__all__ = ['Top2GatingOnLogits']
__getattr__ = _refusals.ForModule(__name__, __all__)
