"""`lingvo.core.symbolic`. Sizes in lingo are numbers, never symbols."""

from typing import Any

from lingo.compat import _refusals

__all__ = ['IsExpr', 'IsSymbol']
__getattr__ = _refusals.ForModule(__name__, __all__)


def IsExpr(x: Any) -> bool:
  return False


IsSymbol = IsExpr
