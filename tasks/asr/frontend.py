"""Audio paths in, transcripts out."""

import numpy as np

from lingo import config, model
from lingo.data import tally
from lingo.model import inference
from lingo.tasks.asr import audio, ctc

_BATCH_SECONDS = 240


class Transcriber(model.Frontend):
  """Answers the path of an audio file with its text. A blank line gives a blank line."""

  READS_FILES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Set(batch_size=8)
    p.Define('tokenizer', None, "The model's tokenizer.")
    p.Define('features', None, "The model's log-mel layer, which has the sample rate.")
    p.Define('beam_size', 8, 'The width of the search. 1 is greedy.')
    p.Define('max_seconds', 300.0, 'The longest clip. Memory grows as its square.')
    config.params.Formerly(p, 'max_seconds', 3600.0)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._RequireAtLeast('beam_size', 1)
    self._tokenizer, self._features = (
      params.tokenizer.Instantiate(),
      params.features.Instantiate(),
    )

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    def Batch(clips: list[np.ndarray]) -> list[str]:
      lengths = [len(clip) for clip in clips]
      samples = np.stack([np.pad(x, (0, max(lengths) - len(x))) for x in clips])
      out = run('default', samples=samples, lengths=lengths)
      rows = ctc.Search(out['log_probs'], out['lengths'], self.params.beam_size).numpy()
      return [self._tokenizer.Decode(row[row >= 0].tolist()) for row in rows]

    def Read(line: str) -> np.ndarray:
      with tally.Reporting(line):
        return inference.ReadFile(line, self._Decode)

    clips = tally.Each(Read, filter(str.strip, lines))
    texts = iter(inference.InBatches(Batch, clips, len, self._MostRows))
    return [' '.join(next(texts).split()) if line.strip() else '' for line in lines]

  def _MostRows(self, length: int) -> int:
    return max(1, _BATCH_SECONDS * self.params.features.sample_rate // length)

  def _Decode(self, content: bytes) -> np.ndarray:
    p = self.params
    samples = audio.DecodeAudio(content, p.features.sample_rate)
    if (seconds := len(samples) / p.features.sample_rate) > p.max_seconds:
      raise ValueError(
        f'it lasts {seconds:.0f} s, and max_seconds is {p.max_seconds:g}. Cut it into '
        'utterances, or raise that: memory grows as the square of the length.'
      )
    return self._features.PadToOneFrame(samples)
