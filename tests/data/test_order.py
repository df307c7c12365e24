import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from lingo.data import order


@pytest.mark.parametrize('size', [1, 2, 1000, 65_537, 100_003])
def test_permutes_and_seeks(size):
  whole = order.Permute(np.arange(size), size, 7)
  np.testing.assert_array_equal(np.sort(whole), np.arange(size))
  np.testing.assert_array_equal(
    order.Permute(np.array([size - 1]), size, 7), whole[-1:]
  )


@pytest.mark.parametrize('size', [50_000, 100_003])
def test_orders_look_random(size):
  first, second = (order.Permute(np.arange(size), size, key) for key in (1, 2))
  for other in (np.arange(size), np.roll(first, 1), second):
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.02


def test_seed_and_epoch_are_not_added():
  assert (
    len({order.Key(seed, epoch) for seed in range(20) for epoch in range(20)}) == 400
  )


@hypothesis.given(
  st.lists(st.sampled_from([0, 0.01, 0.2, 1, 7]), min_size=1, max_size=5).filter(any),
  st.integers(0, 10**10),
)
def test_interleaving_is_even_and_seekable(weights, start):
  mix = order.Interleaving(weights)
  counts = np.bincount(mix.Sources(start, start + 500), minlength=len(weights))
  np.testing.assert_array_equal(mix.Counts(start) + counts, mix.Counts(start + 500))
  assert np.abs(counts - 500 * np.array(weights) / sum(weights)).max() <= len(weights)
  assert not counts[np.array(weights) == 0].any()
