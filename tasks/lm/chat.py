"""A language model that answers in turns."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo import config, core, errors, metrics, text
from lingo.core import NestedMap
from lingo.data import tally
from lingo.decoding import rows
from lingo.model import inference
from lingo.tasks.lm import conversations
from lingo.tasks.lm.frontend import Continuation
from lingo.tasks.lm.model import LanguageModel


class Reply(Continuation):
  """Answers a line, which is a user's message or a JSON list of messages.

  A reply ends with the assistant's turn, or after `max_length` tokens.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('after_line_end').Set(max_length=256)
    config.params.Formerly(p, 'stop_at_end', True)
    p.Define('system', '', "If set, the system message before a user's line.")
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._template = text.ChatTemplate(self._tokenizer)
    self._stop_ids = self._template.StopIds()

  def ChatPrompt(self, messages: Any, where: str = 'the line') -> list[int]:
    messages = conversations.Messages(messages, where, 'user')
    if (system := self.params.system) and messages[0]['role'] != 'system':
      messages.insert(0, {'role': 'system', 'content': system})
    return self._template.Prompt(messages)

  def NewReply(
    self, prompt: list[int], settings: rows.Settings, number: int, streams: bool = False
  ) -> rows.Row:
    ends = self._stop_ids if self.params.stop_at_end else ()
    return rows.Row(prompt, settings, number, ends, self._tokenizer.Decode, streams)

  def _RowFor(self, line: Any, *options: Any) -> rows.Row:
    messages = _Parsed(line) if isinstance(line, str) else line
    return self.NewReply(self.ChatPrompt(messages), *options)

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    done = self._Finished(run, lines)
    cut = sum(x.finish_reason == 'length' for row in done for x in row.tokens)
    tally.Cut('the reply reached `max_length`', count=cut)
    return [row.text for row in done]

  def _Scored(self, given: str, scored: str) -> tuple[list[int], list[int]]:
    """A pair is a message and its reply, which counts with the end of its turn."""
    if not given:
      return super()._Scored(given, scored)
    turns = {'system': self.params.system, 'user': given, 'assistant': scored}
    messages = [
      {'role': k, 'content': x} for k, x in turns.items() if x or k == 'assistant'
    ]
    ids, counted = self._template.Encode(messages)
    return ids[: counted.index(True)], [*itertools.compress(ids, counted)]


def _Parsed(line: str) -> Any:
  """A line is text, unless it is a JSON list that begins with a message."""
  try:
    value = json.loads(line)
    return value if isinstance(value, list) and 'role' in value[0].keys() else line  # noqa: SIM118
  except (ValueError, IndexError, AttributeError, RecursionError):
    return line


class ChatModel(LanguageModel):
  """Trains on the batches of a `ChatInput`. Generation ends with the assistant's turn."""

  TAKES_ANY_SHAPE = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('after_line_end')
    p.Define('max_reply_length', 64, 'The most tokens of a reply in `lingo decode`.')
    return p

  def Generate(self, theta: NestedMap, ids: tf.Tensor, **options: Any) -> tf.Tensor:
    return super().Generate(theta, ids, **{'stop_ids': self._StopIds()} | options)

  def _StopIds(self) -> list[int]:
    return text.ChatTemplate(self.input_generator.tokenizer).StopIds()

  def FrontendParams(self) -> config.InstantiableParams:
    tokenizer = self.input_generator.tokenizer.params
    return Reply.Params().Set(tokenizer=tokenizer, context=self.max_length)

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    """Gives each conversation's last reply anew, greedily."""
    b, room = input_batch, self.params.max_reply_length
    if 'segment_ids' in b:
      raise errors.ConfigError('Decoding needs an input without `pack`.')
    # The label at a step is the next token, and so its weight is that token's.
    starts = (b.weights > 0) & (tf.pad(b.weights, [[0, 0], [1, 0]])[:, :-1] <= 0)
    steps = tf.range(core.GetShape(b.ids)[1])
    lengths = 1 + tf.reduce_max(tf.where(starts, steps, 0), 1)
    is_real = tf.reduce_any(starts, 1)
    used = tf.where(is_real, tf.range(tf.size(lengths)), 0)  # Filler would never stop.
    width = tf.minimum(tf.reduce_max(lengths) + room, self.max_length)
    ids = self.Generate(
      self.theta,
      tf.gather(tf.pad(b.ids, [[0, 0], [0, room]])[:, :width], used),
      prompt_lengths=tf.gather(lengths, used),
      seeds=tf.zeros_like(lengths, tf.int64),
      temperature=0.0,
    )
    return NestedMap(b, generated=ids, prompt_lengths=lengths, is_real=is_real)

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    return {'stopped': metrics.AverageMetric(), 'chrf': metrics.ChrfMetric()}

  def PostProcessDecodeOut(
    self, decode_out_dict: Any, decode_metrics_dict: Mapping[str, Any]
  ) -> list[tuple[str, str]]:
    out, stop_ids, pairs = decode_out_dict, self._StopIds(), []
    decode = self.input_generator.tokenizer.Decode

    def Said(ids: Any) -> list[int]:
      return [*itertools.takewhile(lambda i: i not in stop_ids, ids.tolist())]

    for i in out.is_real.nonzero()[0]:
      n = out.prompt_lengths[i]
      new = out.generated[i, n : n + self.params.max_reply_length]
      given = out.labels[i, n - 1 :][out.weights[i, n - 1 :] > 0]
      reference, reply = decode(Said(given)), decode(Said(new))
      decode_metrics_dict['stopped'].Update(float(len(Said(new)) < len(new)))
      for name in decode_metrics_dict.keys() - {'stopped'}:
        decode_metrics_dict[name].Update(reference, reply)
      shown = inference.Shown.Of(
        f'ref: {reference}\nhyp: {reply}', reference=reference, hypothesis=reply
      )
      pairs.append((repr(decode(out.ids[i, :n])), shown))
    return pairs
