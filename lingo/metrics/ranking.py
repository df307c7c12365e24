"""Scores that need all their samples at once: areas under curves, and correlations."""

import collections
import math

import numpy as np
import numpy.typing as npt

from lingo.config import InstantiableParams
from lingo.errors import ImportExtra
from lingo.metrics import curves
from lingo.metrics.base import BaseMetric

_CORRELATIONS = {
  'pearson': 'pearsonr',
  'spearman': 'spearmanr',
  'kendalltau': 'kendalltau',
}


class _SampleMetric(BaseMetric):
  """Keeps rows of numbers."""

  _POSITIONAL = ('mode', 'samples')

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('samples', -1, 'If positive, only the latest so many samples count.')
    return p

  def _Start(self) -> None:
    limit = self.params.samples if self.params.samples > 0 else None
    self._rows: collections.deque[tuple[float, ...]] = collections.deque(maxlen=limit)

  def _Append(self, **columns: npt.ArrayLike) -> None:
    flat = {k: np.asarray(x, np.float64).ravel().tolist() for k, x in columns.items()}
    if len({len(x) for x in flat.values()}) > 1:
      lengths = ', '.join(f'{len(x)} of {k}' for k, x in flat.items())
      raise ValueError(f'{type(self).__name__} needs equal lengths, but got {lengths}.')
    self._rows.extend(zip(*flat.values(), strict=True))

  def _IsEmpty(self) -> bool:
    return not self._rows

  def _Columns(self, count: int) -> np.ndarray:
    return np.array(self._rows).reshape(-1, count).T


class AUCMetric(_SampleMetric):
  """The area under the ROC curve, or average precision. It is 0 where undefined."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('mode', 'roc', "'roc' or 'pr'.")
    return p

  def _Start(self) -> None:
    super()._Start()
    self._RequireChoice('mode', ('roc', 'pr'))

  def Update(
    self, label: npt.ArrayLike, prob: npt.ArrayLike, weight: npt.ArrayLike | None = None
  ) -> None:
    """Adds labels, each 0 or 1, and the scores given to class 1."""
    if not np.isin(label, (0, 1)).all():
      raise ValueError(f'AUCMetric needs labels of 0 or 1, not {np.unique(label)}.')
    if weight is None:
      weight = np.ones(np.shape(label))
    self._Append(label=label, prob=prob, weight=weight)

  @property
  def value(self) -> float:
    label, prob, weight = self._Columns(3)
    if not np.isfinite(prob).all():
      return math.nan
    if not self._Defined(label, weight):
      return 0.0
    sklearn = ImportExtra('sklearn.metrics', 'metrics')
    roc = self.params.mode == 'roc'
    score = sklearn.roc_auc_score if roc else sklearn.average_precision_score
    return float(score(label, prob, sample_weight=weight))

  def WriteSummaries(self, name: str, step: int) -> None:
    """Writes the precision-recall curve, at 101 thresholds across the scores."""
    label, prob, weight = self._Columns(3)
    if not (np.isfinite(prob).all() and self._Defined(label, weight)):
      return
    thresholds = np.linspace(min(prob.min(), 0), max(prob.max(), 1), 101)
    bins = np.searchsorted(thresholds, prob, side='right') - 1
    tp, fp = (
      np.bincount(bins, weight * (label == k), 101)[::-1].cumsum()[::-1] for k in (1, 0)
    )
    precision = np.divide(tp, tp + fp, out=np.ones(101), where=tp + fp > 0)
    curves.WritePrecisionRecall(
      f'{name}/pr', step, precision, tp / tp[0], tp, fp, tp[0] - tp, fp[0] - fp
    )

  def _IsEmpty(self) -> bool:
    label, prob, weight = self._Columns(3)
    return bool(np.isfinite(prob).all()) and not self._Defined(label, weight)

  def _Defined(self, label: np.ndarray, weight: np.ndarray) -> bool:
    needed = {0, 1} if self.params.mode == 'roc' else {1}
    return needed <= set(label[weight > 0])


class CorrelationMetric(_SampleMetric):
  """The correlation of predictions with targets. It is NaN where undefined."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('mode', 'pearson', "'pearson', 'spearman' or 'kendalltau' (tau-b).")
    return p

  def _Start(self) -> None:
    super()._Start()
    self._RequireChoice('mode', tuple(_CORRELATIONS))

  def Update(self, target: npt.ArrayLike, pred: npt.ArrayLike) -> None:
    self._Append(target=target, pred=pred)

  @property
  def value(self) -> float:
    columns = self._Columns(2)
    if any(len(np.unique(x)) < 2 for x in columns):
      return math.nan
    stats = ImportExtra('scipy.stats', 'metrics')
    return float(getattr(stats, _CORRELATIONS[self.params.mode])(*columns).statistic)
