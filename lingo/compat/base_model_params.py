"""`lingvo.core.base_model_params`."""

from lingo.compat import _refusals
from lingo.model import DatasetError, MultiTaskModelParams, SingleTaskModelParams

__all__ = ['DatasetError', 'MultiTaskModelParams', 'SingleTaskModelParams']
__getattr__ = _refusals.ForModule(__name__, __all__)
