"""Audio paths in, transcripts out."""

import numpy as np

from lingo import config, model
from lingo.model import inference
from lingo.tasks.asr import audio, ctc


class Transcriber(model.Frontend):
  """Answers the path of an audio file with its text. A blank line gives a blank line."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Set(batch_size=8)
    p.Define('tokenizer', None, "The model's tokenizer.")
    p.Define('features', None, "The model's log-mel layer, which has the sample rate.")
    p.Define('beam_size', 8, 'The width of the search. 1 is greedy.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._RequireAtLeast('beam_size', 1)
    self._tokenizer, self._features = (
      params.tokenizer.Instantiate(),
      params.features.Instantiate(),
    )

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    clips = [inference.ReadFile(line, self._Decode) for line in lines if line.strip()]
    if not clips:
      return [''] * len(lines)
    lengths = [len(clip) for clip in clips]
    samples = np.stack([np.pad(clip, (0, max(lengths) - len(clip))) for clip in clips])
    out = run('default', samples=samples, lengths=lengths)
    rows = ctc.Search(out['log_probs'], out['lengths'], self.params.beam_size).numpy()
    texts = (
      ' '.join(self._tokenizer.Decode(row[row >= 0].tolist()).split()) for row in rows
    )
    return [next(texts) if line.strip() else '' for line in lines]

  def _Decode(self, content: bytes) -> np.ndarray:
    return self._features.PadToOneFrame(
      audio.DecodeAudio(content, self.params.features.sample_rate)
    )
