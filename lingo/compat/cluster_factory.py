"""`lingvo.core.cluster_factory`."""

from lingo.compat import _refusals
from lingo.core import SetEval

__all__ = ['SetEval']
__getattr__ = _refusals.ForModule(__name__, __all__)
