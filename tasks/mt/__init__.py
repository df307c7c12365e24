"""Translation."""

from lingo.tasks.mt.corpus import FindParallelText
from lingo.tasks.mt.frontend import Translator
from lingo.tasks.mt.input import TranslationInput
from lingo.tasks.mt.model import TranslationModel

__all__ = [
  'FindParallelText',
  'TranslationInput',
  'TranslationModel',
  'Translator',
]
