"""Beam search, for any model that has a step function.

Axes: B inputs, K hypotheses for each, T steps, V vocabulary.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from lingo import core, errors
from lingo.decoding.sampling import StepFn

MAX_BEAM_SIZE = 1 << 10
_IMPOSSIBLE = -1e9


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


def LengthPenalty(length: Any, alpha: Any) -> tf.Tensor:
  return ((5 + tf.cast(length, tf.float32)) / 6) ** alpha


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
  if isinstance(beam_size, int) and beam_size > MAX_BEAM_SIZE:
    raise errors.ConfigError(
      f'`beam_size` is {beam_size:,}, but the limit is {MAX_BEAM_SIZE:,}.'
    )
  batch = core.GetShape(max_lengths)[0]
  steps = tf.reduce_max(max_lengths) if padded_length is None else padded_length
  limits = tf.minimum(max_lengths, steps)[:, None]
  shape = [batch, beam_size]
  start = _Beam(
    ids=tf.fill([*shape, steps], eos_id),
    last=tf.fill(shape, sos_id),
    log_probs=tf.zeros(shape) + tf.where(tf.range(beam_size) > 0, _IMPOSSIBLE, 0.0),
    lengths=tf.zeros(shape, tf.int32),
    finished=tf.zeros(shape, tf.bool),
  )

  def Scores(beam: _Beam) -> tf.Tensor:
    scores = beam.log_probs / LengthPenalty(beam.lengths, alpha)
    return tf.where(beam.finished, scores, _IMPOSSIBLE)

  def GoesOn(t: tf.Tensor, beam: _Beam, state: Any) -> tf.Tensor:
    hopeful = ~beam.finished
    if stop_early:  # Log probabilities only fall, and the penalty only grows.
      to_beat = tf.math.top_k(Scores(beam), n_best).values[:, -1:]
      hopeful &= beam.log_probs / LengthPenalty(limits, alpha) >= to_beat
    return (t < steps) & tf.reduce_any(hopeful)

  def Extend(t: tf.Tensor, beam: _Beam, state: Any) -> tuple[Any, ...]:
    logits, state = step_fn(tf.reshape(beam.last, [-1]), state, t)
    beam, parents = _Advance(beam, logits, t, t + 1 >= limits, eos_id)
    rows = tf.reshape(parents + beam_size * tf.range(batch)[:, None], [-1])
    state = tf.nest.map_structure(lambda x: tf.gather(x, rows), state)
    beam, state = tf.nest.map_structure(
      lambda x, like: tf.ensure_shape(x, like.shape),
      (beam, state),
      (start, first_state),
    )
    return t + 1, beam, state

  first_state = state
  _, beam, _ = tf.while_loop(GoesOn, Extend, (0, start, state))
  scores, order = tf.math.top_k(Scores(beam), n_best)
  ids, lengths = (tf.gather(x, order, batch_dims=1) for x in (beam.ids, beam.lengths))
  if padded_length is None:
    ids = ids[..., : tf.reduce_max(lengths)]
  return Hypotheses(ids, lengths - 1, scores)


def _Advance(
  beam: _Beam, logits: tf.Tensor, t: tf.Tensor, must_end: tf.Tensor, eos_id: Any
) -> tuple[_Beam, tf.Tensor]:
  """Returns the next beam, and each new hypothesis's place in the old one."""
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
  return new, parents
