"""`lingvo.core.learner`."""

from lingo.compat import _refusals
from lingo.optim import Learner

__all__ = ['Learner']
__getattr__ = _refusals.ForModule(__name__, __all__)
