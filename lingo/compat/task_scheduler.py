"""`lingvo.core.task_scheduler`. A draw follows from the step, so a resume is exact."""

import math
from collections.abc import Mapping, Sequence

from lingo import config, errors, model
from lingo.compat import _refusals

__all__ = [
  'ConstantScheduler',
  'ExponentialScheduler',
  'PieceWiseScheduler',
  'RoundRobinScheduler',
  'SequentialScheduler',
  'SigmoidScheduler',
  'TaskScheduler',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


class TaskScheduler(model.TaskSchedule):
  """A subclass writes `Sample`, which must be a function of the step."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('weights')
    p.Define('name', 'task_scheduler', 'A label, for the reader of a config.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    for name in 'task_probs', 'tasks', 'task_steps', 'schedule_steps':
      if name in params and not params.Get(name):
        raise errors.ConfigError(f'{type(self).__name__} needs its {name}.')

  def Sample(self, current_step: int) -> str:
    raise errors.ConfigError(f'{type(self).__name__} must define Sample.')

  def Weights(self, step: int) -> Mapping[str, float]:
    if (name := self.Sample(step)) != self.Sample(step):
      raise errors.ConfigError(
        f'{type(self).__name__}.Sample gives two answers for step {step}, so a resume would '
        'differ. To draw at random, define Weights(step) instead.'
      )
    return {name: 1}


class _Drawn(TaskScheduler):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'task_probs', [], 'Pairs of a task and its weight, or (first, last) weights.'
    )
    return p

  def Sample(self, current_step: int) -> str:
    return self.Choose(current_step, [name for name, _ in self.params.task_probs], 0)


class ConstantScheduler(_Drawn):
  def Weights(self, step: int) -> Mapping[str, float]:
    return dict(self.params.task_probs)


class ExponentialScheduler(_Drawn):
  _FIRST = 1

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('alpha', 0, 'The rate at which weights approach the last.')
    return p

  def Weights(self, step: int) -> Mapping[str, float]:
    left = math.exp(-self.params.alpha * step)
    return {k: b + (self._FIRST * a - b) * left for k, (a, b) in self.params.task_probs}


class SigmoidScheduler(ExponentialScheduler):
  _FIRST = 2


class RoundRobinScheduler(TaskScheduler):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('tasks', [], 'The tasks, which take turns in the order of their names.')
    return p

  def Sample(self, current_step: int) -> str:
    return sorted(self.params.tasks)[current_step % len(self.params.tasks)]


class SequentialScheduler(TaskScheduler):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('task_steps', [], 'Pairs of a task and its steps. The last goes on.')
    return p

  def Sample(self, current_step: int) -> str:
    pairs = self.params.task_steps
    return pairs[_Piece([n for _, n in pairs], current_step)][0]


class PieceWiseScheduler(TaskScheduler):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'schedule_steps', [], 'Pairs of a scheduler and its steps. The last goes on.'
    )
    return p

  def _At(self, step: int) -> TaskScheduler:
    pairs = self.params.schedule_steps
    return pairs[_Piece([n for _, n in pairs], step)][0].Instantiate()

  def Sample(self, current_step: int) -> str:
    return self._At(current_step).Sample(current_step)

  def Weights(self, step: int) -> Mapping[str, float]:
    return self._At(step).Weights(step)


def _Piece(lengths: Sequence[int], step: int) -> int:
  return sum(step >= sum(lengths[:i]) for i in range(1, len(lengths)))
