"""`lingvo.core.hyperparams`."""

from lingo.compat import _refusals
from lingo.config import CopyFieldsTo, InstantiableParams, Params

__all__ = ['CopyFieldsTo', 'InstantiableParams', 'Params']
__getattr__ = _refusals.ForModule(__name__, __all__)
