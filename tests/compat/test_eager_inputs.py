"""Inputs that import TensorFlow itself are eager programs, and keep that meaning."""

import itertools

import numpy as np
import tensorflow as tf

from lingo import core
from lingo.compat import base_input_generator, py_utils


def _Take(cls, count):
  batches = cls.Params().Instantiate().TrainBatches()
  return [d.batch.x.tolist() for d in itertools.islice(batches, count)]


def test_a_table_is_drawn_once(caplog):
  class Table(base_input_generator.BaseInputGenerator):
    def __init__(self, params):
      super().__init__(params)
      self._table, self._rows = tf.random.normal([2, 1]), itertools.cycle([0, 1])

    def _InputBatch(self):
      return py_utils.NestedMap(x=self._table[self._rows.__next__()])

  a, b, c, d = _Take(Table, 4)
  assert a == c != b == d
  assert 'Table runs eagerly' in caplog.text


def test_preprocessing_sees_python_state_change():
  class Late(base_input_generator.BaseInputGenerator):
    _count = 0

    def _InputBatch(self):
      self._count += 1
      return py_utils.NestedMap(x=np.float32([1]))

    def _PreprocessInputBatch(self, batch):
      return py_utils.NestedMap(x=batch.x * (2 if self._count > 3 else 1))

  assert _Take(Late, 5) == [[1], [1], [1], [2], [2]]


def test_keyed_draws_need_no_notice_and_cluster_is_a_free_name(caplog):
  class Keyed(base_input_generator.BaseInputGenerator):
    def __init__(self, params):
      super().__init__(params)
      self.cluster = 5

    def _InputBatch(self):
      return py_utils.NestedMap(x=self.cluster + core.RandomUniform([1]))

  (a,), (b,) = _Take(Keyed, 2)
  assert a != b and int(a) == int(b) == 5
  assert 'eagerly' not in caplog.text
