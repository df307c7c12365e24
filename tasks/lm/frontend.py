"""Text in, continuation out."""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lingo import config, errors, model
from lingo.core import keys
from lingo.data import tally
from lingo.model import inference


class _Row(NamedTuple):
  number: int
  ids: list[int]  # It grows to the length `goal`.
  goal: int


class Continuation(model.Frontend):
  """Samples `max_length` more tokens after each line.

  The result depends on the line, its place among the lines and the seed alone.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('tokenizer', None, "The model's tokenizer.")
    p.Define('context', 0, 'The most tokens that the model sees at once.')
    p.Define('max_length', 64, 'How many tokens to add.')
    p.Define('temperature', 0.8, 'Divides the logits; 0 takes the likeliest token.')
    p.Define('top_k', 0, 'If set, sample among so many of the likeliest tokens.')
    p.Define('top_p', 1.0, 'Sample among the fewest tokens that have this probability.')
    p.Define('seed', 0, 'Seeds the sampling.')
    p.Define(
      'after_line_end',
      True,
      'Whether a prompt follows a line end, as in training. If not, it begins as a '
      "pretrained model's tokenizer begins a text.",
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    for field in ('max_length', 'temperature', 'top_k'):
      self._RequireAtLeast(field, 0)
    if not 0 < params.top_p <= 1:
      raise errors.ConfigError(
        f'top_p must be above 0 and at most 1; got {params.top_p}.'
      )
    self._tokenizer = params.tokenizer.Instantiate()
    self._lines_seen = 0
    self._stop_ids: Sequence[int] = ()

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    tokenizer = self._tokenizer
    prompts = [*map(self._Prompt, lines)]
    p, rows = self.params, [list(prompt) for prompt in prompts]
    todo = [
      _Row(number, ids, len(ids) + p.max_length)
      for number, ids in enumerate(rows, self._lines_seen)
    ]
    for line, row in zip(lines, todo, strict=True):
      tally.Tokens(row.ids, tokenizer)
      if (seen := len(self._Tail(row))) < len(row.ids):
        tally.Cut(f'only the last {seen} tokens are seen', inference.Excerpt(line))
    extend = functools.partial(self._Extend, run)
    while todo := [row for row in todo if len(row.ids) < row.goal]:
      drawn = inference.InBatches(extend, todo, self._Width, self._MostRows)
      for row, new in zip(todo, drawn, strict=True):
        row.ids.extend(new)
      ended = (not set(new).isdisjoint(self._stop_ids) for new in drawn)
      todo = [row for row, has_ended in zip(todo, ended, strict=True) if not has_ended]
    self._lines_seen += len(lines)
    return [*map(self._Result, prompts, rows)]

  def _Prompt(self, line: str) -> list[int]:
    tokenizer = self._tokenizer
    if self.params.after_line_end:
      return [tokenizer.line_end_id, *tokenizer.EncodeDocument(line)]
    specials = tokenizer.params.parse_special_tokens
    return tokenizer.EncodeWith(line, specials, framed=True) or [tokenizer.sos_id]

  def _Result(self, prompt: list[int], whole: list[int]) -> str:
    # Decoded alone, the new tokens would lose the space before their first word.
    start = int(self.params.after_line_end)
    before, after = (self._tokenizer.DecodeDocument(x[start:]) for x in (prompt, whole))
    return after[len(os.path.commonprefix([before, after])) :]  # noqa: RUF071

  def _Tail(self, row: _Row) -> list[int]:
    """As much of a row's end as leaves room in the context for new tokens."""
    width = max(2, self.params.context)
    return row.ids[min(row.goal - len(row.ids), width // 2) - width :]

  def _Width(self, row: _Row) -> int:
    wanted = len(self._Tail(row)) + row.goal - len(row.ids)
    return min(max(2, self.params.context), wanted)

  def _Extend(self, run: inference.RunSubgraph, rows: list[_Row]) -> list[list[int]]:
    """Returns each row's next tokens, up to its goal or the end of the context."""
    p = self.params
    tails, ends = [*map(self._Tail, rows)], [*map(self._Width, rows)]
    ids = np.zeros([len(rows), max(ends)], np.int32)
    for i, tail in enumerate(tails):
      ids[i, : len(tail)] = tail
    filled = run(
      'generate',
      ids=ids,
      prompt_lengths=[len(tail) for tail in tails],
      seeds=[keys.Digest(f'{p.seed} {r.number} {len(r.ids)}') >> 1 for r in rows],
      temperature=p.temperature,
      top_k=min(p.top_k, 2**31 - 1),
      top_p=p.top_p,
    )['ids']
    spans = zip(filled, map(len, tails), ends, strict=True)
    return [new[start:end].tolist() for new, start, end in spans]
