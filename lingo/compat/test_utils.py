"""`lingvo.core.test_utils`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from lingo import core, testing
from lingo.compat import _adapting, _refusals
from lingo.testing import CompareToGoldenSingleFloat, main

__all__ = ['CompareToGoldenSingleFloat', 'TestCase', 'main']
__getattr__ = _refusals.ForModule(__name__, __all__)


class TestCase(testing.TestCase, _adapting.Adapter, adapts=testing.TestCase):
  """In a module that has `lingo.compat.tf`, each test runs in a graph, as in Lingvo.

  Elsewhere tests run eagerly, and `session` is a real one inside a `tf.Graph`.
  """

  def setUp(self) -> None:
    super().setUp()
    ported = sys.modules.get('lingo.compat.tf')
    homes = (vars(sys.modules.get(cls.__module__, sys)) for cls in type(self).__mro__)
    if ported and any(names.get('tf') is ported for names in homes):
      self.enter_context(tf.Graph().as_default())
      tf.compat.v1.set_random_seed(0)
      core.GetOrCreateGlobalStepVar()

  @contextlib.contextmanager
  def session(
    self, graph: tf.Graph | None = None, *args: Any, **kwargs: Any
  ) -> Iterator[Any]:
    """Its graph's global step starts at 0."""
    inside = graph.as_default() if graph else contextlib.nullcontext()
    with inside, super().session(graph, *args, **kwargs) as session:
      if not tf.executing_eagerly():
        session.run(core.GetOrCreateGlobalStepVar().initializer)
      yield session
