"""`lingvo.core.multitask_model`."""

import re

from lingo import config, core, errors
from lingo.compat import _refusals, base_model

__all__ = [
  'RegExSharedVariableModel',
  'SharedEncoderDecoderModel',
  'SharedEncoderModel',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


class SharedEncoderModel(base_model.MultiTaskModel):
  """Every task builds one task's `encoder` as its child `encoder`, with its weights."""

  _PARTS: tuple[str, ...] = ('encoder',)

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    for part in cls._PARTS:
      p.Define(f'{part}_to_share', None, f'The task whose {part} all tasks have.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params.Copy().Set(shared=[*params.shared, *self._PARTS]))

  def _TaskParams(self) -> dict[str, config.InstantiableParams]:
    tasks = super()._TaskParams()
    for part in self._PARTS:
      if (owner := self.params.Get(f'{part}_to_share')) not in tasks:
        raise errors.ConfigError(f'{part}_to_share must be one of {", ".join(tasks)}.')
      for task in tasks.values():
        task.Set(**{part: tasks[owner].Get(part).Copy()})
    return tasks


class SharedEncoderDecoderModel(SharedEncoderModel):
  """The same for `decoder` too."""

  _PARTS = 'encoder', 'decoder'


class RegExSharedVariableModel(base_model.MultiTaskModel):
  """Weights that a rule gives the same name are one."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('variable_renaming_rules', None, 'Pairs of a regex and a format with %s.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    self._unused = {pattern for pattern, _ in params.variable_renaming_rules or ()}
    super().__init__(params)
    for pattern in sorted(self._unused):
      names = [weight.name for weight in self.Weights()]
      raise errors.ConfigError(
        f'The renaming rule {pattern!r} matches no variable name.'
        + errors.Suggest(pattern, names, 5)
      )

  def _SharedName(self, weight: core.Weight) -> str | None:
    name = weight.name.removesuffix('/var')
    for pattern, template in self.params.variable_renaming_rules or ():
      if match := re.match(pattern, name):
        self._unused.discard(pattern)
        return template % match.groups()
    return super()._SharedName(weight)
