import json
import math
import pathlib

import numpy as np
import pytest
import tensorflow as tf

from lingo.errors import ConfigError
from lingo.optim import PartitionConfig, TensorPartitioner

_FILE = (
  pathlib.Path(__file__).parents[1] / 'reference/functions/tensor_partitioner.json'
)


@pytest.mark.parametrize('case', json.loads(_FILE.read_text())['cases'])
def test_matches_lingvo(case):
  tensor = tf.reshape(tf.range(math.prod(case['shape']), dtype=tf.int64), case['shape'])
  config = PartitionConfig(case['max_dim_size'], case['partition_size'])
  metadata = TensorPartitioner.partition_metadata(tensor, config)
  assert metadata.split_sizes_per_dim == case['split_sizes_per_dim']
  assert metadata.num_splits_per_dim == case['num_splits_per_dim']
  blocks = TensorPartitioner.partition_tensor(tensor, config)
  assert case['blocks'] == [
    {'shape': list(b.shape), 'first': b.flat[0], 'sum': b.sum()}
    for b in map(np.array, blocks)
  ]
  reformed = TensorPartitioner.reform_tensor(blocks, metadata.num_splits_per_dim)
  np.testing.assert_array_equal(reformed, tensor)


@pytest.mark.parametrize('size', [0, 5])
def test_pieces_must_fit(size):
  with pytest.raises(ConfigError, match='partition_size'):
    PartitionConfig(4, size)
