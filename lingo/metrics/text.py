"""What the metrics of text share."""

import numpy as np

from lingo.metrics.base import BaseMetric

Text = str | bytes


def AsText(text: Text) -> str:
  """Returns a str. Broken UTF-8 in a model's output is replaced, not refused."""
  if isinstance(text, np.ndarray) and not text.ndim:
    text = text.item()
  if isinstance(text, bytes):
    return text.decode('utf-8', 'replace')
  if not isinstance(text, str):
    raise TypeError(f'Update takes one string at a time, not a {type(text).__name__}.')
  return text


class TextPairMetric(BaseMetric):
  """Keeps references and hypotheses, to score them as one corpus."""

  def _Start(self) -> None:
    self._refs: list[str] = []
    self._hyps: list[str] = []

  def Update(self, ref_str: Text, hyp_str: Text) -> None:
    """Adds one reference and the hypothesis for it."""
    ref, hyp = AsText(ref_str), AsText(hyp_str)
    self._refs.append(ref)
    self._hyps.append(hyp)

  def _IsEmpty(self) -> bool:
    return not self._refs
