"""Which task of several takes each training step."""

import math
from collections.abc import Mapping, Sequence

from lingo import config, errors
from lingo.data import order
from lingo.optim import schedules


class TaskSchedule(config.Configurable):
  """Draws a task for each step, by weights. With none, the tasks take turns.

  The choice is a function of the step and the seed. A subclass writes `Weights`.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('weights', {}, 'By task, a number or the Params of a schedule.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._weights = {
      name: x.Instantiate() if isinstance(x, config.InstantiableParams) else x
      for name, x in getattr(params, 'weights', {}).items()
    }

  def Weights(self, step: int) -> Mapping[str, float]:
    """Returns each task's relative chance. One that is left out has none."""
    return {
      name: x if isinstance(x, int | float) else float(schedules.ValueAt(x, step))
      for name, x in self._weights.items()
    }

  def Choose(self, step: int, names: Sequence[str], seed: int) -> str:
    if not (weights := self.Weights(step)):
      return names[step % len(names)]
    for name in sorted(weights.keys() - set(names)):
      raise errors.ConfigError(
        f'The task schedule names {name!r}, which is no task with a training input.'
        + errors.Suggest(name, names)
      )
    total = sum(weights.values())
    if min(weights.values()) < 0 or not 0 < total < math.inf:
      raise errors.ConfigError(
        f"The tasks' weights must be 0 or more, and not all 0; at step {step} they are "
        f'{dict(weights)}.'
      )
    left = total * order.Key(seed, 'task', step) / 2**63
    possible = sorted(name for name, weight in weights.items() if weight)
    for name in possible[:-1]:
      if (left := left - weights[name]) < 0:
        return name
    return possible[-1]
