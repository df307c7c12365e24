"""Dynamic loss scaling, which keeps float16 gradients from vanishing."""

from collections.abc import Mapping

import tensorflow as tf

SCALE, _GOOD_STEPS = 'scale', 'good_steps'
_INITIAL_SCALE = 2.0**15
_GROWTH_INTERVAL = 1000


def InitialState() -> dict[str, tf.Tensor]:
  return {SCALE: tf.constant(_INITIAL_SCALE), _GOOD_STEPS: tf.constant(0, tf.int64)}


def NextState(
  state: Mapping[str, tf.Tensor], finite: tf.Tensor
) -> dict[str, tf.Tensor]:
  """Halves the scale after an overflow, and doubles it after many steps without one."""
  scale, good_steps = state[SCALE], state[_GOOD_STEPS] + 1
  grow = good_steps >= _GROWTH_INTERVAL
  return {
    SCALE: tf.where(finite, tf.where(grow, 2 * scale, scale), tf.maximum(scale / 2, 1)),
    _GOOD_STEPS: tf.where(finite & ~grow, good_steps, tf.zeros_like(good_steps)),
  }
