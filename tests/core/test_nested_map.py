import copy

import numpy as np
import pytest
import tensorflow as tf

from lingo import core, errors
from lingo.core import NestedMap


def test_traversal_and_paths():
  m = NestedMap(z=(1, 2), a=[NestedMap(b=3), 4], empty=[])
  assert m.FlattenItems() == [('a[0].b', 3), ('a[1]', 4), ('z', (1, 2))]
  assert m.Pack([5, 6, 7]) == NestedMap(z=7, a=[NestedMap(b=5), 6], empty=[])
  assert m.Filter(lambda v: v == 4) == NestedMap(a=[4], empty=[])
  assert m.Has('a[0].b') and not m.Has('a[2]') and m.Get('a[0].b.c', 9) == 9
  other = NestedMap()
  other.Set('a[0].c.d', 8)
  assert m.Union(other).GetSlice(['a[0]']).ToNestedDict() == {
    'a': [{'b': 3, 'c': {'d': 8}}]
  }
  assert m == copy.deepcopy(m) and m.a[0] == {'b': 3}


@pytest.mark.parametrize('key', ['a b', 3, 'Flatten', 'items'])
def test_bad_keys(key):
  with pytest.raises(ValueError, match='key'):
    NestedMap()[key] = 1


def test_works_in_tensorflow():
  double = tf.function(lambda m: m.Transform(lambda x: 2 * x))
  dataset = tf.data.Dataset.from_tensor_slices(
    NestedMap(a=[1, 2], b=NestedMap(c=[3, 4]))
  )
  batch = next(iter(dataset.map(double).batch(2)))
  assert tf.nest.map_structure(lambda x: x.numpy().tolist(), batch).b.c == [6, 8]


def test_arrays_round_trip(tmp_path):
  arrays = NestedMap(
    text=np.array([b'a', 'ü'.encode()], object),
    low=[np.array([1.5, -2], tf.bfloat16.as_numpy_dtype)],
    count=np.array(3),
  )
  prefix = tmp_path / 'a [b]*' / 'arrays'
  prefix.parent.mkdir()
  core.WriteNpArrays(prefix, arrays)
  read = core.ReadNpArrays(
    prefix, NestedMap(text=tf.string, low=[tf.bfloat16], count=np.int64)
  )
  for a, b in zip(arrays.Flatten(), read.Flatten(), strict=True):
    assert (a.dtype, a.tolist()) == (b.dtype, b.tolist())
  with pytest.raises(errors.DataError, match='is int64'):
    core.ReadNpArrays(prefix, NestedMap(count=tf.int32))


def test_reads_lingvos_checkpoint(reference):
  expected, dtypes = np.load(reference / 'params-text/arrays.npz'), NestedMap()
  for key in sorted(expected):
    dtypes.Set(key, expected[key].dtype)
  for key, value in core.ReadNpArrays(
    reference / 'params-text/arrays', dtypes
  ).FlattenItems():
    assert value.tolist() == expected[key].tolist()


def test_shape_helpers():
  assert core.PadOrTrimTo([[1, 2, 3]], [2, 2], 9).numpy().tolist() == [[1, 2], [9, 9]]
  with pytest.raises(ValueError, match='shape'):
    core.HasShape(tf.zeros([2, 3]), [-1, 4])
  assert core.HasRank(tf.zeros([2, 3]), 2).shape == [2, 3]
  with pytest.raises(ValueError, match='Expected the shape'):
    core.HasRank(tf.zeros([2, 3]), 3)
  check = tf.function(
    lambda x: core.HasShape(x, [2]), input_signature=[tf.TensorSpec([None])]
  )
  assert check([1.0, 2.0]).shape == [2]
  with pytest.raises(tf.errors.InvalidArgumentError):
    check([1.0])
