"""Hugging Face models, into lingo's own layers and back out."""

from lingo.tasks.pretrained.exporting import Export
from lingo.tasks.pretrained.family import Dense, Entry, Family, Head, Norm
from lingo.tasks.pretrained.importing import SpecialToken, TaskParams, TokenizerParams
from lingo.tasks.pretrained.opening import MakeRun
from lingo.tasks.pretrained.registry import Families, Register
from lingo.tasks.pretrained.weights import LoadWeights

__all__ = [
  'Dense',
  'Entry',
  'Export',
  'Families',
  'Family',
  'Head',
  'LoadWeights',
  'MakeRun',
  'Norm',
  'Register',
  'SpecialToken',
  'TaskParams',
  'TokenizerParams',
]
