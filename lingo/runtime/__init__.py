"""Runs experiments, and the models that come out of them."""

from lingo.runtime.replacement import MergeLoraInRun, ReplaceInRun
from lingo.runtime.serving.predictor import Predictor
from lingo.runtime.session import Session
from lingo.runtime.train.hook import Hook, Training

__all__ = [
  'Hook',
  'MergeLoraInRun',
  'Predictor',
  'ReplaceInRun',
  'Session',
  'Training',
]
