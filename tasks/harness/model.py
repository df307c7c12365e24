"""A language model as the harness asks it."""

import dataclasses
import tempfile
from typing import Any

from lingo import errors, runtime
from lingo.data import tally
from lingo.tasks import lm, pretrained

_api = errors.ImportExtra('lm_eval.api.model', 'harness')
_registry = errors.ImportExtra('lm_eval.api.registry', 'harness')
_SAMPLING = 'temperature', 'top_k', 'top_p', 'repetition_penalty'


@_registry.register_model('lingo')
class Model(_api.TemplateLM):  # type: ignore[name-defined]
  """Prompts are plain text, as the harness writes them, also for a chat model."""

  def __init__(
    self,
    logdir: Any = None,
    *,
    pretrained: str | None = None,
    checkpoint: Any = None,
    batch_size: Any = None,
    max_batch_size: Any = None,
    device: Any = None,
  ) -> None:
    """Opens a model.

    Args:
      logdir: A run, an export, or a `Predictor` of one.
      pretrained: In its place, the name or folder of a Hugging Face model.
      checkpoint: Of a run.
      batch_size: The most rows at once. `auto` and the harness's default, 1, mean 32.
      max_batch_size: Bounds that.
      device: The harness always gives one. TensorFlow chooses its own.
    """
    super().__init__()
    if (logdir is None) == (pretrained is None):
      raise errors.ConfigError('Give either logdir or pretrained.')
    if pretrained:
      self._scratch = tempfile.TemporaryDirectory(prefix='lingo-')
      logdir = _Published(pretrained, self._scratch.name)
    if not isinstance(logdir, runtime.Predictor):
      logdir = runtime.Predictor(str(logdir), checkpoint=checkpoint, xla=False)
    rows = (
      int(batch_size) if str(batch_size).isdecimal() and int(batch_size) > 1 else 32
    )
    self._frontend, self._run = logdir._Open(
      {'batch_size': min(rows, max_batch_size or rows)}
    )
    if not isinstance(self._frontend, lm.Continuation):
      raise errors.ConfigError('The harness takes only language models.')

  @property
  def eot_token_id(self) -> int:
    return self._frontend.tokenizer.eos_id

  @property
  def prefix_token_id(self) -> int:
    return self._frontend.Prompt('')[0]

  def tok_encode(
    self, string: str, add_special_tokens: bool | None = None
  ) -> list[int]:
    if add_special_tokens is False:
      return self._frontend.tokenizer.EncodeDocument(string)
    return self._frontend.Prompt(string)

  def _Scores(self, pairs: list[tuple[list[int], list[int]]]) -> list[Any]:
    with tally.Reporting('The benchmark'):
      return self._frontend.ScoreIds(self._run, pairs)

  def _loglikelihood_tokens(self, requests: Any, **_: Any) -> list[tuple[float, bool]]:
    scores = self._Scores([(given, scored) for _, given, scored in requests])
    return [(x.log_prob, x.is_greedy) for x in scores]

  def loglikelihood_rolling(
    self, requests: Any, disable_tqdm: bool = False
  ) -> list[float]:
    pairs = [
      ([self.prefix_token_id], self.tok_encode(x.args[0], False)) for x in requests
    ]
    return [x.log_prob for x in self._Scores(pairs)]

  def generate_until(self, requests: Any, disable_tqdm: bool = False) -> list[str]:
    frontend, started = self._frontend, []
    batch = frontend.NewBatch(self._run)
    for number, request in enumerate(requests):
      text, given = request.args
      started.append(
        frontend.NewRow(frontend.Prompt(text), self._Settings(given), number)
      )
      batch.Add(started[-1])
    while batch.is_busy:
      batch.Step()
    return [row.text for row in started]

  def _Settings(self, given: dict[str, Any]) -> Any:
    given = dict(given)
    until, is_sampled = given.pop('until', None) or [], given.pop('do_sample', None)
    length = given.pop('max_new_tokens', given.pop('max_gen_toks', 256))
    for name in given.keys() - set(_SAMPLING):
      raise errors.ConfigError(f'lingo has no generation setting {name!r}.')
    temperature = given.pop('temperature', 1.0 if is_sampled else 0.0)
    return dataclasses.replace(
      self._frontend.settings,
      max_length=length,
      stop=[*filter(None, [until] if isinstance(until, str) else until)],
      temperature=0.0 if is_sampled is False else temperature,
      **given,
    )


def _Published(source: str, folder: str) -> Any:
  return pretrained.MakeRun(source, folder, frozen=None)
