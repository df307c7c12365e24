"""BERT: masked language modelling, and sentence classification."""

from lingo.tasks.bert.classifier import Classifier
from lingo.tasks.bert.encoder import Encoder
from lingo.tasks.bert.frontend import Labeller, MaskFiller
from lingo.tasks.bert.input import FindClasses, LabelledTextInput, MaskedTextInput
from lingo.tasks.bert.masked import MaskedLanguageModel

__all__ = [
  'Classifier',
  'Encoder',
  'FindClasses',
  'LabelledTextInput',
  'Labeller',
  'MaskFiller',
  'MaskedLanguageModel',
  'MaskedTextInput',
]
