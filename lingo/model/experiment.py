"""Experiments, and how one becomes a single tree of `Params`."""

import dataclasses
import inspect
import os
from collections.abc import Iterable, Sequence
from typing import Any

from lingo import config, errors, stores
from lingo.config import overrides as overrides_lib
from lingo.config import params as params_lib
from lingo.model.base_task import BaseTask
from lingo.model.multi_task_input import MultiTaskInput
from lingo.rewrites import shorthands

NO_PROGRAMS = 'Not needed by lingo, and so ignored: ProgramSchedule. Set task.eval.'


class DatasetError(errors.UserError, ValueError):
  """A name that is none of an experiment's data sets."""


class SingleTaskModelParams:
  """An experiment. `Task()` returns the task's config and `Train()` its input's.

  Every other public method without arguments, such as `Dev()` or `Test()`, is a data
  set too; it may return None. Upper-case attributes can be set from the command line.

  Attributes:
    datadir: The folder that `--datadir` named, for a method that looks at what is
      there. None when only the config is wanted.
  """

  datadir: str | None = None

  def Task(self) -> config.InstantiableParams:
    raise errors.ConfigError(f'{type(self).__name__} must define Task().')

  def Train(self) -> Any:
    return None

  def Dev(self) -> Any:
    return None

  def Test(self) -> Any:
    return None

  def _Root(self) -> config.Params:
    return self.Model()

  def Model(self) -> config.Params:
    """Returns the root of the config, at which overrides start."""
    p = config.Params()
    p.Define('task', self.Task(), 'The model, with its training.')
    p.Define('input', None, 'The training input.')
    return p

  def GetAllDatasetParams(self) -> dict[str, config.InstantiableParams]:
    """Returns each data set's input by the name of its method."""
    found = {}
    for name, _ in inspect.getmembers(type(self), inspect.isroutine):
      inherited = hasattr(SingleTaskModelParams, name) and name not in (
        'Train',
        'Dev',
        'Test',
      )
      if name[0].isupper() and not inherited:
        bound = getattr(self, name)
        if not inspect.signature(bound).parameters:
          found[name] = bound()
    return {k: p for k, x in found.items() if _IsInput(p := self._AsInput(x))}

  def _AsInput(self, value: Any) -> Any:
    return value

  def GetDatasetParams(self, dataset: str) -> config.InstantiableParams:
    datasets = {k.lower(): p for k, p in self.GetAllDatasetParams().items()}
    return _Choose(dataset, datasets)


class MultiTaskModelParams(SingleTaskModelParams):
  """An experiment of several tasks. `Model()` returns a `MultiTaskModel`'s config.

  Each data set returns a `Params` that defines an input under the name of each task.
  """

  def Model(self) -> config.Params:
    raise errors.ConfigError(f'{type(self).__name__} must define Model().')

  def Task(self) -> Any:
    return self.Model()

  def _Root(self) -> config.Params:
    return SingleTaskModelParams.Model(self)

  def _AsInput(self, value: Any) -> Any:
    if _IsInput(value) and not issubclass(value.cls, MultiTaskInput):
      raise errors.ConfigError(
        f'A data set of {type(self).__name__} returns one input. Return a Params that '
        'defines an input under the name of each task.'
      )
    if type(value) is config.Params and any(_IsInput(x) for _, x in value.IterParams()):
      return MultiTaskInput.Params().Set(inputs=value)
    return value


def _IsInput(value: Any) -> bool:
  return isinstance(value, config.InstantiableParams) and 'file_datasource' in value


def _Choose(dataset: str, datasets: dict[str, Any]) -> Any:
  if dataset.lower() not in datasets:
    raise DatasetError(
      f'There is no dataset {dataset!r}.{errors.Suggest(dataset, datasets)}'
    )
  return datasets[dataset.lower()]


def ResolveExperiment(
  model: Any,
  overrides: Sequence[overrides_lib.Override] = (),
  datadir: str | os.PathLike[str] | None = None,
) -> config.Params:
  """Returns an experiment's whole config: `task`, `input`, and the other `datasets`.

  Args:
    model: The experiment: its class, or a name that `--model` takes.
    overrides: For its attributes, and for paths in the result.
    datadir: The folder in which its inputs' relative patterns start.
  """
  cls = config.GetClass(model) if isinstance(model, str) else model
  if not (inspect.isclass(cls) and issubclass(cls, SingleTaskModelParams)):
    raise errors.ConfigError(f'{model!r} is not a subclass of SingleTaskModelParams.')
  experiment = cls()
  experiment.datadir = None if datadir is None else stores.Absolute(datadir)
  overrides_lib.SetAttributes(experiment, overrides)
  if hasattr(experiment, 'ProgramSchedule'):
    errors.NoticeOnce(NO_PROGRAMS)
  p = experiment._Root()
  if not (
    isinstance(p.task, config.InstantiableParams) and issubclass(p.task.cls, BaseTask)
  ):
    raise errors.ConfigError(
      f'{cls.__name__}.Task() must return the Params of a BaseTask.'
    )
  inputs = {k.lower(): v.Copy() for k, v in experiment.GetAllDatasetParams().items()}
  p.task = p.task.Copy()
  p.input = inputs.pop('train', p.task.input)
  p.task.Set(input=None, name=p.task.name or 'task')
  p.Define('datasets', config.Params(), 'The inputs to evaluate and decode.')
  for name, dataset in inputs.items():
    p.datasets.Define(name, dataset, f'The input of the data set {name}.')
  if experiment.datadir:
    MoveData(p, '', experiment.datadir)
  ApplyOverrides(p, overrides)
  return p


def ApplyOverrides(
  p: config.Params, overrides: Iterable[overrides_lib.Override]
) -> None:
  """Sets fields. One under `input` also changes the data sets that had the same value."""
  for override in overrides:
    if override.key.startswith('--'):
      shorthands.Apply(p.task, override)
      continue
    followers = []
    if override.key == 'task.only' and 'only' not in p.task:
      raise errors.ConfigError(
        '--task chooses among several tasks; this model has one.'
      )
    if override.key.startswith('task.input.') or override.key == 'task.input':
      raise errors.ConfigError(f'Set {override.key.removeprefix("task.")} instead.')
    if override.key.startswith('input.') and not override.key.startswith('input.file_'):
      for name in p.datasets.GetKeys():
        key = override.key.replace('input', f'datasets.{name}', 1)
        if _Text(p, key) is not None and _Text(p, key) == _Text(p, override.key):
          followers.append(dataclasses.replace(override, key=key))
    overrides_lib.SetFields(p, [override, *followers])
  overrides_lib.SetFields(p, [])


def _Text(p: config.Params, path: str) -> str | None:
  try:
    return repr(p.Get(path))
  except params_lib.UnknownKeyError:
    return None


def MoveData(p: config.Params, old: str, new: str) -> None:
  """Points every input whose `datadir` is `old` at `new`."""
  stage_inputs = [stage.input for stage in p.task.train.stages]
  for item in filter(None, [*Datasets(p).values(), *stage_inputs]):
    if (item.datadir or '') == old:
      item.datadir = new


def Datasets(p: config.Params) -> dict[str, config.InstantiableParams]:
  """Returns the inputs in a config from `ResolveExperiment`, by lower-case name."""
  return ({'train': p.input} if p.input else {}) | dict(p.datasets.IterParams())


def Dataset(p: config.Params, name: str) -> config.InstantiableParams:
  return _Choose(name, Datasets(p))
