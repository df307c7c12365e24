"""The base class of tests, for pytest and absltest alike."""

import contextlib
import inspect
from typing import Any

import tensorflow as tf

from lingo import core
from lingo.testing import golden_files

main = tf.test.main


class TestCase(tf.test.TestCase):
  """TensorFlow's `TestCase`, with goldens. Each test starts at global step 0."""

  test_session = None  # A deprecated helper, which runners would take for a test.

  def setUp(self) -> None:
    super().setUp()
    if tf.executing_eagerly():
      core.GetOrCreateGlobalStepVar().assign(0)

  def SetEval(self, mode: bool) -> contextlib.AbstractContextManager[Any]:
    """Turns evaluation mode on or off for a `with` block."""
    return core.SetEval(mode)

  def assertGolden(self, value: Any, name: str = '', **tolerances: float) -> None:
    """Compares text, an array or a NestedMap with a file named after this test."""
    __tracebackhide__ = True
    if '_goldens' not in vars(self):
      test = f'{type(self).__name__}.{self._testMethodName}'
      self._goldens = golden_files.GoldensOfTest(inspect.getfile(type(self)), test)
    self._goldens.Compare(value, name, **tolerances)
