"""`lingvo.core.spectrum_augmenter`: its masks. Warping and noise are refused."""

from typing import Any

import tensorflow as tf

from lingo import config, core
from lingo.compat import _adapting, _refusals, base_layer

__all__ = ['SpectrumAugmenter']
__getattr__ = _refusals.ForModule(__name__, __all__)


class SpectrumAugmenter(base_layer.BaseLayer):
  """Zeroes random bands and spans of `[B, T, F, C]` (Park et al., 2019), in any mode."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('freq_mask_max_bins', 15, 'A band is narrower than this.')
    p.Define('freq_mask_count', 1, 'The number of bands.')
    p.Define('time_mask_max_frames', 50, 'A span is shorter than this.')
    p.Define('time_mask_count', 1, 'The number of spans.')
    p.Define('time_mask_max_ratio', 1.0, "A span's greatest share of the utterance.")
    p.Define(
      'use_dynamic_time_mask_max_frames', False, 'Whether only that share counts.'
    )
    _adapting.DefineRefused(
      p,
      **dict.fromkeys(['time_masks_per_frame', 'block_mask_prob'], 0.0),
      **dict.fromkeys(['freq_warp_max_bins', 'time_warp_max_frames'], 0),
      **dict.fromkeys(['time_warp_max_ratio', 'freq_noise_max_stddev'], 0.0),
      **dict.fromkeys(['use_noise', 'unstack'], False),
      domain_ids=[0],
    )
    return p

  def FProp(
    self, theta: core.NestedMap, inputs: Any, paddings: Any, domain_ids: Any = None
  ) -> tuple[tf.Tensor, tf.Tensor]:
    p = self.params
    batch, time, bins = core.GetShape(inputs, 3)
    lengths = tf.reduce_sum(1 - tf.cast(paddings, tf.float32), 1)
    share = tf.maximum(tf.floor(lengths * p.time_mask_max_ratio), 1)
    most = share if p.use_dynamic_time_mask_max_frames else p.time_mask_max_frames
    spans = _Masks(p.time_mask_count, most, share, lengths, time)
    extents = tf.fill([batch], tf.cast(bins, tf.float32))
    bands = _Masks(p.freq_mask_count, p.freq_mask_max_bins, extents, extents, bins)
    hidden = spans[:, :, None, None] | bands[:, None, :, None]
    return core.ApplyPadding(hidden, inputs), paddings


def _Masks(count: int, most: Any, cap: Any, extents: tf.Tensor, size: Any) -> tf.Tensor:
  """`[B, size]`: True in `count` intervals, drawn shorter than `most` and cut to `cap`."""
  shape = [core.GetShape(extents)[0], count]

  def Below(limits: Any) -> tf.Tensor:
    return tf.floor(tf.transpose(core.RandomUniform(shape)) * limits)

  widths = tf.minimum(Below(most), cap)
  starts, places = Below(extents - widths + 1), tf.range(size, dtype=tf.float32)
  inside = (starts[..., None] <= places) & (places < (starts + widths)[..., None])
  return tf.reduce_any(inside, 0)
