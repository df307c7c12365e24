"""Sentences in, translations out."""

import functools
from typing import Any

import numpy as np

from lingo import config, errors, model
from lingo.data import limits, tally
from lingo.model import inference

_BATCHES_IN_A_WINDOW = 32
_SHORT = 32
_EXTRA_LENGTH = 10
_LONGEST_SOURCE = 1 << 13  # Attention's memory grows with the square.
_MOST_SCORED = 1 << 11  # Tokens of a batch, each with a logit for every id.
_MOST_CACHED = 1 << 18  # Rows x beam x steps of one search.


def CheckSearch(search: config.Params) -> None:
  limits.CheckFields(search, inference.LIMITS)
  size = search.beam_size * search.max_length
  limits.Check('`beam_size` x `max_length`', size, _MOST_CACHED)


def MaxLengths(search: config.Params, source_lengths: Any) -> Any:
  """The most steps for each sentence, EOS included."""
  if search.max_length:
    return 0 * source_lengths + search.max_length + 1
  return 2 * source_lengths + _EXTRA_LENGTH


class Translator(model.Frontend):
  """Translates by beam search, in batches of similar length. The order is kept."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'short_batch_size',
      128,
      f'For lines of up to {_SHORT} pieces, while batch_size has its default.',
    )
    p.Define('tokenizer', None, "The model's tokenizer; the task sets it.")
    p.Define('source_prefix', '', 'What goes before each line; the task sets it.')
    p.Define('beam_size', 4, 'How many hypotheses are kept. 1 is greedy search.')
    p.Define('alpha', 1.0, 'The exponent of the length penalty: more favours longer.')
    p.Define(
      'max_length', 0, "The most pieces in a result. Default: twice the source's + 9."
    )
    p.Define(
      'n_best', 0, 'If set, a result is so many `score<tab>text`, joined by tabs.'
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    for field, least in (
      ('beam_size', 1),
      ('short_batch_size', 1),
      ('alpha', 0),
      ('max_length', 0),
      ('n_best', 0),
    ):
      self._RequireAtLeast(field, least)
    CheckSearch(params)
    if params.n_best > params.beam_size:
      raise errors.ConfigError(f'n_best must be at most beam_size, {params.beam_size}.')
    self._tokenizer = params.tokenizer.Instantiate()
    is_usual = params.batch_size == model.Frontend.Params().batch_size
    self._short_rows = params.short_batch_size if is_usual else params.batch_size

  @property
  def window(self) -> int:
    return self.params.batch_size * _BATCHES_IN_A_WINDOW

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    found = self.SearchWindow(run, lines)
    if self.params.n_best:
      return ['\t'.join(f'{x.score:.4f}\t{x.text}' for x in best) for best in found]
    return [best[0].text if best else '' for best in found]

  def SearchWindow(
    self, run: inference.RunSubgraph, lines: list[str]
  ) -> list[list[inference.Hypothesis]]:
    encoded = [self._Encode(line) for line in lines]
    filled = [ids for ids in encoded if ids]
    batch = functools.partial(self._Batch, run)
    results = iter(inference.InBatches(batch, filled, len, self._MostRows))
    return [next(results) if ids else [] for ids in encoded]

  def ScoreWindow(
    self, run: inference.RunSubgraph, lines: list[Any]
  ) -> list[inference.Score]:
    """A target counts with its end token."""
    tokenizer = self._tokenizer

    def Encoded(line: Any) -> tuple[list[int], list[int]]:
      source, target = inference.Pair(line)
      ids = [*tokenizer.Encode(target), tokenizer.eos_id]
      limits.Check(
        f'The length of {inference.Excerpt(target)}', len(ids), _LONGEST_SOURCE
      )
      tally.Tokens(ids, tokenizer)
      return [*self._Encode(source), tokenizer.eos_id], ids

    def Batch(pairs: list[Any]) -> list[inference.Score]:
      (source, lengths), (target, _) = (
        inference.Padded(side, tokenizer.eos_id) for side in zip(*pairs, strict=True)
      )
      out = run('score', source=source, lengths=lengths, target=target)
      return [
        inference.Score.Of(out['logits'][i, : len(ids)], ids)
        if 'logits' in out
        else inference.Score(
          float(out['log_probs'][i, : len(ids)].sum()), len(ids), None
        )
        for i, (_, ids) in enumerate(pairs)
      ]

    def MostRows(length: int) -> int:
      return min(self.params.batch_size, _MOST_SCORED // length)

    pairs = [*map(Encoded, lines)]
    return inference.InBatches(Batch, pairs, lambda x: max(map(len, x)), MostRows)

  def EmbedWindow(
    self, run: inference.RunSubgraph, lines: list[str]
  ) -> list[np.ndarray]:
    return self._Embedded(
      run, [[*self._Encode(x), self._tokenizer.eos_id] for x in lines]
    )

  def LongestResult(self, source_length: int) -> int:
    return MaxLengths(self.params, source_length + 1) - 1

  def _Encode(self, line: str) -> list[int]:
    p = self.params
    ids = self._tokenizer.Encode(p.source_prefix + line) if line.strip() else []
    if len(ids) > _LONGEST_SOURCE:
      raise errors.DataError(
        f'A line has {len(ids):,} pieces, but the limit is {_LONGEST_SOURCE:,}. Split it '
        f'into sentences: {inference.Excerpt(line)}'
      )
    if not p.max_length:
      what = f'For {inference.Excerpt(line)}, `beam_size` x the longest result'
      limits.Check(what, p.beam_size * MaxLengths(p, len(ids)), _MOST_CACHED)
    tally.Tokens(ids, self._tokenizer)
    return ids

  def _MostRows(self, length: int) -> int:
    p = self.params
    cached = _MOST_CACHED // (p.beam_size * MaxLengths(p, length))
    return min(self._short_rows if length <= _SHORT else p.batch_size, cached)

  def _Batch(
    self, run: inference.RunSubgraph, sentences: list[list[int]]
  ) -> list[list[inference.Hypothesis]]:
    p, end = self.params, self._tokenizer.eos_id
    ids, lengths = inference.Padded([[*x, end] for x in sentences], end)
    most = MaxLengths(p, lengths)
    found = run(
      'default',
      ids=ids,
      lengths=lengths,
      max_lengths=most,
      beam_size=p.beam_size,
      n_best=p.n_best or 1,
      alpha=p.alpha,
    )
    cut = int(np.sum(found['lengths'][:, 0] + 1 >= most))
    tally.Cut('the result reached `max_length`', count=cut)
    return [
      [
        inference.Hypothesis(self._tokenizer.Decode(row[:n].tolist()), float(score))
        for row, n, score in zip(*best, strict=True)
      ]
      for best in zip(found['ids'], found['lengths'], found['scores'], strict=True)
    ]
