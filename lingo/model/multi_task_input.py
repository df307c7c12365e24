"""The inputs of several tasks, as one."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lingo import config, core, data, errors
from lingo.core import NestedMap
from lingo.data import tally
from lingo.model.task_schedule import TaskSchedule


class MultiTaskInput(data.BaseInputGenerator):
  """A batch is `{task: batch}`, for one task. Each input counts only its own steps.

  Attributes:
    sources: Each task's input.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('inputs', config.Params(), "Each task's input, under its name.")
    p.Define('schedule', None, "A run puts the model's task schedule here.")
    p.Define('only', '', "A run puts the model's `only` here.")
    return p

  @classmethod
  def ParamsOf(cls, p: config.Params) -> dict[str, config.InstantiableParams]:
    """Returns each task's input, with this one's folder and seed unless it has its own."""
    found = {name: x.Copy() for name, x in p.inputs.IterParams() if x}
    for x in found.values():
      x.datadir = x.datadir or p.datadir
      x.random_seed = p.random_seed if x.random_seed is None else x.random_seed
    return found

  @classmethod
  def ReadFrom(cls, p: config.Params, path: str) -> None:
    if not (own := p.only in p.inputs and p.inputs.Get(p.only)):
      raise errors.ConfigError('Say with --task which of the tasks the file is for.')
    own.cls.ReadFrom(own.Set(datadir=p.datadir), path)
    p.inputs.Set(**{name: None for name in p.inputs.GetKeys() if name != p.only})

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p, usual = self.params, self.Params()
    for name in 'batch_size', 'num_samples', 'file_datasource':
      if p.Get(name) != usual.Get(name):
        raise errors.ConfigError(f'Set {name} for each task, as inputs.TASK.{name}.')
    self.sources = {k: x.Instantiate() for k, x in self.ParamsOf(p).items()}
    self._names = [name for name in sorted(self.sources) if p.only in ('', name)]
    if not self._names:
      raise errors.ConfigError(f'This data set has no input for the task {p.only!r}.')
    self._schedule = (
      (not p.only and p.schedule) or TaskSchedule.Params()
    ).Instantiate()

  def TaskAt(self, step: int) -> str:
    return self._schedule.Choose(step, self._names, self.params.random_seed or 0)

  def Fit(self) -> None:
    self.TaskAt(0)
    owners: dict[Any, tuple[str, Any]] = {}
    for name, source in self.sources.items():
      tokenizer: Any = getattr(source, 'tokenizer', None)
      if asset := getattr(tokenizer, '_asset', None):
        owner, first = owners.setdefault(asset, (name, tokenizer.params))
        if first != tokenizer.params:
          raise errors.ConfigError(
            f'The tokenizers of {owner} and {name} differ, but would share the vocabulary '
            f'{asset.name}. Make them the same, or give each a `name` of its own.'
          )
    tally.Each(lambda source: source.Fit(), self.sources.values())

  def Check(self) -> None:
    tally.Each(lambda name: self.sources[name].Check(), self._names)

  def Prepare(self) -> list[str]:
    return [f'{k}: {line}' for k in self._names for line in self.sources[k].Prepare()]

  def Summary(self) -> list[str]:
    return [f'{k}: {line}' for k in self._names for line in self.sources[k].Summary()]

  def Fingerprint(self) -> dict[str, str]:
    digests = {name: source.Fingerprint() for name, source in self.sources.items()}
    return {f'{k}: {file}': x for k in digests for file, x in digests[k].items()}

  @property
  def inexact_reason(self) -> str | None:
    return next(filter(None, (x.inexact_reason for x in self.sources.values())), None)

  def TrainBatches(self, step: int = 0, state: Any = None) -> Iterator[data.Delivery]:
    return self.TrainRows(step, state, lambda total: None)

  def TrainRows(
    self, step: int, state: Any, choose: Callable[[int], np.ndarray | None]
  ) -> Iterator[data.Delivery]:
    if state is None:
      turns = collections.Counter(map(self.TaskAt, range(step)))
      state = {name: [count, None] for name, count in turns.items()}
    readers: dict[str, Iterator[data.Delivery]] = {}
    for name in map(self.TaskAt, itertools.count(step)):
      count, own = state.get(name, (0, None))
      if name not in readers:
        readers[name] = self.sources[name].TrainRows(count, own, choose)
      found = next(readers[name])
      state = state | {name: [count + 1, found.state]}
      yield dataclasses.replace(_Named(name, found), state=state)

  def EvalBatches(self) -> Iterator[NestedMap]:
    return (delivery.batch for delivery in self.EvalDeliveries())

  def EvalDeliveries(self) -> Iterator[data.Delivery]:
    return (x for _, deliveries in self._EvalPasses() for x in deliveries)

  def _EvalPasses(self) -> Iterator[tuple[config.Params, Iterator[data.Delivery]]]:
    for name in self._names:
      for p, deliveries in self.sources[name]._EvalPasses():
        yield p, map(functools.partial(_Named, name), deliveries)

  def _RecordInputs(self) -> list[Any]:
    return [x for name in self._names for x in self.sources[name]._RecordInputs()]

  def SyntheticBatch(self, seed: int = 0) -> NestedMap:
    name = self._names[seed % len(self._names)]
    if len(self._names) > 1:
      errors.NoticeOnce('A made-up batch is of one task. Choose which with --task.')
    return NestedMap({name: self.sources[name].SyntheticBatch(seed)})

  def _InputBatch(self) -> NestedMap:
    name = self.TaskAt(int(core.GetGlobalStep()))
    return NestedMap({name: self.sources[name].GetPreprocessedInputBatch()})


def _Named(name: str, found: data.Delivery) -> data.Delivery:
  part, made_of = found.part, found.contents
  return dataclasses.replace(
    found,
    batch=NestedMap({name: found.batch}),
    places=lambda: [
      x._replace(rank=(*name.encode(), 0, *x.rank)) for x in found.places()
    ],
    epoch=None,  # Each task has its own.
    part=part and part._replace(whole=lambda: NestedMap({name: part.whole()})),
    contents=made_of
    and dataclasses.replace(
      made_of, finish=lambda batch: NestedMap({name: made_of.finish(batch)})
    ),
  )
