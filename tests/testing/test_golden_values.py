"""Literals and golden files, under both test runners."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from absl import flags

from lingo import errors, testing
from lingo.core import NestedMap

_IMPORT = 'from lingo.testing import CompareToGoldenSingleFloat as Compare\n'
_SUITE = """
from lingo import core, layers, testing

class LayerTest(testing.TestCase):
  def testEval(self):
    layer = layers.DropoutLayer.Params().Set(keep_prob=0.5).Instantiate()
    with self.SetEval(True):
      testing.CompareToGoldenSingleFloat(self, 1.0, layer.FPropDefaultTheta(2.5))
    self.assertGolden(core.NestedMap(a=[1.5]))

def test_fixture(golden):
  golden('one')
  golden('two')

if __name__ == '__main__':
  testing.main()
"""


@pytest.fixture(autouse=True)
def update(monkeypatch):
  """Call it to turn --update_goldens on or off. It starts off."""
  monkeypatch.delenv('CI', raising=False)

  def Set(value=True):
    monkeypatch.setattr(flags.FLAGS['update_goldens'], 'value', value)

  Set(False)
  return Set


def _Run(tmp_path, source):
  file = tmp_path / 'script.py'
  file.write_bytes((_IMPORT + source).encode())
  runpy.run_path(str(file))
  return file.read_bytes().decode().removeprefix(_IMPORT)


def test_a_float_is_compared():
  testing.CompareToGoldenSingleFloat(None, 5.146667, tf.constant([5.1466667]))
  for golden, value, message in [
    (5.146667, 5.147, 'The golden is 5.146667, and the value is 5.147'),
    (None, 1.0, 'There is no golden'),
    (1.0, np.nan, 'one finite number'),
    (1.0, [1.0, 1.0], 'one finite number'),
  ]:
    with pytest.raises(AssertionError, match=message):
      testing.CompareToGoldenSingleFloat(None, golden, value)


def test_only_literals_that_differ_are_rewritten(tmp_path, update):
  update()
  template = (
    "x = 'é 1.0'; Compare(None, {}, 1 / 3)  # 1.0\r\n"
    'Compare(None, 2.00000001, 2)\r\n'
    'for _ in range(2):\r\n  Compare(\r\n    None,\r\n    v1={},\r\n    v2=-1e-9, atol=0)'
  )
  after = _Run(tmp_path, template.format('-1.0', 'None'))
  assert after == template.format('0.3333333', '-1e-09')


@pytest.mark.parametrize(
  ('source', 'message'),
  [
    ('want = 1.0\nCompare(None, want, 2.0)', 'must be a number or None'),
    ('for x in (1, 2): Compare(None, 1.0, x)', 'One literal cannot be both'),
    ('Compare(None, 1.0, 2); Compare(None, 1.0, 3)', 'no other golden on its line'),
  ],
)
def test_what_cannot_be_rewritten_fails(tmp_path, update, source, message):
  update()
  with pytest.raises(AssertionError, match=message):
    _Run(tmp_path, source)
  assert (tmp_path / 'script.py').read_text() == _IMPORT + source


def test_updating_is_refused_in_ci(tmp_path, update, monkeypatch):
  update()
  monkeypatch.setenv('CI', '1')
  with pytest.raises(errors.UserError, match='not updated in CI'):
    testing.CompareToGoldenFile(tmp_path / 'golden', 'text')
  assert not any(tmp_path.iterdir())


_VALUE = NestedMap(
  x=np.array([[0.1, np.nan], [np.inf, 4]], np.float32),
  more=[np.arange(2), NestedMap(name=np.array([b'\xff', b'a']), none=None)],
  low=tf.constant([1.5], tf.bfloat16),
)


@pytest.mark.parametrize(
  ('golden_value', 'other', 'message'),
  [
    ('a\nb\n', 'a\nc\n', r'-b\n\+c'),
    (
      _VALUE,
      _VALUE | {'x': _VALUE.x * 2},
      r'value.x differs in 2 of 4 .* was 0.1, and is 0.2',
    ),
    (_VALUE, _VALUE | {'x': _VALUE.x[0]}, r'was float32\[2, 2\], and is float32\[2\]'),
    (_VALUE, _VALUE | {'y': 1}, 'value.y is new'),
    (_VALUE, {'x': _VALUE.x}, r'value.more\[1\].name is gone'),
    (np.array([10**17]), np.array([10**17 + 1]), 'differs in 1 of 1'),
  ],
)
def test_files(tmp_path, update, golden_value, other, message):
  file = tmp_path / 'golden'
  with pytest.raises(AssertionError, match='It is missing'):
    testing.CompareToGoldenFile(file, golden_value)
  update()
  testing.CompareToGoldenFile(file, golden_value)
  update(False)
  testing.CompareToGoldenFile(file, golden_value)
  with pytest.raises(AssertionError, match=message):
    testing.CompareToGoldenFile(file, other)


def test_an_update_leaves_a_file_that_is_within_tolerance(tmp_path, update):
  update()
  for value in (1.0, 1.000001):
    testing.CompareToGoldenFile(tmp_path / 'golden', value)
  assert '[1.0]' in (tmp_path / 'golden').read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
  ('runner', 'more'),
  [([], []), (['-m', 'pytest'], ['test_fixture.2.txt', 'test_fixture.txt'])],
  ids=['absltest', 'pytest'],
)
def test_a_users_suite(tmp_path, runner, more):
  file = tmp_path / 'my_test.py'
  file.write_text(_SUITE)

  def Status(*args, **env):
    command = [sys.executable, *runner, file, *args]
    return subprocess.run(command, cwd=tmp_path, env=os.environ | env).returncode

  assert Status() != 0
  assert Status('--update_goldens', CI='true') != 0
  assert file.read_text() == _SUITE
  assert Status('--update_goldens') == 0
  assert file.read_text() == _SUITE.replace('1.0', '2.5')
  written = sorted(path.name for path in (tmp_path / 'goldens/my_test').iterdir())
  assert written == ['LayerTest.testEval.json', *more]
  assert Status() == 0
