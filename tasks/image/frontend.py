"""Image paths in, class names out."""

import numpy as np

from lingo import config, model
from lingo.model import inference
from lingo.tasks.image import pixels


class Labeller(model.Frontend):
  """Answers the path of an image with its class. A blank line gives a blank line."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('image_shape', (0, 0, 0), 'What the model takes.')
    p.Define('class_names', [], 'The name of each label.')
    p.Define('top_k', 0, 'If set, list so many classes, each with its probability.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._RequireAtLeast('top_k', 0)

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    images = [self._Read(line) for line in lines if line.strip()]
    rows = iter(run('default', image=np.stack(images))['probs'] if images else ())
    return [self._Describe(next(rows)) if line.strip() else '' for line in lines]

  def _Read(self, line: str) -> np.ndarray:
    return inference.ReadFile(line, lambda x: pixels.Decode(x, self.params.image_shape))

  def _Describe(self, probs: np.ndarray) -> str:
    p = self.params
    ranked = np.argsort(-probs, kind='stable')
    if not p.top_k:
      return p.class_names[ranked[0]]
    return '\t'.join(f'{p.class_names[i]}\t{probs[i]:.4f}' for i in ranked[: p.top_k])
