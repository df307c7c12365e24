"""Sampling from any model that has a step function."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from lingo import core
from lingo.core import keys

# `(ids [B], state, time step) -> (logits [B, V], state)`. Each tensor of the state has
# the batch axis first.
StepFn = Callable[[tf.Tensor, Any, tf.Tensor], tuple[tf.Tensor, Any]]


def SampleToken(
  logits: tf.Tensor, uniform: tf.Tensor, temperature: Any, top_k: Any, top_p: Any
) -> tf.Tensor:
  """Draws an id from each row of `logits`, given a number in [0, 1) for each.

  A `temperature` of 0 takes the likeliest. Otherwise the draw is among the `top_k`
  likeliest (0: all), and of those the fewest whose probabilities reach `top_p`.
  """
  size = core.GetShape(logits)[-1]
  ordered, ids = tf.math.top_k(tf.cast(logits, tf.float32), size)
  count = tf.where(temperature > 0, tf.where(top_k > 0, top_k, size), 1)
  scaled = (ordered - ordered[:, :1]) / tf.maximum(temperature, 1e-6)
  probs = tf.nn.softmax(tf.where(tf.range(size) < count, scaled, -float('inf')))
  probs = tf.where(tf.cumsum(probs, -1, exclusive=True) < top_p, probs, 0.0)
  totals = tf.cumsum(probs, -1)
  passed = tf.cast(totals < uniform[:, None] * totals[:, -1:], tf.int32)
  return tf.gather(ids, tf.reduce_sum(passed, -1), batch_dims=1)


def Sample(
  step_fn: StepFn,
  state: Any,
  ids: tf.Tensor,
  prompt_lengths: tf.Tensor,
  seeds: tf.Tensor,
  temperature: Any = 1.0,
  top_k: Any = 0,
  top_p: Any = 1.0,
  stop_ids: Sequence[int] = (),
  first_step: Any = 0,
) -> tf.Tensor:
  """Fills each row of `ids`, `[B, T]`, after its prompt of at least one token.

  A row's tokens depend on its own prompt and its own int64 seed alone, and so not on
  the batch that it is in. It ends once every row has drawn one of `stop_ids`; what
  follows a row's first is then meaningless. `state` has read all before `first_step`.
  """
  length = core.GetShape(ids)[1]

  def Extend(t: tf.Tensor, ids: tf.Tensor, state: Any) -> tuple[Any, ...]:
    logits, state = step_fn(ids[:, t], state, t)
    is_free = t + 1 >= prompt_lengths
    drawn = tf.cond(
      tf.reduce_any(is_free),
      lambda: SampleToken(
        logits, Uniform(seeds, t + 1 - prompt_lengths), temperature, top_k, top_p
      ),
      lambda: ids[:, t],
    )
    write = is_free[:, None] & tf.equal(tf.range(length), t + 1)
    return (
      t + 1,
      tf.ensure_shape(tf.where(write, drawn[:, None], ids), ids.shape),
      state,
    )

  def GoesOn(t: tf.Tensor, ids: tf.Tensor, state: Any) -> tf.Tensor:
    if not stop_ids:
      return t + 1 < length
    is_drawn = (tf.range(length) >= prompt_lengths[:, None]) & (tf.range(length) <= t)
    is_stop = tf.reduce_any(tf.equal(ids[..., None], list(stop_ids)), -1)
    return (t + 1 < length) & ~tf.reduce_all(tf.reduce_any(is_drawn & is_stop, 1))

  return tf.while_loop(GoesOn, Extend, (first_step, ids, state))[1]


def Uniform(seeds: Any, counts: Any) -> tf.Tensor:
  """The number in [0, 1) that draws a token, given how many were drawn before it."""
  word, _ = keys.Key(seeds).Fold('sample').FoldIndex(counts).Words()
  return (
    tf.cast(tf.bitwise.right_shift(word, tf.constant(8, tf.uint32)), tf.float32)
    * 2**-24
  )
