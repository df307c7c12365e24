import itertools

import hypothesis
import hypothesis.strategies as st
import numpy as np

from lingo.data import batching

LENGTHS = st.lists(st.integers(1, 12), min_size=1, max_size=80).map(np.array)


@hypothesis.given(LENGTHS, st.integers(1, 4))
def test_bounds_equal_exhaustive_search(lengths, most):
  def Cost(bounds):
    return np.array(bounds)[np.searchsorted(bounds, lengths)].sum()

  bounds = batching.BestBounds(np.bincount(lengths), most)
  options = itertools.combinations_with_replacement(
    range(1, max(lengths) + 1), most - 1
  )
  assert len(bounds) <= most
  assert Cost(bounds) == min(Cost([*option, max(lengths)]) for option in options)


@hypothesis.given(LENGTHS)
def test_plans_hold_each_example_once_and_fit(lengths):
  for batcher in (
    batching.BucketBatcher([(6, 4), (3, 8), (2, 12)]),
    batching.PackBatcher([(3, 12)]),
  ):
    plans = batcher.Plans(lengths, 0)
    placed = [i for plan in plans for row in plan.rows for i in row]
    assert sorted(placed) == list(range(len(lengths)))
    assert sum(len(plan.rows) < plan.num_rows for plan in plans) <= 1
    for plan in plans:
      assert (plan.num_rows, plan.length) in batcher.shapes
      assert all(lengths[row].sum() <= plan.length for row in plan.rows)
