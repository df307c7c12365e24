"""`lingvo.core.program`. Programs drive TPUs, so a schedule is accepted and not used."""

from typing import Any

from lingo import config, errors
from lingo.compat import _refusals
from lingo.model import experiment

__all__ = ['SimpleProgramScheduleForTask']
__getattr__ = _refusals.ForModule(__name__, __all__)


class _Settings(config.Params):
  """Takes any setting, at any depth."""

  def __getattr__(self, name: str) -> Any:
    if name.startswith('_'):
      raise AttributeError(name)
    return [] if name.endswith('programs') else self

  def __setattr__(self, name: str, value: Any) -> None:
    pass


def SimpleProgramScheduleForTask(*args: Any, **kwargs: Any) -> config.Params:
  errors.NoticeOnce(experiment.NO_PROGRAMS)
  return _Settings()
