"""lingo's language models in lm-evaluation-harness. It needs the extra `harness`."""

from lingo.tasks.harness.hook import Benchmarks
from lingo.tasks.harness.model import Model

__all__ = ['Benchmarks', 'Model']
