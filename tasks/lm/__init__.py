"""Language models."""

from lingo.tasks.lm.chat import ChatModel, Reply
from lingo.tasks.lm.conversations import ChatInput, PreferenceInput
from lingo.tasks.lm.frontend import Continuation
from lingo.tasks.lm.input import PackedTextInput
from lingo.tasks.lm.model import LanguageModel, ModernParams
from lingo.tasks.lm.preferences import PreferenceModel
from lingo.tasks.lm.python_docs import PythonDocsSource
from lingo.tasks.lm.uni_transformer import UniTransformer

__all__ = [
  'ChatInput',
  'ChatModel',
  'Continuation',
  'LanguageModel',
  'ModernParams',
  'PackedTextInput',
  'PreferenceInput',
  'PreferenceModel',
  'PythonDocsSource',
  'Reply',
  'UniTransformer',
]
