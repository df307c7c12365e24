"""Image paths in, class names out."""

import numpy as np

from lingo import config
from lingo.model import inference
from lingo.tasks.image import pixels


class Labeller(inference.ClassFrontend):
  """Answers the path of an image with its class."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('image_shape', (0, 0, 0), 'What the model takes.')
    return p

  def _Feeds(self, lines: list[str]) -> dict[str, np.ndarray]:
    return {'image': np.stack([self._Read(line) for line in lines])}

  def _Read(self, line: str) -> np.ndarray:
    return inference.ReadFile(line, lambda x: pixels.Decode(x, self.params.image_shape))
