"""Language models."""

from lingo.tasks.lm.frontend import Continuation
from lingo.tasks.lm.input import PackedTextInput
from lingo.tasks.lm.model import LanguageModel
from lingo.tasks.lm.python_docs import PythonDocsSource
from lingo.tasks.lm.uni_transformer import UniTransformer

__all__ = [
  'Continuation',
  'LanguageModel',
  'PackedTextInput',
  'PythonDocsSource',
  'UniTransformer',
]
