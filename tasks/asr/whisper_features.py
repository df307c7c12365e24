"""Whisper's log-mel features, and its input."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, data, errors
from lingo.data import tally
from lingo.tasks.asr import audio
from lingo.tasks.asr.input import SpeechInput

WINDOW, HOP = 400, 160  # In samples.


class WhisperFeatures(core.BaseLayer):
  """The log power in Slaney's mel filters, within 80 dB of a clip's loudest."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('sample_rate', 16000, 'Samples a second.')
    p.Define('num_bins', 80, 'The number of mel filters.')
    p.Define('num_frames', 3000, 'Every clip is padded with silence to so many frames.')
    return p

  @property
  def num_samples(self) -> int:
    return self.params.num_frames * HOP

  def FProp(self, theta: core.NestedMap, samples: tf.Tensor) -> tf.Tensor:
    """Maps `[B, at most num_samples]`, in the range of int16, to `[B, frames, bins]`."""
    p = self.params
    batch, length = core.GetShape(samples)
    x = tf.pad(samples / audio.INT16_RANGE, [[0, 0], [0, self.num_samples - length]])
    x = tf.pad(x, [[0, 0], [WINDOW // 2, 3 * HOP - WINDOW // 2]], 'REFLECT')
    hops = tf.reshape(x, [batch, p.num_frames + 3, HOP])
    frames = tf.concat([hops[:, i : i + p.num_frames] for i in range(3)], -1)
    # A product in place of an FFT, which not every compiler and device has.
    waves = tf.square(tf.matmul(frames[..., :WINDOW], _WindowedWaves()))
    power = tf.add(*tf.split(waves, 2, -1))
    mel = tf.matmul(power, _MelFilters(p.num_bins, p.sample_rate))
    level = tf.math.log(tf.maximum(mel, 1e-10)) / np.log(10)
    return (tf.maximum(level, tf.reduce_max(level, [1, 2], keepdims=True) - 8) + 4) / 4


def _WindowedWaves() -> np.ndarray:
  """`[WINDOW, 2·frequencies]`: cosines, then sines, under a Hann window."""
  turns = 2 * np.pi * np.arange(WINDOW)[:, None] / WINDOW
  angles = turns * np.arange(WINDOW // 2 + 1)
  waves = np.concatenate([np.cos(angles), np.sin(angles)], 1)
  return (waves * (0.5 - 0.5 * np.cos(turns))).astype(np.float32)


def _MelFilters(count: int, sample_rate: int) -> np.ndarray:
  """Triangles of equal area, on a scale that is linear to 1 kHz and then logarithmic."""
  step = np.log(6.4) / 27
  mels = np.linspace(0, 15 + np.log(sample_rate / 2000) / step, count + 2)
  edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
  hertz = np.linspace(0, sample_rate / 2, WINDOW // 2 + 1)
  triangles = [
    np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0])
    for i in range(count)
  ]
  return np.stack(triangles, 1).astype(np.float32)


class WhisperInput(SpeechInput):
  """Reads the tables of a `SpeechInput`. A batch has `samples` in place of `frames`.

  `labels` are the transcript's ids and the end token. A clip must fit one window.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('cut_long', 'max_length')
    return p.Set(frontend=WhisperFeatures.Params(), tokenizer=None, max_labels=444)

  def _Features(self) -> dict[str, data.Feature]:
    return {
      'samples': data.Feature(np.float32, (None,), pad_to=self.frontend.num_samples),
      'labels': data.Feature(np.int32, (None,), is_tokens=True),
      'uttid': data.Feature(bytes),
      'transcript': data.Feature(bytes),
    }

  def _Parse(self, record: data.Record) -> Any:
    raise errors.DataError(
      f"{record.file} holds another model's features. Give a table of audio files."
    )

  def _Examples(self, record: data.Record) -> Iterator[dict[str, Any]]:
    p, (uttid, _, samples) = self.params, record.value
    (transcript,) = self._Texts(record)
    # As in Whisper's own training, the first word has a space before it too.
    labels = [*self.tokenizer.Encode(f' {transcript}'), self.tokenizer.eos_id]
    if len(samples) > (most := self.frontend.num_samples):
      tally.Drop(f'longer than {most / p.frontend.sample_rate:g} s')
    elif len(labels) > p.max_labels:
      tally.Drop(f'more than {p.max_labels} labels')
    else:
      yield {
        'samples': samples,
        'labels': labels,
        'uttid': uttid.encode(),
        'transcript': transcript.encode(),
      }

  def Fit(self) -> None:
    data.RecordInput.Fit(self)  # It needs no statistics.

  def SyntheticBatch(self, seed: int = 0) -> core.NestedMap:
    return data.RecordInput.SyntheticBatch(self, seed)
