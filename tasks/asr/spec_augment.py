"""SpecAugment."""

from typing import Any

import tensorflow as tf

from lingo import config, core


class SpecAugment(core.BaseLayer):
  """In training, zeroes random bands of frequencies and spans of time."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('freq_mask_count', 2, 'The number of bands.')
    p.Define('freq_mask_max_ratio', 0.3, "A band's greatest share of the bins.")
    p.Define('time_mask_count', 5, 'The number of spans.')
    p.Define('time_mask_max_ratio', 0.05, "A span's greatest share of the utterance.")
    return p

  def FProp(
    self, theta: core.NestedMap, inputs: tf.Tensor, paddings: tf.Tensor
  ) -> tf.Tensor:
    """`inputs` is `[B, T, bins]`, normalised so that zero is the mean."""
    if self.do_eval:
      return inputs
    p = self.params
    batch, time, bins = core.GetShape(inputs)
    lengths = tf.reduce_sum(1 - tf.cast(paddings, tf.float32), 1)
    spans = _Masks(lengths, time, p.time_mask_count, p.time_mask_max_ratio)
    bands = _Masks(
      tf.fill([batch], float(bins)), bins, p.freq_mask_count, p.freq_mask_max_ratio
    )
    return core.ApplyPadding(spans[:, :, None] | bands[:, None, :], inputs)


def _Masks(extents: tf.Tensor, size: Any, count: int, max_ratio: float) -> tf.Tensor:
  """Returns `[B, size]`: True inside `count` random intervals of each row's extent."""
  shape, extents = [core.GetShape(extents)[0], count, 1], extents[:, None, None]
  widths = core.RandomUniform(shape) * max_ratio * extents
  starts = core.RandomUniform(shape) * (extents - widths)
  centres = tf.range(size, dtype=tf.float32) + 0.5
  return tf.reduce_any((starts <= centres) & (centres < starts + widths), 1)
