"""Draws attention in TensorBoard."""

import numpy as np
import tensorflow as tf

from lingo import metrics

_PIXELS_PER_CELL = 12


class AttentionPicture(metrics.BaseMetric):
  """Shows the first matrix that it is given: a row for each target piece."""

  def _Start(self) -> None:
    self._matrix: np.ndarray | None = None

  def Update(self, matrix: np.ndarray) -> None:
    if self._matrix is None:
      self._matrix = np.asarray(matrix, np.float32)

  def Scalars(self, name: str) -> dict[str, float]:
    return {}

  def WriteSummaries(self, name: str, step: int) -> None:
    if self._matrix is not None:
      pixels = np.kron(self._matrix, np.ones([_PIXELS_PER_CELL] * 2))
      tf.summary.image(name, (pixels / pixels.max())[None, :, :, None], step)
