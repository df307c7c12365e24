import json
import math
import pathlib
import subprocess
import sys

import pytest

from lingo import metrics
from lingo.errors import ConfigError

_FILE = pathlib.Path(__file__).parents[1] / 'reference/functions/metrics.json'
_CASES = json.loads(_FILE.read_text('utf-8'))['cases']


@pytest.mark.parametrize('from_params', [False, True])
@pytest.mark.parametrize('case', _CASES, ids=lambda case: case['class'])
def test_matches_lingvo(case, from_params):
  cls, fields = getattr(metrics, case['class']), case['init']
  metric = cls.Params().Set(**fields).Instantiate() if from_params else cls(**fields)
  for call in case['calls']:
    getattr(metric, call['method'])(*call['args'])
  assert metric.value == pytest.approx(case['value'], abs=1e-7)
  is_empty = not metric.value and not metric.Scalars('m')  # See test_absence.py.
  assert is_empty or metric.Scalars('m') == {'m': metric.value}


def test_average():
  metric = metrics.AverageMetric()
  metric.Update(2.0, 3)
  metric.Update(math.nan, 0)
  assert (metric.value, metric.total_value, metric.total_weight) == (2, 6, 3)
  with pytest.raises(ValueError, match='not -1'):
    metric.Update(1.0, -1)


def test_a_subclass_in_lingvos_style_needs_only_a_value():
  class Mine(metrics.BaseMetric):
    def __init__(self, answer):
      self._answer = answer

    @property
    def value(self):
      return self._answer

  (entry,) = Mine(0.5).Summary('mine').value
  assert (entry.tag, entry.simple_value) == ('mine', 0.5)


def test_constructor_arguments():
  assert metrics.AUCMetric('pr', 5).params == metrics.AUCMetric.Params().Set(
    mode='pr', samples=5
  )
  with pytest.raises(ConfigError, match="Did you mean 'roc'"):
    metrics.AUCMetric(mode='ROC')
  with pytest.raises(AttributeError, match='mode'):
    metrics.AUCMetric(mod='pr')
  with pytest.raises(TypeError, match='at most 0'):
    metrics.AverageMetric(1)


def test_import_loads_no_heavy_package():
  code = 'import sys, lingo.metrics; print(*sys.modules)'
  loaded = subprocess.check_output([sys.executable, '-c', code], text=True).split()
  assert not {'sklearn', 'scipy', 'sacrebleu', 'jiwer', 'tensorflow'} & set(loaded)
