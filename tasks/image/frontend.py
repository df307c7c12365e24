"""Image paths in, class names out."""

import numpy as np

from lingo import config
from lingo.data import tally
from lingo.model import inference
from lingo.tasks.image import pixels


class Labeller(inference.ClassFrontend):
  """Answers the path of an image with its class."""

  READS_FILES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('image_shape', (0, 0, 0), 'What the model takes.')
    pixels.DefineWhiteLevel(p)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    pixels.CheckSettings(params)

  def _Feeds(self, lines: list[str]) -> dict[str, np.ndarray]:
    shape, white = self.params.image_shape, self.params.white_level

    def Read(line: str) -> np.ndarray:
      with tally.Reporting(line):
        return inference.ReadFile(line, lambda x: pixels.Decode(x, shape, white))

    return {'image': np.stack(tally.Each(Read, lines))}
