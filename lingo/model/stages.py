"""Progressive training: one run in stages, each with its own model and schedule."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lingo import config, errors
from lingo.config import params as params_lib
from lingo.core import building


def Stage(
  steps: int = 0, changes: Mapping[str, Any] | None = None, **fields: Any
) -> config.Params:
  """Returns an item for `task.train.stages`. The `Define` calls give the meanings."""
  p = config.Params()
  p.Define('steps', steps, 'Its length. For the last stage, 0 means up to max_steps.')
  p.Define('changes', dict(changes or {}), "New values for the task's fields, by path.")
  p.Define('input', None, 'If set, the training input of this stage.')
  p.Define('carry_optimizer', False, 'Whether optimizer state grows as the weights do.')
  p.Define('fresh', [], 'Selectors of weights that start from their initial values.')
  p.Define('preserve_function', False, 'Whether new layers start by adding nothing.')
  p.Define(
    'output_projections',
    ['**.atten.post', '**.fflayer.fc[1]'],
    'For preserve_function: selectors of the weights that new layers start at zero.',
  )
  return p.Set(**fields)


@dataclasses.dataclass(frozen=True)
class ResolvedStage:
  """A span of steps, with the full config of its task. A plain run has one."""

  index: int
  start: int
  end: int
  task: config.InstantiableParams
  growth: config.Params

  def Plain(self) -> 'ResolvedStage':
    """Returns it without the rewrites that only change where and when ops run."""
    task = self.task.Copy()
    task.rewrites = [p for p in task.rewrites if p.cls.ORDER < building.PLACEMENT]
    return dataclasses.replace(self, task=task)


def ResolveStages(experiment: config.Params) -> list[ResolvedStage]:
  """Returns the stages of a config from `ResolveExperiment`."""
  train = experiment.task.train
  listed = train.stages or [Stage()]
  resolved: list[ResolvedStage] = []
  for index, stage in enumerate(listed):
    if stage.steps < 0 or (not stage.steps and index + 1 < len(listed)):
      raise errors.ConfigError(f'task.train.stages[{index}].steps must be at least 1.')
    task = experiment.task.Copy()
    flags = {path: field.flag for path, field in params_lib.AllFields(task)}
    for path, value in stage.changes.items():
      if flags.get(path):
        raise errors.ConfigError(
          f'The override {flags[path]} would have no effect: stage {index} changes that '
          f'field. Set task.train.stages[{index}].changes[{path!r}] instead.'
        )
      task.Set(**{path: value})
    task.input = Seeded(stage.input or experiment.input, experiment, task)
    start = resolved[-1].end if resolved else 0
    end = start + stage.steps if stage.steps else max(start, train.max_steps)
    resolved.append(ResolvedStage(index, start, end, task, stage))
  return resolved


def Seeded(source: Any, experiment: config.Params, task: Any = None) -> Any:
  """Returns an input's config for the run's task, with its seed unless it has its own."""
  if source is None:
    return None
  task = task or experiment.task
  source = task.cls._InputFor(task, source)
  if source.random_seed is not None:
    return source
  return source.Copy().Set(random_seed=experiment.task.random_seed)
