"""Runs experiments, and the models that come out of them."""

from lingo.runtime.predictor import Predictor
from lingo.runtime.replacement import MergeLoraInRun, ReplaceInRun
from lingo.runtime.session import Session

__all__ = [
  'MergeLoraInRun',
  'Predictor',
  'ReplaceInRun',
  'Session',
]
