"""Placement from the config: a device index and a pipeline stage for selected layers."""

from lingo import config, core
from lingo.core import building


class Place(core.Rewrite):
  """Assigns the selected layers. Of two that set the same field, the later wins."""

  ORDER = building.PLACEMENT

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('select', '', 'Class names or path globs. Default: the whole model.')
    p.Define('method', '', 'If set, only calls of this method are assigned.')
    p.Define('index', None, "The device. None inherits; in the end it is the stage's.")
    p.Define('stage', None, 'The pipeline stage. None inherits.')
    return p

  def Finish(self, root: core.BaseLayer) -> None:
    p = self.params
    for layer in self._Selected(root):
      core.PlaceLayer(layer, index=p.index, stage=p.stage, method=p.method)

  def Touched(self, root: core.BaseLayer) -> list[str]:
    return [layer.path for layer in self._Selected(root)]

  def _Selected(self, root: core.BaseLayer) -> list[core.BaseLayer]:
    return core.SelectLayers(root, self.params.select) or [root]
