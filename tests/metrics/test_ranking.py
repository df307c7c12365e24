import math

import pytest

from lingo import metrics


def test_auc_keeps_the_latest_samples():
  metric = metrics.AUCMetric(samples=2)
  metric.Update([1, 0], [0.1, 0.9])
  assert metric.value == 0
  metric.Update([1, 0], [0.8, 0.2])
  assert metric.value == 1


@pytest.mark.parametrize(
  ('mode', 'labels'), [('roc', []), ('roc', [1, 1]), ('pr', [0])]
)
def test_an_undefined_auc_is_zero(mode, labels, summaries):
  metric = metrics.AUCMetric(mode)
  metric.Update(labels, [0.5] * len(labels))
  assert metric.value == 0
  assert not summaries(metric)


def test_auc_refuses_bad_input():
  with pytest.raises(ValueError, match='2 of label, 1 of prob'):
    metrics.AUCMetric().Update([0, 1], [0.5])
  with pytest.raises(ValueError, match='0 or 1'):
    metrics.AUCMetric().Update([0, 2], [0.5, 0.5])


def test_auc_curve(summaries):
  metric = metrics.AUCMetric('pr')
  metric.Update([1, 0, 1, 0], [0.9, 0.7, 0.3, 0.1], [3, 1, 1, 2])
  # tp, fp, tn, fn, precision and recall at the threshold 0.5.
  assert summaries(metric)['m/pr'][:, 50].tolist() == [3, 1, 2, 1, 0.75, 0.75]


def test_correlation_with_a_constant_is_nan():
  metric = metrics.CorrelationMetric()
  assert math.isnan(metric.value)
  metric.Update([1, 2], [3, 3])
  assert math.isnan(metric.value)
