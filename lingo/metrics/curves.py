"""Writes curves for TensorBoard."""

import numpy as np


def WritePrecisionRecall(
  tag: str,
  step: int,
  precision: np.ndarray,
  recall: np.ndarray,
  tp: np.ndarray,
  fp: np.ndarray,
  fn: np.ndarray,
  tn: np.ndarray,
) -> None:
  """Writes to the "PR Curves" tab. Each array has an entry per rising threshold."""
  import tensorflow as tf
  from tensorboard.plugins.pr_curve import metadata

  about = metadata.create_summary_metadata(tag, '', len(precision))
  rows = np.stack([tp, fp, tn, fn, precision, recall]).astype(np.float32)
  tf.summary.write(tag, rows, step=step, metadata=about.SerializeToString())
