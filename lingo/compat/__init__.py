"""Lingvo's module names. `from lingvo.core import X` is `from lingo.compat import X`."""

from lingo.compat import _refusals

__getattr__ = _refusals.RefuseModule
