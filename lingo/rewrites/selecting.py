"""The base of the rewrites that act on selected layers."""

from lingo import config, core, errors
from lingo.core import selectors


class SelectingRewrite(core.Rewrite):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('select', '', 'Class names or path globs: a list, or with commas between.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if not selectors.AsList(params.select):
      raise errors.ConfigError(
        f'{type(self).__name__} needs `select`: a class name, or a glob over paths.'
      )

  def Selected(self, root: core.BaseLayer) -> list[core.BaseLayer]:
    return core.SelectLayers(root, self.params.select)

  def Touched(self, root: core.BaseLayer) -> list[str]:
    return [layer.path for layer in self.Selected(root)]
