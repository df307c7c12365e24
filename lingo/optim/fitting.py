"""Fits a learning-rate schedule to a run of another length."""

import logging

from lingo import config
from lingo.optim import schedules

_WARMUP_PARTS = 5

_log = logging.getLogger(__name__)


def Warmup(steps: int, total: int) -> int:
  """A warm-up takes a fifth of its run at most."""
  return min(steps, max(1, total // _WARMUP_PARTS), total)


def Fit(p: config.InstantiableParams, steps: int) -> None:
  """Moves a schedule's end to `steps`, and its decay in proportion."""
  end = next(
    (name for name in ('total_steps', 'decay_end') if getattr(p, name, 0)), None
  )
  if end and not getattr(p, 'cyclical', False):
    if getattr(p, 'decay_start', 0):
      p.decay_start = p.decay_start * steps // p.Get(end)
    p.Set(**{end: steps})
  elif not issubclass(
    p.cls, schedules.Constant | schedules.TransformerSchedule | schedules.SqrtDecay
  ):
    _log.warning(
      f'This {p.cls.__name__} has no one end to move, so it is not fitted to the '
      f'{steps:,} steps of the run.'
    )
    return
  for name in 'warmup_steps', 'warmup':
    if name in p:
      ShortenWarmup(p, Warmup(p.Get(name), steps), name)


def ShortenWarmup(
  p: config.InstantiableParams, steps: int, name: str = 'warmup_steps'
) -> config.InstantiableParams:
  """Keeps the peak, which in some schedules would rise as the warm-up shrinks."""
  if steps != (was := p.Get(name)):
    if issubclass(p.cls, schedules.TransformerSchedule):
      p.model_dim = round(p.model_dim * (steps / was) ** (2 * p.decay_factor))
    elif issubclass(p.cls, schedules.SqrtDecay):
      p.multiplier *= (steps / was) ** 0.5
  return p.Set(**{name: steps})
