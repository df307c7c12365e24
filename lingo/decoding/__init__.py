"""Search and sampling, for any model with a step function."""

from lingo.decoding.sampling import Sample

__all__ = [
  'Sample',
]
