"""Tasks and experiments."""

from lingo.model.base_task import BaseTask
from lingo.model.experiment import DatasetError, SingleTaskModelParams
from lingo.model.inference import Frontend, Subgraph
from lingo.model.settings import WarmStart
from lingo.model.stages import Stage

__all__ = [
  'BaseTask',
  'DatasetError',
  'Frontend',
  'SingleTaskModelParams',
  'Stage',
  'Subgraph',
  'WarmStart',
]
