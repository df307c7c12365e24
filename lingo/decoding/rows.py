"""A sequence that is being generated, and the choice of its next token on the host."""

import dataclasses
import os
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from lingo import errors
from lingo.core import keys
from lingo.decoding import sampling

_FIRST_SORTED = 64


@dataclasses.dataclass(frozen=True)
class Settings:
  """How a row is continued. `lm.Continuation` describes the fields.

  Attributes:
    log_probs: If not None, each token has its log probability, and so many rivals'.
  """

  max_length: int
  temperature: float = 0.0
  top_k: int = 0
  top_p: float = 1.0
  repetition_penalty: float = 1.0
  presence_penalty: float = 0.0
  frequency_penalty: float = 0.0
  seed: int = 0
  stop: Sequence[str] = ()
  log_probs: int | None = None

  def __post_init__(self) -> None:
    for name in 'max_length', 'temperature', 'top_k', 'log_probs':
      if not (value := getattr(self, name) or 0) >= 0:
        raise errors.ConfigError(f'{name} must be at least 0; got {value}.')
    if not 0 < self.top_p <= 1:
      raise errors.ConfigError(
        f'top_p must be above 0 and at most 1; got {self.top_p}.'
      )
    if not 0 < self.repetition_penalty < float('inf'):
      raise errors.ConfigError(
        f'repetition_penalty must be above 0; got {self.repetition_penalty}.'
      )
    if not all(isinstance(text, str) and text for text in self.stop):
      raise errors.ConfigError(f'stop must hold texts, none empty; got {self.stop!r}.')


class Token(NamedTuple):
  """One step of a continuation.

  Attributes:
    text: What the step adds. Half a character, or what may begin a stop string, waits
      for a later step.
    id: The token.
    log_prob: Under the model, before temperature and penalties; None unless asked for.
    rivals: The likeliest ids at this step, with their log probabilities.
    finish_reason: On the last token, `stop` or `length`.
  """

  text: str
  id: int
  log_prob: float | None = None
  rivals: Sequence[tuple[int, float]] = ()
  finish_reason: str = ''


