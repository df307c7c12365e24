"""Beam search, for any model that has a step function.

Axes: B inputs, K hypotheses for each, T steps, V vocabulary.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import core, errors
from lingo.decoding import cache
from lingo.decoding.sampling import StepFn

MAX_BEAM_SIZE = 1 << 10
_IMPOSSIBLE = -1e9
_GROWTH = 8  # Steps that an elastic cache gains at once.


class Hypotheses(NamedTuple):
  """The n best results for each input, the best first.

  Attributes:
    ids: `[B, n, T]`, filled with the end id.
    lengths: `[B, n]`, without the end id.
    scores: `[B, n]`: the log probability, end id included, over the length penalty.
  """

  ids: tf.Tensor
  lengths: tf.Tensor
  scores: tf.Tensor


class _Beam(NamedTuple):
  ids: tf.Tensor  # [B, K, T]
  last: tf.Tensor  # [B, K]
  log_probs: tf.Tensor  # [B, K]
  lengths: tf.Tensor  # [B, K], with the end id.
  finished: tf.Tensor  # [B, K]


def LengthPenalty(length: Any, alpha: Any) -> Any:
  return (
    (5 + (tf.cast(length, tf.float32) if tf.is_tensor(length) else length)) / 6
  ) ** alpha


def BestChildren(scores: tf.Tensor, count: Any) -> tuple[tf.Tensor, ...]:
  """Returns the best of `[B, K, children]`: their scores, parents and places, `[B, count]`."""
  batch, _, children = core.GetShape(scores)
  best, chosen = tf.math.top_k(tf.reshape(scores, [batch, -1]), count)
  return best, chosen // children, chosen % children


def BeamSearch(
  step_fn: StepFn,
  state: Any,
  max_lengths: tf.Tensor,
  *,
  sos_id: Any,
  eos_id: Any,
  beam_size: Any,
  alpha: Any = 0.0,
  n_best: Any = 1,
  padded_length: Any = None,
  stop_early: bool = True,
) -> Hypotheses:
  """Returns the best sequences. Each input's result is independent of the others.

  A finished hypothesis keeps its place in the beam, so a beam of 1 is greedy search.

  Args:
    step_fn: The model, on B·K rows; an input's K hypotheses are adjacent.
    state: Its first state, with B·K rows.
    max_lengths: `[B]`, the most steps for each input. The last is the end id.
    sos_id: The first input of `step_fn`.
    eos_id: Ends a hypothesis.
    beam_size: K.
    alpha: The exponent of the length penalty, `((5 + length) / 6) ^ alpha`; at least 0.
    n_best: How many results to return, at most K.
    padded_length: If set, T; with Python ints, every shape is then fixed, as XLA needs.
      Otherwise the results are as long as the longest of them.
    stop_early: Whether to stop once no unfinished hypothesis can enter the n best.
  """
  search = _Search(sos_id, eos_id, beam_size, alpha, n_best, padded_length, stop_early)
  return search.Fixed(step_fn, state, max_lengths)


def SearchDecoder(
  step_fn: Callable[..., tuple[tf.Tensor, Any]],
  new_cache: Callable[[Any, Any], Any],
  sources: Any,
  max_lengths: tf.Tensor,
  *,
  is_elastic: bool,
  **options: Any,
) -> Hypotheses:
  """`BeamSearch` for a decoder that attends to a source.

  Args:
    step_fn: Takes `sources` after the arguments of a `StepFn`.
    new_cache: Makes its state for so many rows and steps.
    sources: Tensors with a row for each input.
    max_lengths: See `BeamSearch`, also for the options.
    is_elastic: Whether the state has the form of `cache.py`. It then grows with the
      results, and inputs that are done leave the batch, unless shapes must be fixed.
  """
  search = _Search(**options)
  rows = core.GetShape(max_lengths)[0] * search.beam_size
  if is_elastic and search.padded_length is None:
    return search.Elastic(step_fn, new_cache(rows, _GROWTH), sources, max_lengths)
  state = new_cache(rows, search.Steps(max_lengths))
  return search.Fixed(lambda *step: step_fn(*step, sources), state, max_lengths)


@dataclasses.dataclass(frozen=True)
class _Search:
  sos_id: Any
  eos_id: Any
  beam_size: Any
  alpha: Any = 0.0
  n_best: Any = 1
  padded_length: Any = None
  stop_early: bool = True

  def __post_init__(self) -> None:
    if isinstance(self.beam_size, int):
      errors.RequireAtMost('`beam_size`', self.beam_size, MAX_BEAM_SIZE)

  def Steps(self, max_lengths: tf.Tensor) -> Any:
    return (
      tf.reduce_max(max_lengths) if self.padded_length is None else self.padded_length
    )

  def Fixed(self, step_fn: StepFn, state: Any, max_lengths: tf.Tensor) -> Hypotheses:
    steps = self.Steps(max_lengths)
    limits = tf.minimum(max_lengths, steps)[:, None]
    first = self._Start(limits, steps), state

    def GoesOn(t: tf.Tensor, beam: _Beam, state: Any) -> tf.Tensor:
      return (t < steps) & tf.reduce_any(self._HasHope(beam, limits))

    def Extend(t: tf.Tensor, beam: _Beam, state: Any) -> tuple[Any, ...]:
      logits, state = step_fn(tf.reshape(beam.last, [-1]), state, t)
      beam, parents = _Advance(beam, logits, t, t + 1 >= limits, self.eos_id)
      new = beam, _Rows(state, tf.reshape(parents, [-1]))
      shaped = tf.nest.map_structure(
        lambda x, y: tf.ensure_shape(x, y.shape), new, first
      )
      return t + 1, *shaped

    return self._Best(tf.while_loop(GoesOn, Extend, (0, *first))[1])

  def Elastic(
    self, step_fn: Any, state: Any, sources: Any, max_lengths: tf.Tensor
  ) -> Hypotheses:
    def Extend(
      t: tf.Tensor, whole: _Beam, live: tf.Tensor, state: Any, sources: Any
    ) -> Any:
      state = tf.cond(
        (t > 0) & tf.equal(t % _GROWTH, 0),
        lambda: tf.nest.map_structure(lambda x: cache.Resized(x, t + _GROWTH), state),
        lambda: state,
      )
      beam, limits = _Rows((whole, max_lengths[:, None]), live)
      logits, state = step_fn(
        tf.reshape(beam.last, [-1]), _Like(state, first[3]), t, sources
      )
      beam, parents = _Advance(beam, logits, t, t + 1 >= limits, self.eos_id)
      whole = tf.nest.map_structure(
        lambda x, new: tf.tensor_scatter_nd_update(x, live[:, None], new), whole, beam
      )
      kept = tf.where(self._HasHope(beam, limits) & (t + 1 < limits[:, 0]))[:, 0]
      is_all = tf.equal(tf.size(kept), tf.size(live))
      rows = tf.reshape(tf.gather(parents, kept), [-1])
      is_in_order = is_all & tf.equal(self.beam_size, 1)
      state = tf.cond(is_in_order, lambda: state, lambda: _Rows(state, rows))
      sources = tf.cond(is_all, lambda: sources, lambda: _Rows(sources, kept))
      return _Like((t + 1, whole, tf.gather(live, kept), state, sources), first)

    start = self._Start(max_lengths, self.Steps(max_lengths))
    first = tf.constant(0), start, tf.range(tf.size(max_lengths)), state, sources
    last = tf.while_loop(
      lambda t, whole, live, *_: tf.size(live) > 0,
      Extend,
      first,
      tf.nest.map_structure(cache.FreeShape, first),
      parallel_iterations=1,
    )
    return self._Best(last[1])

  def _Start(self, limits: tf.Tensor, steps: Any) -> _Beam:
    shape = [core.GetShape(limits)[0], self.beam_size]
    is_copy = tf.range(self.beam_size) > 0
    return _Beam(
      ids=tf.fill([*shape, steps], self.eos_id),
      last=tf.fill(shape, self.sos_id),
      log_probs=tf.zeros(shape) + tf.where(is_copy, _IMPOSSIBLE, 0.0),
      lengths=tf.zeros(shape, tf.int32),
      finished=tf.zeros(shape, tf.bool),
    )

  def _Scores(self, beam: _Beam) -> tf.Tensor:
    scores = beam.log_probs / LengthPenalty(beam.lengths, self.alpha)
    return tf.where(beam.finished, scores, _IMPOSSIBLE)

  def _HasHope(self, beam: _Beam, limits: tf.Tensor) -> tf.Tensor:
    """`[B]`: whether an unfinished hypothesis can yet enter the n best."""
    hopeful = ~beam.finished
    if self.stop_early:  # Log probabilities only fall, and the penalty only grows.
      to_beat = tf.math.top_k(self._Scores(beam), self.n_best).values[:, -1:]
      hopeful &= beam.log_probs / LengthPenalty(limits, self.alpha) >= to_beat
    return tf.reduce_any(hopeful, 1)

  def _Best(self, beam: _Beam) -> Hypotheses:
    scores, order = tf.math.top_k(self._Scores(beam), self.n_best)
    ids, lengths = (tf.gather(x, order, batch_dims=1) for x in (beam.ids, beam.lengths))
    if self.padded_length is None:
      ids = ids[..., : tf.reduce_max(lengths)]
    return Hypotheses(ids, lengths - 1, scores)


def _Rows(tensors: Any, rows: tf.Tensor) -> Any:
  return tf.nest.map_structure(lambda x: tf.gather(x, rows), tensors)


def _Like(tensors: Any, first: Any) -> Any:
  return tf.nest.map_structure(
    lambda x, y: tf.ensure_shape(x, cache.FreeShape(y)), tensors, first
  )


def _Advance(
  beam: _Beam, logits: tf.Tensor, t: tf.Tensor, must_end: tf.Tensor, eos_id: Any
) -> tuple[_Beam, tf.Tensor]:
  """Returns the next beam, and each new hypothesis's row among the old B·K."""
  batch, width, steps = core.GetShape(beam.ids)
  vocab = core.GetShape(logits)[1]
  log_probs = tf.nn.log_softmax(tf.cast(logits, tf.float32))
  ending = tf.reshape(log_probs[:, eos_id], [batch, width, 1])
  # No hypothesis has more than K children, so only its K best tokens compete.
  children = (
    tf.minimum(width, vocab) if tf.is_tensor(width * vocab) else min(width, vocab)
  )
  gains, tokens = (
    tf.reshape(x, [batch, width, children]) for x in tf.math.top_k(log_probs, children)
  )
  finished = beam.finished[..., None]
  only_ends, is_first = finished | must_end[..., None], tf.equal(tf.range(children), 0)
  only_gain = tf.where(is_first, tf.where(finished, 0.0, ending), _IMPOSSIBLE)
  totals = beam.log_probs[..., None] + tf.where(only_ends, only_gain, gains)
  tokens = tf.where(only_ends, eos_id, tokens)
  keeps_place = finished & (totals > _IMPOSSIBLE / 2)
  _, parents, places = BestChildren(tf.where(keeps_place, 1.0, totals), width)
  chosen = parents * children + places

  def Of(x: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return tf.gather(x, places, batch_dims=1)

  last, totals = (Of(tf.reshape(x, [batch, -1]), chosen) for x in (tokens, totals))
  new = _Beam(
    ids=tf.where(tf.equal(tf.range(steps), t), last[..., None], Of(beam.ids, parents)),
    last=last,
    log_probs=totals,
    lengths=Of(beam.lengths + tf.cast(~beam.finished, tf.int32), parents),
    finished=tf.equal(last, eos_id),
  )
  return new, parents + width * tf.range(batch)[:, None]
