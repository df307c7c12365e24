"""Lingvo's module names. `from lingvo.core import X` is `from lingo.compat import X`."""

from lingo.compat import _hooks, _refusals
from lingo.config import configurable

configurable.CLASS_CHECKS.append(_hooks.Check)
__getattr__ = _refusals.RefuseModule
