"""`lingvo.core.predictor`."""

from lingo.compat import _refusals
from lingo.runtime import Predictor

__all__ = ['Predictor']
__getattr__ = _refusals.ForModule(__name__, __all__)
