"""BERT: masked language modelling, tags of words, and classes and vectors of sentences."""

from lingo.tasks.bert.classifier import Classifier
from lingo.tasks.bert.encoder import Encoder
from lingo.tasks.bert.frontend import Embedder, Labeller, MaskFiller, WordLabeller
from lingo.tasks.bert.input import FindClasses, LabelledTextInput, MaskedTextInput
from lingo.tasks.bert.masked import MaskedLanguageModel
from lingo.tasks.bert.sentences import SentenceEncoder
from lingo.tasks.bert.tagged_input import ENDINGS as TAGGED_ENDINGS
from lingo.tasks.bert.tagged_input import FindTags, TaggedTextInput
from lingo.tasks.bert.tagger import Tagger

__all__ = [
  'TAGGED_ENDINGS',
  'Classifier',
  'Embedder',
  'Encoder',
  'FindClasses',
  'FindTags',
  'LabelledTextInput',
  'Labeller',
  'MaskFiller',
  'MaskedLanguageModel',
  'MaskedTextInput',
  'SentenceEncoder',
  'TaggedTextInput',
  'Tagger',
  'WordLabeller',
]
