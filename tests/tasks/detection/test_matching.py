import itertools

import numpy as np
import pytest

from lingo.tasks.detection import matching


@pytest.mark.parametrize('seed', range(30))
def test_is_the_best_matching_at_every_cutoff(seed):
  rng = np.random.default_rng(seed)
  iou = rng.uniform(0.5, 1, (5, 5)) * (rng.random((5, 5)) < rng.random())
  stops = rng.integers(1, 6, 5)
  i, j = np.nonzero(iou)
  spans = matching.Match(i, j, iou[i, j], stops)
  for cutoff in range(6):
    kept = iou * (stops > cutoff)[:, None]
    best = max(itertools.permutations(range(5)), key=lambda c: kept[range(5), c].sum())
    now = (spans.start <= cutoff) & (cutoff < spans.stop)
    got = sorted(zip(spans.prediction[now], spans.truth[now], strict=True))
    assert got == [(r, c) for r, c in enumerate(best) if kept[r, c]]
