"""`lingvo.tools.audio_lib`."""

import io
from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.compat import _refusals
from lingo.tasks.asr import log_mel

__all__ = ['AudioToMfcc', 'DecodeFlacToWav', 'DecodeWav', 'ExtractLogMelFeatures']
__getattr__ = _refusals.ForModule(__name__, __all__)

_RATE = 16000


def DecodeFlacToWav(input_bytes: bytes) -> bytes:
  """Returns a 16-bit WAV file of the same rate and channels."""
  soundfile, wav = errors.ImportExtra('soundfile', 'audio'), io.BytesIO()
  try:
    samples, rate = soundfile.read(io.BytesIO(input_bytes), dtype='int16')
  except soundfile.LibsndfileError as e:
    raise errors.DataError(f'This is no FLAC file ({e.error_string}).') from None
  soundfile.write(wav, samples, rate, 'PCM_16', format='WAV')
  return wav.getvalue()


def DecodeWav(input_bytes: Any) -> tuple[tf.Tensor, tf.Tensor]:
  """Returns the sample rate, and `[samples, channels]` from -1 to 1."""
  samples, rate = tf.audio.decode_wav(input_bytes)
  return rate, samples


def AudioToMfcc(
  sample_rate: int,
  audio: Any,
  window_size_ms: float,
  window_stride_ms: float,
  num_coefficients: int,
) -> tf.Tensor:
  """Returns `[channels, frames, num_coefficients]`."""
  power = tf.raw_ops.AudioSpectrogram(
    input=audio,
    window_size=int(sample_rate * window_size_ms // 1000),
    stride=int(sample_rate * window_stride_ms // 1000),
    magnitude_squared=True,
  )
  return tf.raw_ops.Mfcc(
    spectrogram=power, sample_rate=sample_rate, dct_coefficient_count=num_coefficients
  )


def ExtractLogMelFeatures(wav_bytes_t: Any) -> tf.Tensor:
  """Returns `[1, frames, 80, 1]` for a 16 kHz mono WAV file."""
  rate, samples = DecodeWav(wav_bytes_t)
  is_fit = tf.equal(rate, _RATE) & tf.equal(tf.shape(samples)[1], 1)
  with tf.control_dependencies([tf.Assert(is_fit, ['The WAV must be 16 kHz mono.'])]):
    samples = tf.reshape(samples, [1, -1]) * 32768
  batch = core.NestedMap(src_inputs=samples, paddings=tf.zeros_like(samples))
  frontend = log_mel.MelAsrFrontend.Params().Instantiate()
  return frontend.FPropDefaultTheta(batch).src_inputs
