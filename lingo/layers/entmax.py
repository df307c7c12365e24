"""Entmax: a softmax that gives exact zeros, and the loss that goes with it."""

from typing import Any

import tensorflow as tf

from lingo import config, errors
from lingo.layers.softmax import SimpleFullSoftmax


def Entmax(
  inputs: Any,
  alpha: float = 1.5,
  axis: int = -1,
  n_iter: int = 50,
  ensure_sum_one: bool = True,
) -> tf.Tensor:
  """Returns `max((alpha-1)·x - τ, 0)^(1/(alpha-1))`, with τ bisected so that it sums to 1."""
  if not alpha > 1:
    raise errors.ConfigError(f'The alpha of entmax must be above 1; got {alpha}.')

  def Sum(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, axis, keepdims=True)

  @tf.custom_gradient
  def Solve(logits: tf.Tensor) -> Any:
    x = (alpha - 1) * (logits - tf.reduce_max(logits, axis, keepdims=True))

    def Probs(tau: tf.Tensor) -> tf.Tensor:
      above = tf.nn.relu(x - tau)
      return tf.square(above) if alpha == 1.5 else above ** (1 / (alpha - 1))

    def Halve(tau: tf.Tensor, width: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
      return tf.where(Sum(Probs(tau + width)) >= 1, tau + width, tau), width / 2

    start = tf.zeros_like(Sum(x)) - 1, tf.constant(0.5, x.dtype)  # τ is in [-1, 0).
    tau, _ = tf.while_loop(lambda *_: True, Halve, start, maximum_iterations=n_iter)
    probs = Probs(tau) / Sum(Probs(tau)) if ensure_sum_one else Probs(tau)

    def Gradient(upstream: tf.Tensor) -> tf.Tensor:
      slopes = tf.where(probs > 0, probs ** (2 - alpha), tf.zeros_like(probs))
      return slopes * (upstream - Sum(slopes * upstream) / Sum(slopes))

    return probs, Gradient

  return Solve(tf.convert_to_tensor(inputs))


def EntmaxLoss(
  labels: Any,
  inputs: Any,
  alpha: float = 1.5,
  n_iter: int = 50,
  ensure_sum_one: bool = True,
) -> tf.Tensor:
  """The Fenchel-Young loss over the last axis. Its gradient is `Entmax(inputs) - labels`."""
  inputs = tf.convert_to_tensor(inputs)
  probs = Entmax(tf.stop_gradient(inputs), alpha, -1, n_iter, ensure_sum_one)
  entropy = (1 - tf.reduce_sum(probs**alpha, -1)) / (alpha * (alpha - 1))
  return entropy + tf.reduce_sum((probs - tf.cast(labels, inputs.dtype)) * inputs, -1)


class EntmaxSoftmax(SimpleFullSoftmax):
  """Trains with the entmax loss, which takes the place of `xent` in the outputs."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('alpha', 1.5, 'Near 1 it is softmax; 2 is sparsemax.')
    return p

  def _Loss(
    self, logits: tf.Tensor, labels: tf.Tensor, smoothing: float
  ) -> tuple[tf.Tensor, tf.Tensor]:
    labels = self._Targets(labels, smoothing, logits.dtype)
    probs = Entmax(logits, self.params.alpha)
    return tf.math.log(tf.maximum(probs, 1e-30)), EntmaxLoss(
      labels, logits, self.params.alpha
    )
