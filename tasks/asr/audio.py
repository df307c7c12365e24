"""Decodes audio files to mono samples at a chosen rate."""

import fractions
import io
import os
import re

import numpy as np

from lingo import errors
from lingo.data import tally

_EXTENSIONS = ('.wav', '.flac', '.mp3', '.ogg', '.opus')
INT16_RANGE = 32768
_LONGEST_SECONDS = 3600
_RATES = range(1000, 768_001)
_BLOCK = 1 << 16
_LOUDEST = 8  # Floats may overshoot the full range, but not by this much.
# What headers claim when they were written to a pipe.
_UNKNOWN_LENGTH, _UNKNOWN_WAV_BYTES = 1 << 62, 0x7FFF0000


def IsAudio(name: str) -> bool:
  """Whether a file is named as audio. The `._` files that macOS adds are not."""
  return name.lower().endswith(_EXTENSIONS) and not os.path.basename(name).startswith(
    '._'
  )


def DecodeAudio(
  content: bytes, sample_rate: int, legacy: bool = False, any_length: bool = False
) -> np.ndarray:
  """Returns float32 samples in the range of int16, with the channels averaged.

  Args:
    content: A whole file.
    sample_rate: That of the result.
    legacy: Takes the files that a source with `legacy_reading` began its run with: none
      that must be read as a stream, and all whatever their level.
    any_length: Whether it may last more than an hour.

  Raises:
    ValueError: saying why the content cannot be used, with any detail in brackets.
  """
  samples, rate, peak = _Read(content, legacy, any_length)
  if not (samples.size and np.isfinite(samples).all()):
    raise ValueError('it holds no samples, or ones that are not finite')
  if not legacy:
    _CheckLevel(peak, np.abs(samples).max())
  if rate != sample_rate:
    ratio = fractions.Fraction(sample_rate, rate)
    signal = errors.ImportExtra('scipy.signal', 'audio')
    samples = signal.resample_poly(samples, ratio.numerator, ratio.denominator)
  return (samples * INT16_RANGE).astype(np.float32)


def _Read(
  content: bytes, legacy: bool, any_length: bool
) -> tuple[np.ndarray, int, float]:
  """Returns the mean of the channels, its rate, and the peak of any channel."""
  soundfile = errors.ImportExtra('soundfile', 'audio')
  blocks, count, peak = [np.zeros(0, np.float32)], 0, 0.0
  try:
    with soundfile.SoundFile(io.BytesIO(content)) as file:
      rate, claimed = file.samplerate, file.frames
      if rate not in _RATES:
        raise ValueError(f'its sample rate is implausible ({rate} Hz)')
      if legacy and not (file.seekable() and claimed < _UNKNOWN_LENGTH):
        raise ValueError('it is a stream, which legacy_reading leaves out')
      # Else soundfile seeks after each read, which a FLAC of unknown length cannot do.
      file.seekable = lambda: False
      while len(block := file.read(_BLOCK, dtype='float32', always_2d=True)):
        blocks.append(block.mean(axis=1))
        count, peak = count + len(block), max(peak, float(np.abs(block).max()))
        if count > _LONGEST_SECONDS * rate and not any_length:
          raise ValueError('it is longer than an hour')
      sizes = re.search(
        r'^data : (\d+) \(should be (\d+)', file.extra_info, re.MULTILINE
      )
  except soundfile.LibsndfileError as e:
    raise ValueError(f'it cannot be decoded ({e.error_string.rstrip(".")})') from None
  is_short_wav = sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_WAV_BYTES
  if count and (is_short_wav or count / 0.95 < claimed < _UNKNOWN_LENGTH):
    tally.Cut('the audio ends before its header says')
  return np.concatenate(blocks), rate, peak


def _CheckLevel(peak: float, mono_peak: float) -> None:
  """Refuses samples on another scale than their format's, as features depend on it."""
  if peak > _LOUDEST or 0 < peak < 1 / INT16_RANGE:
    raise ValueError(
      'its samples are not on the scale of its format, so rescale them '
      f'(they reach {peak:.3g} times the full range)'
    )
  if mono_peak < peak / 100:
    raise ValueError('its channels cancel each other, so save one of them alone')