class Row:
  """A prompt and what has been added to it.

  Attributes:
    ids: Both together.
    tokens: What has been added.
    is_done: A batch drops the row once this is set, by whomever.
  """

  def __init__(
    self,
    prompt: Sequence[int],
    settings: Settings,
    number: int,
    stop_ids: Collection[int],
    decode: Callable[[list[int]], str],
    streams: bool = False,
  ) -> None:
    """Makes a row whose draws depend on the seed, `number` and the prompt alone.

    Args:
      prompt: At least one id.
      settings: How to go on.
      number: Tells rows with the same seed apart.
      stop_ids: Tokens that end it, and have no text.
      decode: Gives the text of the ids that follow the prompt.
      streams: Whether text comes with each token, and not all with the last.
    """
    self.ids, self.settings, self.prompt_length = list(prompt), settings, len(prompt)
    self.tokens: list[Token] = []
    self.is_done = not settings.max_length
    self._number, self.stop_ids, self._decode = number, stop_ids, decode
    self._streams, self._said = streams or bool(settings.stop), ''

  @property
  def text(self) -> str:
    return self._said

  @property
  def remaining(self) -> int:
    return self.settings.max_length - len(self.tokens)

  def Tail(self, context: int) -> list[int]:
    """As much of its end as leaves room in the context for new tokens."""
    return self.ids[min(self.remaining, context // 2) - context :]

  def Seed(self) -> int:
    """Of the draws that follow a `Tail` taken now."""
    return keys.Digest(f'{self.settings.seed} {self._number} {len(self.ids)}') >> 1

  def Uniforms(self, count: int) -> np.ndarray:
    if not self.settings.temperature:
      return np.zeros(count)
    return sampling.Uniform(np.int64(self.Seed()), np.arange(count)).numpy()

  def Choose(self, logits: np.ndarray, uniform: float) -> None:
    """Adds a token, given the logits `[V]` and a number in [0, 1)."""
    if not np.isfinite(logits.max()):
      raise errors.RunError('The model gives logits that are not finite.')
    chosen = Draw(self._Penalized(logits), uniform, self.settings)
    if (count := self.settings.log_probs) is None:
      return self.Append(chosen)
    log_probs = LogSoftmax(logits)
    rivals = [(int(i), float(log_probs[i])) for i in _Best(log_probs, count)]
    self.Append(chosen, float(log_probs[chosen]), rivals)

  def _Penalized(self, logits: np.ndarray) -> np.ndarray:
    s = self.settings
    if s.repetition_penalty != 1:
      logits, seen = logits.copy(), np.unique(self.ids)
      logits[seen] *= s.repetition_penalty ** -np.sign(logits[seen])
    if (s.presence_penalty or s.frequency_penalty) and self.tokens:
      counts = np.bincount(self.ids[self.prompt_length :], minlength=len(logits))
      logits = logits - s.presence_penalty * (counts > 0) - s.frequency_penalty * counts
    return logits

  def Append(
    self,
    token_id: int,
    log_prob: float | None = None,
    rivals: Sequence[tuple[int, float]] = (),
  ) -> None:
    self.ids.append(token_id)
    is_end = token_id in self.stop_ids
    reason = 'stop' if is_end else 'length' if self.remaining == 1 else ''
    new = ''
    if reason or self._streams:
      text = self._decode(self.ids[self.prompt_length : len(self.ids) - is_end])
      stops = self.settings.stop
      if found := [text.index(stop) for stop in stops if stop in text]:
        text, reason = text[: min(found)], 'stop'
      elif not reason:
        text = _Settled(text, stops)
      new = text[len(os.path.commonprefix([self._said, text])) :]  # noqa: RUF071
      self._said = text if new or reason else self._said
    self.tokens.append(Token(new, token_id, log_prob, rivals, reason))
    self.is_done |= bool(reason)


def _Settled(text: str, stops: Sequence[str]) -> str:
  """Leaves out an end that may yet become a character, or a stop string."""
  text = text.rstrip('\ufffd')
  begun = [
    n for x in stops for n in range(1, min(len(x), len(text) + 1)) if text[-n:] == x[:n]
  ]
  return text[: len(text) - max(begun, default=0)]


def LogSoftmax(logits: np.ndarray) -> np.ndarray:
  shifted = logits - logits.max(-1, keepdims=True)
  return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _Best(values: np.ndarray, count: int) -> np.ndarray:
  """The places of the largest, in falling order. Of equals, the first comes first."""
  if not (count := min(count, len(values))):
    return np.zeros(0, int)
  (ids,) = np.nonzero(values >= np.partition(values, -count)[-count])
  return ids[np.argsort(-values[ids], kind='stable')[:count]]


def Draw(logits: np.ndarray, uniform: float, s: Settings) -> int:
  """Draws as `sampling.SampleToken` does, but sorts only as many as it must."""
  if not s.temperature:
    return int(logits.argmax())
  weights = np.exp((logits - logits.max()) / max(s.temperature, 1e-6))
  most = min(s.top_k or len(logits), len(logits))
  allowed = weights if most == len(logits) else np.partition(weights, -most)[-most:]
  needed = allowed.sum(dtype=np.float64) * (s.top_p if s.top_p < 1 else uniform)
  count = _FIRST_SORTED
  while True:
    ids = _Best(logits, min(count, most))
    totals = np.cumsum(weights[ids], dtype=np.float64)
    if totals[-1] >= needed or count >= most:
      break
    count *= 16
  place = min(np.searchsorted(totals, needed), len(ids) - 1)
  if s.top_p < 1:
    place = np.searchsorted(totals, uniform * totals[place])
  return int(ids[place])
