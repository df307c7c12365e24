"""The log probability of ids that follow other ids, however long they are."""

from collections.abc import Sequence
from typing import NamedTuple

from lingo.data import tally
from lingo.model import inference

_MOST_LOGITS = 1 << 29  # Of one row: 2 GiB.
_USUAL_LOGITS = 1 << 26  # Of a batch.


class _Window(NamedTuple):
  owner: int
  ids: list[int]
  scored: int  # So many of its last ids.


def Scores(
  run: inference.RunSubgraph,
  pairs: Sequence[tuple[list[int], list[int]]],
  context: int,
  vocab_size: int,
  most_rows: int,
) -> list[inference.Score]:
  """Scores the second of each pair after the first, which is never empty.

  What exceeds the context is scored in parts of that size, each after as much as fits.
  """
  context, windows = min(context, _MOST_LOGITS // vocab_size), []
  for owner, (given, scored) in enumerate(pairs):
    whole = given + scored
    if len(whole) > context + 1:
      tally.Cut(f'a token sees at most {context} before it')
    for start in range(len(given), len(whole), context):
      end = min(start + context, len(whole))
      windows.append(
        _Window(owner, whole[max(0, end - context - 1) : end], end - start)
      )

  def Batch(batch: list[_Window]) -> list[inference.Score]:
    ids, lengths = inference.Padded([x.ids[:-1] for x in batch])
    logits = run('default', ids=ids)['logits']
    return [
      inference.Score.Of(own[n - x.scored : n], x.ids[-x.scored :])
      for x, own, n in zip(batch, logits, lengths, strict=True)
    ]

  def MostRows(length: int) -> int:
    return min(most_rows, _USUAL_LOGITS // (vocab_size * length))

  totals = [inference.Score(0.0, 0, True)] * len(pairs)
  found = inference.InBatches(Batch, windows, lambda x: len(x.ids), MostRows)
  for window, part in zip(windows, found, strict=True):
    old = totals[window.owner]
    totals[window.owner] = inference.Score(
      old.log_prob + part.log_prob,
      old.tokens + part.tokens,
      old.is_greedy and part.is_greedy,
    )
  return totals
