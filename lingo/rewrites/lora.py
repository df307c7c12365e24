"""LoRA: trains low-rank adapters in the place of a model's weights."""

from collections.abc import Mapping
from typing import Any

from lingo import config, core, errors, layers
from lingo.layers import lora
from lingo.rewrites import replace

_ADAPTED: dict[type, Any] = {
  layers.FCLayer: layers.LoraProjectionLayer,
  layers.ProjectionLayer: layers.LoraProjectionLayer,
  layers.MultiHeadedProjectionLayer: layers.LoraMultiHeadedProjectionLayer,
}


class Lora(replace.Replace):
  """Replaces the selected projections with adapted ones, and freezes all else."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('new_class').Set(select='**.query,**.value')
    p.Define('rank', 8, 'The inner width of each adapter.')
    p.Define('alpha', 16.0, 'Adapters are scaled by alpha / rank.')
    p.Define('train_also', [], 'Selectors of weights that are not frozen: a new head.')
    return p

  def _NewDefaults(self, old: core.BaseLayer) -> config.InstantiableParams:
    if type(old) not in _ADAPTED:
      raise errors.ConfigError(
        f'Lora cannot adapt {old}. It adapts {", ".join(c.__name__ for c in _ADAPTED)}: '
        'select those, as in `**.query` or `**.fc[*]`.'
      )
    p = self.params
    return _ADAPTED[type(old)].Params().Set(rank=p.rank, alpha=p.alpha)

  def Finish(self, root: core.BaseLayer) -> None:
    super().Finish(root)
    weights = root.Weights()
    kept = {*core.SelectWeights(weights, self.params.train_also), *_Adapters(root)}
    for weight in weights:
      weight.trainable &= weight in kept


def _Adapters(root: core.BaseLayer) -> list[core.Weight]:
  return [weight for layer in root.Layers() for weight in lora.Adapters(layer)]


def MergedValues(root: core.BaseLayer, values: Mapping[str, Any]) -> dict[str, Any]:
  """Given the weights of `root` by path, returns those of it without adapters."""
  dropped = {weight.path for weight in _Adapters(root)}
  merged = {w.path: values[w.path] for w in root.Weights() if w.path not in dropped}
  for layer in root.Layers():
    if isinstance(layer, lora.Adapted):
      theta = layer.MapWeights(lambda weight: values[weight.path])
      merged[layer.OwnWeights()['w'].path] = layer.MergedWeight(theta)
  return merged
