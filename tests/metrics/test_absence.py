"""A metric with nothing to score reports nothing, and a real 0 is reported."""

import pytest

from lingo import metrics
from lingo.tasks import detection

CLASSES = [getattr(metrics, n) for n in metrics.__all__ if n.endswith('Metric')]
CLASSES.remove(metrics.BaseMetric)


@pytest.mark.parametrize('cls', [*CLASSES, detection.WaymoApMetric])
def test_without_updates(cls):
  assert cls().Scalars('m') == {}
  assert not cls().Summary('m').value


@pytest.mark.parametrize(
  ('cls', 'weightless', 'zero'),
  [
    (metrics.AverageMetric, (5, 0), (0, 1)),
    (metrics.AUCMetric, ([0, 1], [0.1, 0.9], [0, 0]), ([0, 1], [0.9, 0.1])),
    (metrics.CorpusBleuMetric, ('', 'a'), ('b', 'c')),
    (metrics.WordErrorRateMetric, ('', ''), ('a', 'a')),
  ],
)
def test_weight_0_is_not_a_score_of_0(cls, weightless, zero):
  metric = cls()
  metric.Update(*weightless)
  assert (metric.value, metric.Scalars('m')) == (0, {})
  metric.Update(*zero)
  assert metric.Scalars('m')['m'] == 0


def test_a_subclass_with_its_own_state_is_reported():
  class Three(metrics.AverageMetric):
    value = 3.0

  assert Three().Scalars('m') == {'m': 3}
