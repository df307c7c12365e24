"""Hugging Face models, in lingo's own layers."""

from lingo.tasks.pretrained.importing import LoadWeights, TaskParams, TokenizerParams

__all__ = [
  'LoadWeights',
  'TaskParams',
  'TokenizerParams',
]
