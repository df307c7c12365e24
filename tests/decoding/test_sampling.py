import numpy as np
import pytest
import tensorflow as tf

from lingo import decoding

_PROBS = np.array([0.1, 0.4, 0.2, 0.3])


@pytest.mark.parametrize(
  ('options', 'odds'),
  [
    ({}, _PROBS),
    ({'temperature': 0.5}, _PROBS**2),
    ({'temperature': 0.0}, [0, 1, 0, 0]),
    ({'top_k': 3}, [0, 4, 2, 3]),
    ({'top_p': 0.65}, [0, 4, 0, 3]),
  ],
)
def test_draws_follow_the_distribution(options, odds):
  def Step(ids, state, t):
    return tf.tile(tf.math.log([_PROBS]), [500, 1]), state

  seeds, lengths = tf.range(500, dtype=tf.int64), tf.fill([500], 2)
  ids = decoding.Sample(
    Step, (), tf.fill([500, 22], 3), lengths, seeds, **options
  ).numpy()
  assert (ids[:, :2] == 3).all()
  shares = np.bincount(ids[:, 2:].ravel(), minlength=4) / ids[:, 2:].size
  np.testing.assert_allclose(shares, odds / np.sum(odds), atol=0.015)
