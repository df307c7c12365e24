"""One model that holds several tasks, which may share weights."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from lingo import config, core, errors, optim
from lingo.config import params as params_lib
from lingo.core import NestedMap, selectors
from lingo.model import base_task, inference, settings
from lingo.model.multi_task_input import MultiTaskInput
from lingo.model.task_schedule import TaskSchedule

_Value = TypeVar('_Value')
# What a task's own `train` and `eval` decide, besides its learner's fields.
_OWN = 'learner', 'warm_start', 'init_from_checkpoint_rules', 'vn_std', 'metrics'


class MultiTaskModel(base_task.BaseTask):
  """Each step trains one task, with that task's learner. Its metrics are `TASK/NAME`.

  Attributes:
    tasks: The tasks by name.
  """

  UNNAMED = True
  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('encoder', 'decoder')
    p.Define('task_params', config.Params(), 'Each task, defined under its name.')
    p.Define('task_schedule', TaskSchedule.Params(), 'Which task takes each step.')
    p.Define('shared', [], 'Selectors, from a task, of weights that all tasks share.')
    p.Define('only', '', 'If set, the one task that is trained, scored or exported.')
    return p

  @classmethod
  def _InputFor(cls, p: config.Params, source: Any) -> Any:
    if not issubclass(source.cls, MultiTaskInput):
      raise errors.ConfigError('A MultiTaskModel needs a MultiTaskModelParams.')
    return source.Copy().Set(schedule=p.task_schedule, only=p.only)

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p, given = self.params, self._TaskParams()
    inputs = MultiTaskInput.ParamsOf(p.input) if p.input else {}
    for name in (inputs.keys() | {p.only}) - {'', *given}:
      raise errors.ConfigError(
        f'There is no task {name!r}.{errors.Suggest(name, given)}'
      )
    if not given or not all(
      issubclass(x.cls, base_task.BaseTask) for x in given.values()
    ):
      raise errors.ConfigError(
        'Define each task in task_params, as that of a BaseTask.'
      )
    _NoteUnused(p, given)
    self.CreateChildren(
      'tasks',
      {
        k: x.Set(name=x.name or k, input=inputs.get(k, x.input))
        for k, x in given.items()
      },
    )
    self.TAKES_ANY_SHAPE = all(x.TAKES_ANY_SHAPE for x in self.tasks.values())
    self._CheckSharing()

  def _TaskParams(self) -> dict[str, config.InstantiableParams]:
    return {name: x.Copy() for name, x in self.params.task_params.IterParams()}

  def _SharedName(self, weight: core.Weight) -> str | None:
    is_shared = any(_Selects(x, weight) for x in selectors.AsList(self.params.shared))
    return f'tasks.*.{_InTask(weight.path)}' if is_shared else None

  def _CheckSharing(self) -> None:
    owned = [task.Weights() for task in self.tasks.values()]
    shared = [w for w in self.Weights() if sum(w in x for x in map(set, owned)) > 1]
    for selector in selectors.AsList(self.params.shared):
      if not any(_Selects(selector, weight) for weight in shared):
        known = {_InTask(layer.path) for layer in self.Layers()}
        raise errors.ConfigError(
          f'`shared` has {selector!r}, which selects no weight that two tasks have at the '
          f'same path.{errors.Suggest(selector, known, 0)}'
        )

  def _Tasks(self) -> Mapping[str, base_task.BaseTask]:
    return self.tasks

  def _Chosen(self) -> dict[str, base_task.BaseTask]:
    return {k: x for k, x in self.tasks.items() if self.params.only in ('', k)}

  def FProp(self, theta: NestedMap, input_batch: NestedMap) -> Any:
    ((name, batch),) = input_batch.items()
    metrics, per_example = self.tasks[name].FProp(theta.tasks[name], batch)
    common = {k: metrics.pop(k) for k in ['num_samples_in_batch']}
    common |= {k: metrics[k] for k in ['loss'] if k in metrics}
    return common | _Prefixed(name, metrics), per_example

  def CheckInput(self, name: str, source: Any) -> None:
    for key, own in source.sources.items():
      self.tasks[key].CheckInput(f'{name} ({key})', own)
    for weight in (
      w for w in self.Weights() if 'vocab' in (w.axes or ()) and w.is_table
    ):
      users = [
        x for k, x in source.sources.items() if weight in self.tasks[k].Weights()
      ]
      if (
        len({x.tokenizer.Digest() for x in users if getattr(x, 'tokenizer', None)}) > 1
      ):
        raise errors.ConfigError(
          f'Tasks share the table {weight.path}, but their vocabularies differ. Give them '
          'the same tokenizer, or leave that table out of `shared`.'
        )

  def Hooks(self) -> Sequence[Any]:
    return [hook for task in self._Chosen().values() for hook in task.Hooks()]

  def DerivedMetrics(self, means: Mapping[str, float]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, task in self.tasks.items():
      if own := _Within(name, means):
        found |= _Prefixed(name, base_task.Derived(task, own))
    return found

  def DecodeWithTheta(self, theta: NestedMap, input_batch: NestedMap) -> Any:
    ((name, batch),) = input_batch.items()
    try:
      return {name: self.tasks[name].DecodeWithTheta(theta.tasks[name], batch)}
    except base_task.NoDecodeError:
      if self.params.only:
        raise
      errors.NoticeOnce(f'The task {name} has no Decode, and is left out.')
      return {}

  def Decode(self, input_batch: NestedMap) -> Any:
    return self.DecodeWithTheta(self.theta, input_batch)

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, task in self._Chosen().items():
      found |= _Prefixed(name, base_task.DecoderMetrics(task))
    return found

  def PostProcessDecodeOut(
    self, decode_out_dict: Mapping[str, Any], decode_metrics_dict: Mapping[str, Any]
  ) -> Iterator[tuple[Any, Any]]:
    for name, out in decode_out_dict.items():
      own = _Within(name, decode_metrics_dict)
      for key, value in self.tasks[name].PostProcessDecodeOut(out, own) or ():
        yield _Key.Of(name, key), value

  def DecodeFinalize(self, decode_finalize_args: base_task.Decoded) -> None:
    path, pairs = decode_finalize_args
    for name, task in self.tasks.items():
      if own := [(key.original, x) for key, x in pairs if key.task == name]:
        task.DecodeFinalize(base_task.Decoded(path, own))

  def Inference(self) -> Mapping[str, Any]:
    """Subgraphs are `TASK.NAME`; with `only`, they keep their own names."""
    found = {}
    for name, task in self._Chosen().items():
      if type(task).Inference is base_task.BaseTask.Inference and not self.params.only:
        errors.NoticeOnce(f'The task {name} has no Inference, and is left out.')
        continue
      for key, subgraph in task.Inference().items():
        found[key if self.params.only else f'{name}.{key}'] = _From(task, subgraph)
    return found or super().Inference()

  def FrontendParams(self) -> Any:
    found = {name: task.FrontendParams() for name, task in self._Chosen().items()}
    return inference.TaskFrontends.Params().Set(frontends=found, only=self.params.only)


class _Key(str):
  """The key of a decoded output, after the name of its task."""

  task: str
  original: Any

  @classmethod
  def Of(cls, task: str, key: Any) -> '_Key':
    new = cls(
      f'{task}: {key.decode(errors="replace") if isinstance(key, bytes) else key}'
    )
    new.task, new.original = task, key
    return new


def _From(task: base_task.BaseTask, subgraph: Any) -> Any:
  """Returns a task's subgraph as one that takes the whole model's theta."""
  if not isinstance(subgraph, inference.Subgraph):
    return subgraph

  def Call(theta: NestedMap, **feeds: Any) -> Any:
    return task.CallWithTheta(theta.GetItem(task.path), subgraph.fn, **feeds)

  return inference.Subgraph(Call, subgraph.feeds)


def _InTask(path: str) -> str:
  return '.'.join(path.split('.')[2:])


def _Selects(selector: str, weight: core.Weight) -> bool:
  names: list[tuple[str, type | None]] = [(weight.path, None)]
  layer = weight.owner
  while layer.parent:
    names.append((layer.path, type(layer)))
    layer = layer.parent
  return any(selectors.Matches(selector, _InTask(path), cls) for path, cls in names)


def _Prefixed(name: str, values: Mapping[str, _Value]) -> dict[str, _Value]:
  return {f'{name}/{key}': x for key, x in values.items()}


def _Within(name: str, values: Mapping[str, _Value]) -> dict[str, _Value]:
  start = f'{name}/'
  return {k.removeprefix(start): x for k, x in values.items() if k.startswith(start)}


def _NoteUnused(p: config.Params, tasks: Mapping[str, config.Params]) -> None:
  def Changed(group: config.Params, usual: config.Params) -> list[str]:
    names = params_lib.FieldsOf(usual)
    return [k for k in names if k in group and repr(group.Get(k)) != repr(usual.Get(k))]

  learners = {'learner', *optim.Learner.Params().GetKeys()}
  for key in learners.intersection(Changed(p.train, settings.TrainParams())):
    raise errors.ConfigError(
      f'Each task has its own learner: set task.task_params.TASK.train.{key}, and not '
      f'task.train.{key}.'
    )
  unused = {
    f'{group}.{key}'
    for task in tasks.values()
    for group in ('train', 'eval')
    for key in Changed(task.Get(group), task.cls.Params().Get(group))
    if key not in (*learners, *_OWN) and key in p.Get(group)
  }
  if unused:
    errors.NoticeOnce(
      f"The model's settings hold, and not those of its tasks: {', '.join(sorted(unused))}."
    )
