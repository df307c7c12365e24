"""Transcripts of audio of any length, from a model that hears a window at a time."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lingo import config, errors, model
from lingo.data import tally
from lingo.model import inference
from lingo.tasks.asr import audio
from lingo.tasks.asr.whisper_features import HOP

DETECT = -1
_PAUSE_FRAMES = 20


class Prompts:
  """The tokens that tell Whisper what to do, from a model's generation_config.json.

  Attributes:
    languages: The id of each language's token, by code. Empty if it knows only English.
    suppressed: The ids that it never gives.
    suppressed_first: Those that a transcript never starts with.
  """

  def __init__(self, tokenizer: Any) -> None:
    self._tokenizer, given = tokenizer, tokenizer.Companion('generation_config.json')
    if 'no_timestamps_token_id' not in given:
      raise errors.DataError(
        f'{tokenizer.params.source} has no generation_config.json that lists its languages '
        'and no_timestamps_token_id. Copy that of the Whisper model that it came from.'
      )
    self._no_timestamps = given['no_timestamps_token_id']
    self._tasks = given.get('task_to_id', {})
    listed = given.get('lang_to_id', {}) if given.get('is_multilingual', True) else {}
    self.languages = {token.strip('<|>'): i for token, i in listed.items()}
    self.suppressed = given.get('suppress_tokens') or []
    self.suppressed_first = given.get('begin_suppress_tokens') or []

  def Ids(self, language: str, translate: bool) -> list[int]:
    """Returns what follows the start token. Without a language, its place has `DETECT`."""
    known = self.languages or {'en': DETECT}
    if language and language not in known:
      raise errors.ConfigError(
        f'This model has no language {language!r}.{errors.Suggest(language, known)}'
      )
    if not self.languages:
      return [self._no_timestamps]
    task = self._tasks['translate' if translate else 'transcribe']
    return [known.get(language, DETECT), task, self._no_timestamps]

  def Text(self, ids: Any) -> str:
    """The end token comes before all other special tokens in the vocabulary."""
    end = self._tokenizer.eos_id
    return self._tokenizer.Decode([i for i in ids if i < end])


def Windows(samples: np.ndarray, most: int) -> Iterator[np.ndarray]:
  """Cuts audio into parts of at most `most`, each at the quietest pause of its last third."""
  while len(samples) > most:
    first = 2 * most // 3 // HOP
    power = np.square(samples[:most].reshape(-1, HOP)[first:], dtype=np.float64).sum(1)
    width = min(_PAUSE_FRAMES, len(power))
    loudness = np.convolve(power, np.ones(width), 'valid')
    last_quietest = len(loudness) - 1 - loudness[::-1].argmin()
    cut = (first + last_quietest + width // 2) * HOP
    yield samples[:cut]
    samples = samples[cut:]
  yield samples


class WhisperTranscriber(model.Frontend):
  """Answers the path of an audio file with its text. A blank line gives a blank line."""

  READS_FILES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Set(batch_size=4)
    p.Define('tokenizer', None, "The model's tokenizer; the task sets it.")
    p.Define('features', None, "The model's WhisperFeatures; the task sets it.")
    p.Define(
      'language', '', "The code of what is spoken, as in 'de'. Default: detected."
    )
    p.Define('translate', False, 'Whether the text is an English translation.')
    p.Define('beam_size', 1, 'The width of the search. 1 is greedy.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._RequireAtLeast('beam_size', 1)
    self._tokenizer = params.tokenizer.Instantiate()
    self._prompts = Prompts(self._tokenizer)
    self._prompt = self._prompts.Ids(params.language, params.translate)

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    return tally.Each(functools.partial(self._Transcribe, run), lines)

  def _Transcribe(self, run: inference.RunSubgraph, line: str) -> str:
    if not line.strip():
      return ''
    p = self.params
    decode = functools.partial(
      audio.DecodeAudio, sample_rate=p.features.sample_rate, any_length=True
    )
    with tally.Reporting(line):
      whole = inference.ReadFile(line, decode)
    windows, prompt, texts = (
      Windows(whole, p.features.num_frames * HOP),
      self._prompt,
      [],
    )
    # The language that is detected in the first window holds for the rest.
    while clips := [
      *itertools.islice(windows, 1 if DETECT in prompt else p.batch_size)
    ]:
      longest = max(map(len, clips))
      samples = np.stack([np.pad(x, (0, longest - len(x))) for x in clips])
      out = run('default', samples=samples, prompt=prompt, beam_size=p.beam_size)
      prompt = out['ids'][0, : len(prompt)].tolist()
      tally.Cut('a transcript reached its limit', line, int(out['is_cut'].sum()))
      texts += [self._prompts.Text(row) for row in out['ids']]
    return ' '.join(''.join(texts).split())
