"""Decodes audio files to mono samples at a chosen rate."""

import fractions
import io
import os

import numpy as np

from lingo import errors

_EXTENSIONS = ('.wav', '.flac', '.mp3', '.ogg', '.opus')
_INT16_RANGE = 32768
_LONGEST_SECONDS = 3600
_RATES = range(1000, 768_001)


def IsAudio(name: str) -> bool:
  """Whether a file is named as audio. The `._` files that macOS adds are not."""
  return name.lower().endswith(_EXTENSIONS) and not os.path.basename(name).startswith(
    '._'
  )


def DecodeAudio(content: bytes, sample_rate: int) -> np.ndarray:
  """Returns float32 samples in the range of int16, with the channels averaged.

  Raises:
    ValueError: saying why the content cannot be used.
  """
  soundfile = errors.ImportExtra('soundfile', 'audio')
  try:
    with soundfile.SoundFile(io.BytesIO(content)) as file:
      rate = file.samplerate
      if rate not in _RATES or file.frames > _LONGEST_SECONDS * rate:
        raise ValueError(
          f'it claims {file.frames} samples at {rate} Hz; an hour is the most'
        )
      samples = file.read(dtype='float32', always_2d=True).mean(axis=1)
  except soundfile.LibsndfileError as e:
    raise ValueError(f'it cannot be decoded ({e.error_string.rstrip(".")})') from None
  if not (samples.size and np.isfinite(samples).all()):
    raise ValueError('it holds no samples, or ones that are not finite')
  if rate != sample_rate:
    ratio = fractions.Fraction(sample_rate, rate)
    signal = errors.ImportExtra('scipy.signal', 'audio')
    samples = signal.resample_poly(samples, ratio.numerator, ratio.denominator)
  return (samples * _INT16_RANGE).astype(np.float32)
