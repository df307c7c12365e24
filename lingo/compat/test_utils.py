"""`lingvo.core.test_utils`."""

from lingo.compat import _refusals
from lingo.testing import CompareToGoldenSingleFloat, TestCase, main

__all__ = ['CompareToGoldenSingleFloat', 'TestCase', 'main']
__getattr__ = _refusals.ForModule(__name__, __all__)
