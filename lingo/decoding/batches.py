"""Rows that are generated together. They join and leave between steps."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors
from lingo.decoding import cache
from lingo.decoding.rows import Row

_MOST_READ_AT_ONCE = 2048  # Tokens of prompts. The other rows wait that long.
_FREE_PADDING = 32
_GROWTH = 32
_LEAST_COMPILED = 512


class Batch:
  """A row that outgrows the context waits again, and goes on from its `Tail`."""

  def __init__(self, context: int, most_rows: int) -> None:
    self._context, self._most_rows = max(2, context), most_rows
    self._waiting: list[Row] = []

  def Check(self, row: Row) -> None:
    """Raises ConfigError for settings that it cannot follow."""

  def Add(self, row: Row) -> None:
    self.Check(row)
    self._waiting.append(row)

  @property
  def is_busy(self) -> bool:
    return bool(self._waiting)

  def Step(self) -> None:
    """Adds to the rows that have a place."""
    raise NotImplementedError

  def _Take(self, room: int, padding: Callable[[int], int]) -> dict[Row, list[int]]:
    """Returns the row that has waited longest, and others as long, with their tails."""
    taken: dict[Row, list[int]] = {}
    self._waiting = [row for row in self._waiting if not row.is_done]
    for row in self._waiting:
      if len(taken) == room:
        break
      tail = row.Tail(self._context)
      lengths = [len(tail), *map(len, taken.values())]
      if not taken or (
        max(lengths) - min(lengths) <= padding(min(lengths))
        and max(lengths) * len(lengths) <= _MOST_READ_AT_ONCE
      ):
        taken[row] = tail
    self._waiting = [row for row in self._waiting if row not in taken]
    return taken

  def _Room(self, row: Row, tail: Sequence[int]) -> int:
    """How many tokens may follow a tail."""
    return min(row.remaining, self._context - len(tail))


def _Padded(tails: Sequence[Sequence[int]], width: int) -> np.ndarray:
  return np.array([[*tail, *[0] * (width - len(tail))] for tail in tails], np.int32)


@dataclasses.dataclass
class _Place:
  row: Row
  position: int  # Of its last token, which the cache still lacks.
  uniforms: list[float]  # One for each token that there is room for, the next last.
  is_alone: bool


class CachedBatch(Batch):
  """Reads a prompt in one call of the subgraph `extend`, and then a token a call.

  Launching ops is much of a lone row's time, so with `xla` its step is compiled. Larger
  batches gain little, and would need a compilation for each size.
  """

  def __init__(
    self, stepper: cache.Stepper, context: int, most_rows: int, xla: bool
  ) -> None:
    super().__init__(context, most_rows)
    self._stepper, self._xla = stepper, xla
    self._places: list[_Place] = []
    self._cache: cache.Cache | None = None
    # Later steps overwrite padding only in what has a place for each step.
    self._can_pad = all(x.shape.rank == 4 for x in stepper.specs.values())

  @property
  def is_busy(self) -> bool:
    return bool(self._waiting or self._places)

  def Step(self) -> None:
    self._Release()
    if self._cache:
      self._Extend(self._cache)
      self._Release()
    room = self._most_rows - len(self._places)
    if taken := self._Take(room, lambda n: self._can_pad * max(_FREE_PADDING, n // 4)):
      self._Read(taken)

  def _Release(self) -> None:
    self._waiting[:0] = [x.row for x in self._places if not x.uniforms]
    kept = [i for i, x in enumerate(self._places) if x.uniforms and not x.row.is_done]
    if self._cache and 0 < len(kept) < len(self._places):
      self._cache.Keep(kept)
    self._places = [self._places[i] for i in kept]
    self._cache = self._cache if kept else None

  def _Read(self, taken: dict[Row, list[int]]) -> None:
    lengths = [*map(len, taken.values())]
    new = cache.Cache(self._stepper, len(taken), self._Rounded(max(lengths) + 1))
    ids = _Padded([*taken.values()], max(lengths))
    logits = new.Step(ids=ids, starts=[0] * len(taken), lengths=lengths)
    for (row, tail), own in zip(taken.items(), logits, strict=True):
      uniforms = row.Uniforms(self._Room(row, tail)).tolist()[::-1]
      self._places.append(_Place(row, len(tail), uniforms, True))
      row.Choose(own, uniforms.pop())
    if self._cache:
      self._cache.Join(new)
    self._cache = self._cache or new

  def _Rounded(self, steps: int) -> int:
    return min(-(-steps // _GROWTH) * _GROWTH, self._context)

  def _Extend(self, held: cache.Cache) -> None:
    places = self._places
    for place in places:
      place.is_alone &= len(places) == 1
    needed = max(x.position for x in places) + 1
    feeds: dict[str, Any] = {
      'ids': [x.row.ids[-1:] for x in places],
      'starts': [x.position for x in places],
      'lengths': [1] * len(places),
    }
    logits = None
    if self._xla and places[0].is_alone:
      steps = max(_LEAST_COMPILED, 1 << (needed - 1).bit_length())
      held.Resize(min(steps, self._context))
      try:
        logits = held.Step(xla=True, **feeds)
      except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
        errors.NoticeOnce(
          'XLA cannot compile a step of this model, so it runs without.'
        )
        self._xla = False
    if logits is None:
      held.Resize(self._Rounded(needed))
      logits = held.Step(**feeds)
    for place, own in zip(places, logits, strict=True):
      place.position += 1
      place.row.Choose(own, place.uniforms.pop())


class WholeBatch(Batch):
  """Fills rows to their ends in one call of the subgraph `generate`."""

  def __init__(self, generate: Any, context: int, most_rows: int, ends: bool) -> None:
    """`ends` is whether it takes the tokens at which to stop, as `end_ids`."""
    super().__init__(context, most_rows)
    self._generate, self._ends = generate, ends

  def Check(self, row: Row) -> None:
    s = row.settings
    has_penalty = s.repetition_penalty != 1 or s.presence_penalty or s.frequency_penalty
    if has_penalty or s.log_probs is not None:
      raise errors.ConfigError(
        'Penalties and log probabilities need the subgraph `extend`, which this model '
        'lacks: it is an older or a CTranslate2 export, or has its own ExtendStep.'
      )

  def Step(self) -> None:
    def Options(row: Row) -> dict[str, Any]:
      s = row.settings
      top_k = min(s.top_k, 2**31 - 1)
      ends = {'end_ids': list(row.stop_ids)} if self._ends else {}
      return {'temperature': s.temperature, 'top_k': top_k, 'top_p': s.top_p} | ends

    options = Options(self._waiting[0])
    others = [row for row in self._waiting if Options(row) != options]
    self._waiting = [row for row in self._waiting if row not in others]
    taken = self._Take(self._most_rows, lambda n: n + _FREE_PADDING)
    self._waiting[:0] = others
    if not taken:
      return
    ends = [len(tail) + self._Room(row, tail) for row, tail in taken.items()]
    filled = self._generate(
      ids=_Padded([*taken.values()], max(ends)),
      prompt_lengths=[*map(len, taken.values())],
      seeds=[row.Seed() for row in taken],
      **options,
    )['ids']
    for (row, tail), ids, end in zip(taken.items(), filled, ends, strict=True):
      for token in ids[len(tail) : end].tolist():
        if not row.is_done:
          row.Append(token)
    self._waiting += [row for row in taken if not row.is_done]
