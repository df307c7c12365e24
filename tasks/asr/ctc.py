"""Connectionist temporal classification, on TensorFlow's ops. The blank is the last class."""

import numpy as np
import tensorflow as tf


def StepsNeeded(labels: np.ndarray) -> int:
  """One for each label, and one for a blank between two that are equal."""
  return len(labels) + int(np.sum(labels[1:] == labels[:-1]))


def Loss(
  logits: tf.Tensor, lengths: tf.Tensor, labels: tf.Tensor, label_lengths: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
  """Returns each row's negative log likelihood, and whether its labels fit its frames.

  `logits` is `[B, T, classes]` and `labels` is `[B, L]`. A row that does not fit costs 0.
  """
  is_label = tf.sequence_mask(label_lengths, tf.shape(labels)[1])
  repeats = tf.equal(labels[:, 1:], labels[:, :-1]) & is_label[:, 1:]
  fits = label_lengths + tf.reduce_sum(tf.cast(repeats, tf.int32), 1) <= lengths
  fits &= label_lengths > 0
  # The op needs a label in every row, so the others are given one.
  places = tf.where(
    tf.where(fits[:, None], is_label, tf.range(tf.shape(labels)[1]) < 1)
  )
  loss = tf.compat.v1.nn.ctc_loss(
    tf.SparseTensor(places, tf.gather_nd(labels, places), tf.shape(labels, tf.int64)),
    tf.cast(logits, tf.float32),
    tf.maximum(lengths, 1),
    time_major=False,
  )
  return tf.where(fits, loss, 0.0), fits


def Search(log_probs: tf.Tensor, lengths: tf.Tensor, beam_size: int) -> tf.Tensor:
  """Returns the best labels `[B, L]`, filled with -1. A beam of 1 takes the best path."""
  by_time, lengths = tf.transpose(log_probs, [1, 0, 2]), tf.cast(lengths, tf.int32)
  if beam_size == 1:
    (found,), _ = tf.nn.ctc_greedy_decoder(by_time, lengths)
  else:
    (found,), _ = tf.nn.ctc_beam_search_decoder(by_time, lengths, beam_size)
  return tf.cast(tf.sparse.to_dense(found, -1), tf.int32)
