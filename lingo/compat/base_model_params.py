"""`lingvo.core.base_model_params`."""

from lingo.compat import _refusals
from lingo.model import DatasetError, SingleTaskModelParams

__all__ = ['DatasetError', 'SingleTaskModelParams']
__getattr__ = _refusals.ForModule(__name__, __all__)
