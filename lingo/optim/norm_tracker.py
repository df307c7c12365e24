"""Drops the gradients of a step whose norm is far above the recent ones."""

import tensorflow as tf

from lingo.config import Configurable, InstantiableParams
from lingo.optim.base import Slots

SLOTS = ('log_mean', 'log_mean_squared', 'total_weight')


class GradNormTracker(Configurable):
  """Keeps a moving mean and variance of log(1 + the gradients' norm)."""

  @classmethod
  def Params(cls) -> InstantiableParams:
    p = super().Params()
    p.Define('name', '', 'A label, for the reader of a config.')
    p.Define('decay', 0.995, 'The decay of the moving statistics.')
    p.Define('grad_norm_lower_cap', 1e-2, 'A smaller norm counts as this.')
    p.Define('clip_threshold', 4.0, 'How many standard deviations are too many.')
    p.Define('grad_norm_clip_cap_min', 0.0, 'A smaller norm is never dropped.')
    p.Define('dry_run', False, 'Whether nothing is ever dropped.')
    return p

  def Update(self, norm: tf.Tensor, slots: Slots) -> tuple[tf.Tensor, Slots]:
    """Returns whether to drop the gradients, and the new statistics."""
    p = self.params
    norm = tf.maximum(norm, p.grad_norm_lower_cap)
    total, squares, weight = (slots[name] for name in SLOTS)
    mean = total / (weight + 1e-6)
    spread = tf.sqrt(tf.maximum(squares / (weight + 1e-6) - mean**2, 1e-6))
    cap = tf.maximum(
      tf.math.expm1(mean + p.clip_threshold * spread), p.grad_norm_clip_cap_min
    )
    seen = tf.math.log1p(tf.minimum(norm, cap))
    news = zip(SLOTS, (seen, seen**2, 1.0), strict=True)
    moved = {k: slots[k] * p.decay + (1 - p.decay) * x for k, x in news}
    is_settled = weight > 0.75
    return (norm > cap) & is_settled & (not p.dry_run), moved
