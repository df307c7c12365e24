"""BERT: masked language modelling, and the classes and vectors of sentences."""

from lingo.tasks.bert.classifier import Classifier
from lingo.tasks.bert.encoder import Encoder
from lingo.tasks.bert.frontend import Embedder, Labeller, MaskFiller
from lingo.tasks.bert.input import FindClasses, LabelledTextInput, MaskedTextInput
from lingo.tasks.bert.masked import MaskedLanguageModel
from lingo.tasks.bert.sentences import SentenceEncoder

__all__ = [
  'Classifier',
  'Embedder',
  'Encoder',
  'FindClasses',
  'LabelledTextInput',
  'Labeller',
  'MaskFiller',
  'MaskedLanguageModel',
  'MaskedTextInput',
  'SentenceEncoder',
]
