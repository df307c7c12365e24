"""Text in; its continuation, its log probability or its vector out."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lingo import config, errors, model, text
from lingo.data import tally
from lingo.decoding import batches, rows
from lingo.model import inference
from lingo.tasks.lm import scoring

_SETTINGS = 'max_length temperature top_k top_p repetition_penalty seed stop'.split()  # noqa: SIM905


class Continuation(model.Frontend):
  """Samples up to `max_length` more tokens after each line.

  The result depends on the line, its place among the lines and the seed alone.

  Attributes:
    settings: Those of its fields that a single row may change.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('tokenizer', None, "The model's tokenizer.")
    p.Define('context', 0, 'The most tokens that the model sees at once.')
    p.Define('max_length', 64, 'The most tokens to add.')
    p.Define('temperature', 0.8, 'Divides the logits; 0 takes the likeliest token.')
    p.Define('top_k', 0, 'If set, sample among so many of the likeliest tokens.')
    p.Define('top_p', 1.0, 'Sample among the fewest tokens that have this probability.')
    p.Define(
      'repetition_penalty', 1.0, 'Over 1, lowers the logits of tokens seen so far.'
    )
    p.Define('seed', 0, 'Seeds the sampling.')
    p.Define('stop', [], 'Texts at which a result ends, and which it leaves out.')
    p.Define('stop_at_end', True, "Whether it ends at a pretrained model's end token.")
    config.params.Formerly(p, 'stop_at_end', False)
    p.Define(
      'after_line_end',
      True,
      'Whether a prompt follows a line end, as in training. If not, it begins as a '
      "pretrained model's tokenizer begins a text.",
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.settings = rows.Settings(**{name: params.Get(name) for name in _SETTINGS})
    self._tokenizer = params.tokenizer.Instantiate()
    self._after_line_end = getattr(params, 'after_line_end', False)
    self._lines_seen = 0

  @functools.cached_property
  def _end_ids(self) -> list[int]:
    """A vocabulary whose end token is a line end has none that ends a text."""
    tokenizer = self._tokenizer
    if not isinstance(tokenizer, text.HuggingFaceTokenizer):
      return []
    listed = tokenizer.Companion('generation_config.json').get('eos_token_id')
    found = [tokenizer.eos_id, *(listed if isinstance(listed, list) else [listed])]
    return [i for i in found if i not in (None, tokenizer.line_end_id)]

  def NewBatch(self, run: inference.RunSubgraph, most_rows: int = 0) -> batches.Batch:
    context, most_rows = self.params.context, most_rows or self.params.batch_size
    ends = False
    if isinstance(run, inference.Runner):
      if 'extend' in run:
        return batches.CachedBatch(run['extend'].stepper, context, most_rows, run.xla)
      ends = 'end_ids' in run['generate'].feeds
    generate = functools.partial(run, 'generate')
    return batches.WholeBatch(generate, context, most_rows, ends)

  def NewRow(
    self, prompt: list[int], settings: rows.Settings, number: int, streams: bool = False
  ) -> rows.Row:
    """Returns a row that continues plain text."""
    # Decoded alone, the new tokens would lose the space before their first word.
    decode, head = self._tokenizer.DecodeDocument, prompt[self._after_line_end :]
    before = decode(head)

    def Added(new: list[int]) -> str:
      after = decode(head + new)
      return after[len(os.path.commonprefix([before, after])) :]  # noqa: RUF071

    ends = self._end_ids if self.params.stop_at_end else ()
    return rows.Row(prompt, settings, number, ends, Added, streams)

  def Prompt(self, line: str) -> list[int]:
    """Returns the ids of plain text that is to be continued."""
    tokenizer = self._tokenizer
    if self._after_line_end:
      return [tokenizer.line_end_id, *tokenizer.EncodeDocument(line)]
    specials = tokenizer.params.parse_special_tokens
    return tokenizer.EncodeWith(line, specials, framed=True) or [tokenizer.sos_id]

  def _RowFor(self, line: str, *options: Any) -> rows.Row:
    return self.NewRow(self.Prompt(line), *options)

  def _Start(
    self, batch: batches.Batch, line: str, settings: rows.Settings, streams: bool
  ) -> rows.Row:
    row = self._RowFor(line, settings, self._lines_seen, streams)
    self._lines_seen += 1
    tally.Tokens(row.ids, self._tokenizer)
    if (seen := len(row.Tail(max(2, self.params.context)))) < len(row.ids):
      tally.Cut(f'only the last {seen} tokens are seen', inference.Excerpt(str(line)))
    batch.Add(row)
    return row

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    return [row.text for row in self._Finished(run, lines)]

  def _Finished(self, run: inference.RunSubgraph, lines: list[str]) -> list[rows.Row]:
    batch = self.NewBatch(run)
    started = [self._Start(batch, line, self.settings, False) for line in lines]
    while batch.is_busy:
      batch.Step()
    return started

  def NoteOwnPrediction(self) -> None:
    if not inference.Inherits(self, 'PredictWindow', 'Predict'):
      errors.NoticeOnce(
        f'Tokens come straight from the model, and pass by what {type(self).__name__} '
        'does to a whole result.'
      )

  def Generate(
    self, run: inference.Runner, line: str, settings: rows.Settings
  ) -> Iterator[rows.Token]:
    self.NoteOwnPrediction()
    batch = self.NewBatch(run)
    with tally.Reporting('The input'):
      row = self._Start(batch, line, settings, True)
    while not row.is_done:
      seen = len(row.tokens)
      with run.guard():
        batch.Step()
      yield from row.tokens[seen:]

  def ScoreWindow(
    self, run: inference.RunSubgraph, lines: list[Any]
  ) -> list[inference.Score]:
    pairs = [self._Scored(*inference.Pair(line, optional=True)) for line in lines]
    return self.ScoreIds(run, pairs)

  def ScoreIds(
    self, run: inference.RunSubgraph, pairs: Sequence[tuple[list[int], list[int]]]
  ) -> list[inference.Score]:
    for given, scored in pairs:
      tally.Tokens(given + scored, self._tokenizer)
    p = self.params
    return scoring.Scores(
      run, pairs, p.context, self._tokenizer.vocab_size, p.batch_size
    )

  def _Scored(self, given: str, scored: str) -> tuple[list[int], list[int]]:
    """A token that lies across the two texts is scored."""
    head = self.Prompt(given)
    whole = self.Prompt(given + scored) if given else []
    if not (size := len(os.path.commonprefix([head, whole]))):  # noqa: RUF071
      return self.Prompt(''), self._tokenizer.EncodeDocument(given + scored)
    return whole[:size], whole[size:]

  def EmbedWindow(
    self, run: inference.RunSubgraph, lines: list[str]
  ) -> list[np.ndarray]:
    context, encoded = self.params.context, [*map(self.Prompt, lines)]
    for line, ids in zip(lines, encoded, strict=True):
      tally.Tokens(ids, self._tokenizer)
      if len(ids) > context:
        tally.Cut(f'only the first {context} tokens are seen', inference.Excerpt(line))
    return self._Embedded(run, [ids[:context] for ids in encoded])
