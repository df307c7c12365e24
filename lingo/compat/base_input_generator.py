"""`lingvo.core.base_input_generator`."""

from lingo.compat import _refusals
from lingo.data import (
  BaseInputGenerator,
  BaseInputGeneratorFromFiles,
  BaseSequenceInputGenerator,
  BaseTinyDatasetInput,
)

__all__ = [
  'BaseInputGenerator',
  'BaseInputGeneratorFromFiles',
  'BaseSequenceInputGenerator',
  'BaseTinyDatasetInput',
]
__getattr__ = _refusals.ForModule(__name__, __all__)
