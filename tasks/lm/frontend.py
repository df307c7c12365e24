"""Text in, continuation out."""

import os

import numpy as np

from lingo import config, errors, model
from lingo.core import keys
from lingo.model import inference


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

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    tokenizer = self._tokenizer
    prompts = [
      [tokenizer.line_end_id, *tokenizer.EncodeDocument(line)] for line in lines
    ]
    rows = [list(prompt) for prompt in prompts]
    goals = [len(prompt) + self.params.max_length for prompt in prompts]
    while todo := [i for i, row in enumerate(rows) if len(row) < goals[i]]:
      self._Extend(run, {self._lines_seen + i: (rows[i], goals[i]) for i in todo})
    self._lines_seen += len(lines)
    results = []
    for prompt, row in zip(prompts, rows, strict=True):
      # Decoded alone, the new tokens would lose the space before their first word.
      before, after = (tokenizer.DecodeDocument(ids[1:]) for ids in (prompt, row))
      results.append(after[len(os.path.commonprefix([before, after])) :])  # noqa: RUF071
    return results

  def _Extend(
    self, run: inference.RunSubgraph, rows: dict[int, tuple[list[int], int]]
  ) -> None:
    """Appends to each row until it reaches its goal, or has filled the context."""
    p = self.params
    width = max(2, p.context)
    tails = []
    for row, goal in rows.values():
      room = min(goal - len(row), width // 2)
      tails.append(row[-(width - room) :])
    ends = [
      len(tail) + goal - len(row)
      for tail, (row, goal) in zip(tails, rows.values(), strict=True)
    ]
    ids = np.zeros([len(rows), min(width, max(ends))], np.int32)
    for i, tail in enumerate(tails):
      ids[i, : len(tail)] = tail
    filled = run(
      'generate',
      ids=ids,
      prompt_lengths=[len(tail) for tail in tails],
      seeds=[
        keys.Digest(f'{p.seed} {n} {len(row)}') >> 1 for n, (row, _) in rows.items()
      ],
      temperature=p.temperature,
      top_k=min(p.top_k, 2**31 - 1),
      top_p=p.top_p,
    )['ids']
    for (row, _), tail, end, new in zip(
      rows.values(), tails, ends, filled, strict=True
    ):
      row.extend(new[len(tail) : end].tolist())
