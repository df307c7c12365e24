"""Log-mel features of waveforms."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap
from lingo.data import limits

_LEAST_FFT_SIZE = 512
_SHARE_OF_NYQUIST = 0.95
_LIMITS = {
  'sample_rate': 768_000,
  'num_bins': 1 << 12,
  'frame_size_ms': 1000,
  'frame_step_ms': 1000,
}


class MelAsrFrontend(core.BaseLayer):
  """Pre-emphasis, a Hann window, magnitudes, mel filters and a floored logarithm."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('sample_rate', 16000, 'Samples a second.')
    p.Define('frame_size_ms', 25.0, 'The length of the window.')
    p.Define('frame_step_ms', 10.0, 'The time between frames.')
    p.Define('num_bins', 80, 'The number of mel filters.')
    p.Define('lower_edge_hertz', 125.0, 'Where the first filter begins.')
    p.Define('upper_edge_hertz', 7600.0, 'Where the last ends; at most 95% of Nyquist.')
    p.Define('preemph', 0.97, 'The share of the previous sample that is subtracted.')
    p.Define('fft_overdrive', True, 'Whether to double the size of the FFT.')
    p.Define('output_floor', 1.0, 'The least value before the logarithm.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    limits.CheckFields(p, _LIMITS)
    self._window = round(p.sample_rate * p.frame_size_ms / 1000)
    self._step = round(p.sample_rate * p.frame_step_ms / 1000)
    self._upper = min(p.upper_edge_hertz, _SHARE_OF_NYQUIST * p.sample_rate / 2)
    if (
      min(self._window, self._step, p.num_bins) < 1
      or not 0 <= p.lower_edge_hertz < self._upper
    ):
      raise errors.ConfigError(
        f'At {p.sample_rate} Hz, these frame times, bins and edges leave no features.'
      )

  def FProp(self, theta: NestedMap, input_batch: NestedMap) -> NestedMap:
    """Maps `src_inputs` `[B, samples]`, in the range of int16, to `[B, T, bins, 1]`.

    Only whole frames are kept. In `paddings`, a frame is padded if any sample is.
    """
    p = self.params

    def Frames(x: tf.Tensor) -> tf.Tensor:  # Pre-emphasis uses up one sample.
      return tf.signal.frame(tf.cast(x, tf.float32), self._window + 1, self._step)

    frames = Frames(input_batch.src_inputs)
    frames = frames[..., 1:] - p.preemph * frames[..., :-1]
    size = max(_LEAST_FFT_SIZE, 1 << self._window.bit_length()) << p.fft_overdrive
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self._window) / self._window)
    magnitudes = tf.abs(tf.signal.rfft(frames * hann.astype(np.float32), [size]))
    filters = tf.signal.linear_to_mel_weight_matrix(
      p.num_bins, size // 2 + 1, p.sample_rate, p.lower_edge_hertz, self._upper
    )
    mel = tf.einsum('btf,fm->btm', magnitudes, filters)
    return NestedMap(
      src_inputs=tf.math.log(tf.maximum(mel, p.output_floor))[..., None],
      paddings=tf.reduce_max(Frames(input_batch.paddings), -1),
    )

  def PadToOneFrame(self, samples: np.ndarray) -> np.ndarray:
    return np.pad(samples, (0, max(0, self._window + 1 - len(samples))))

  def Extract(self, samples: np.ndarray) -> np.ndarray:
    """Returns `[T, bins]` for one waveform, with T at least 1."""
    return self._extract(self.PadToOneFrame(samples).astype(np.float32)).numpy()

  @functools.cached_property
  def _extract(self) -> Callable[[np.ndarray], tf.Tensor]:
    def Extract(samples: tf.Tensor) -> tf.Tensor:
      batch = NestedMap(src_inputs=samples[None], paddings=tf.zeros_like(samples)[None])
      return self.FPropDefaultTheta(batch).src_inputs[0, :, :, 0]

    return tf.function(Extract, [tf.TensorSpec([None])], autograph=False)
