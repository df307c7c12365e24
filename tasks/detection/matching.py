"""Matches predictions to ground truth at every score cutoff.

A matching changes only at the cutoffs where a prediction drops out. It is therefore
kept as spans: a pair, and the run of cutoffs over which it is matched.
"""

from typing import NamedTuple

import numpy as np

from lingo.errors import ImportExtra


class Spans(NamedTuple):
  """`prediction[k]` matches `truth[k]` at the cutoffs `start[k] <= c < stop[k]`."""

  prediction: np.ndarray
  truth: np.ndarray
  start: np.ndarray
  stop: np.ndarray


def Match(
  prediction: np.ndarray, truth: np.ndarray, iou: np.ndarray, stops: np.ndarray
) -> Spans:
  """Returns the one-to-one matchings of greatest total IoU.

  Args:
    prediction: For each allowed pair, the index of its prediction.
    truth: The index of its ground truth.
    iou: Its IoU.
    stops: For each prediction, the first cutoff that drops it.
  """
  alone = (np.bincount(prediction)[prediction] == 1) & (np.bincount(truth)[truth] == 1)
  sure = prediction[alone]
  spans = [np.stack([sure, truth[alone], np.zeros_like(sure), stops[sure]])]
  if not alone.all():
    assign = ImportExtra('scipy.optimize', 'detection').linear_sum_assignment
    rows, row = np.unique(prediction[~alone], return_inverse=True)
    columns, column = np.unique(truth[~alone], return_inverse=True)
    weights = np.zeros((len(rows), len(columns)))
    weights[row, column] = np.round(iou[~alone] * 1e6)
    start = 0
    while (kept := np.flatnonzero(stops[rows] > start)).size:
      i, j = assign(weights[kept], maximize=True)
      allowed = weights[kept[i], j] > 0
      matched = rows[kept[i[allowed]]]
      # A matching stays the best until one of its own predictions drops out.
      stop = stops[matched].min()
      span = np.broadcast_arrays(matched, columns[j[allowed]], start, stop)
      spans.append(np.stack(span))
      start = stop
  return Spans(*np.concatenate(spans, 1))
