"""Top-2 gating with a capacity. Axes: G groups, S tokens, E experts, C slots."""

from typing import Any, NamedTuple

import tensorflow as tf

from lingo import core, errors


class Gating(NamedTuple):
  """Which of the experts' slots each token goes to.

  Attributes:
    combine: `[G, S, E, C]`, the weight of each slot in each token's output.
    dispatch: The same shape: 1 where a token fills a slot.
    aux_loss: 1 when the load is even, and more when it is not.
    chosen: `[E]`, how many tokens chose each expert, with or without room.
  """

  combine: tf.Tensor
  dispatch: tf.Tensor
  aux_loss: tf.Tensor
  chosen: tf.Tensor


def Top2Gating(
  logits: tf.Tensor, paddings: Any, capacity: Any, legacy: bool = False
) -> Gating:
  """Gives each expert's slots to first choices in token order, and then to second ones.

  Args:
    logits: `[G, S, E]`.
    paddings: `[G, S]` or None. A padded token takes no slot.
    capacity: C.
    legacy: Whether to normalise a token's gates before choices are dropped, and to count
      padding in the means of the auxiliary loss.
  """
  experts, dtype = logits.shape[-1], logits.dtype
  real = (
    tf.ones_like(logits[..., :1])
    if paddings is None
    else 1 - tf.cast(paddings, dtype)[..., None]
  )
  probs = tf.nn.softmax(logits)

  def Top(scores: tf.Tensor) -> tf.Tensor:
    return tf.one_hot(tf.argmax(scores, -1, tf.int32), experts, dtype=dtype) * real

  first = Top(probs)
  second = Top(probs - 2 * first)
  places = first * tf.cumsum(first, 1, exclusive=True)
  places += second * (
    tf.cumsum(second, 1, exclusive=True) + tf.reduce_sum(first, 1, True)
  )
  chosen = first + second
  kept = chosen * tf.cast(places < tf.cast(capacity, dtype), dtype)
  total = tf.reduce_sum(probs * (chosen if legacy else kept), -1, keepdims=True)
  gates = probs * kept / (total + 1e-9 if legacy else tf.where(total > 0, total, 1))
  is_slot = tf.equal(places[..., None], tf.cast(tf.range(capacity), dtype))
  dispatch = kept[..., None] * tf.cast(is_slot, dtype)

  share = 1 if legacy else tf.reduce_mean(real, 1) + 1e-6
  wanted, given = (tf.reduce_mean(x, 1) / share for x in (probs * real, first))
  aux_loss = experts**2 * tf.reduce_mean(wanted * given)
  return Gating(
    gates[..., None] * dispatch, dispatch, aux_loss, tf.reduce_sum(chosen, [0, 1])
  )


def Top2GatingOnLogits(
  inputs: Any,
  paddings: Any,
  logits: Any,
  num_devices: int,
  experts_dim: int,
  expert_capacity_dim: int,
  fprop_dtype: tf.DType,
  use_xla_sharding: bool = True,
  second_expert_policy: str = 'all',
  second_expert_threshold: float = 0.0,
  legacy_mtf_behavior: bool = True,
  capacity_factor: float | None = None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
  """Lingvo's form of `Top2Gating`: returns the auxiliary loss, combine and dispatch."""
  del (
    inputs,
    num_devices,
    use_xla_sharding,
    second_expert_threshold,
  )  # A mesh shards it.
  if second_expert_policy != 'all':
    raise errors.ConfigError("The only second_expert_policy is 'all'.")
  logits = core.HasShape(logits, [-1, -1, experts_dim])
  if capacity_factor is not None:
    wanted = int(logits.shape[1] * capacity_factor / experts_dim) or 4
    if wanted > expert_capacity_dim:
      expert_capacity_dim = wanted + -wanted % 4
  out = Top2Gating(logits, paddings, expert_capacity_dim, legacy_mtf_behavior)
  return (
    out.aux_loss,
    tf.cast(out.combine, fprop_dtype),
    tf.cast(out.dispatch, fprop_dtype),
  )
