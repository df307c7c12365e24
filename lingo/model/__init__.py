"""Tasks and experiments."""

from lingo.model.base_task import BaseTask
from lingo.model.experiment import (
  DatasetError,
  MultiTaskModelParams,
  SingleTaskModelParams,
)
from lingo.model.inference import (
  Frontend,
  Hypothesis,
  ReadFile,
  Score,
  Subgraph,
  TaskFrontends,
)
from lingo.model.multi_task import MultiTaskModel
from lingo.model.multi_task_input import MultiTaskInput
from lingo.model.settings import WarmStart
from lingo.model.stages import Stage
from lingo.model.task_schedule import TaskSchedule

__all__ = [
  'BaseTask',
  'DatasetError',
  'Frontend',
  'Hypothesis',
  'MultiTaskInput',
  'MultiTaskModel',
  'MultiTaskModelParams',
  'ReadFile',
  'Score',
  'SingleTaskModelParams',
  'Stage',
  'Subgraph',
  'TaskFrontends',
  'TaskSchedule',
  'WarmStart',
]
