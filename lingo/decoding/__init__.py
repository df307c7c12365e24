"""Search and sampling, for any model with a step function."""

from lingo.decoding.beam_search import BeamSearch, Hypotheses
from lingo.decoding.rows import Token
from lingo.decoding.sampling import Sample

__all__ = [
  'BeamSearch',
  'Hypotheses',
  'Sample',
  'Token',
]
