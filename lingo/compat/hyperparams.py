"""`lingvo.core.hyperparams`."""

from typing import Self

from lingo import config
from lingo.compat import _adapting, _refusals
from lingo.config import CopyFieldsTo

__all__ = ['CopyFieldsTo', 'InstantiableParams', 'Params']
__getattr__ = _refusals.ForModule(__name__, __all__)


class Params(config.Params, _adapting.Adapter, adapts=config.Params):
  """`lingo.Params`, except that a copy of frozen ones is frozen too."""

  def Copy(self) -> Self:
    other = super().Copy()
    if self.IsImmutable():
      other.Freeze()
    return other


class InstantiableParams(
  Params, config.InstantiableParams, adapts=config.InstantiableParams
):
  """The same, with the class that they configure."""
