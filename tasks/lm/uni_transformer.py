"""GShard's decoder-only model, from dense or expert blocks."""

from collections.abc import Mapping

from lingo import config, layers
from lingo.tasks.lm.model import LanguageModel


class UniTransformer(LanguageModel):
  """A `LanguageModel` whose stack comes from a builder, with a relative bias for positions.

  `softmax` has the label smoothing. An `EntmaxSoftmax` there gives the entmax loss.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('stack').Set(position_emb=None)
    p.Define('builder', layers.TransformerBuilder.Params(), 'Makes the stack.')
    p.Define('num_layers', 0, 'The number of layers.')
    p.Define(
      'layer_kinds', ['dense'], "'dense' or 'moe'; the layers take these in turn."
    )
    p.softmax.use_bias = False
    return p

  def _StackParams(self) -> config.InstantiableParams:
    p = self.params
    return p.builder.Instantiate().Stack(p.model_dim, p.num_layers, p.layer_kinds)

  def DerivedMetrics(self, means: Mapping[str, float]) -> dict[str, float]:
    is_likelihood = not isinstance(self.softmax, layers.EntmaxSoftmax)
    return super().DerivedMetrics(means) if is_likelihood else {}
