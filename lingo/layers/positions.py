"""Sinusoidal, learned and rotary positions."""

from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors
from lingo.layers import embedding


class _Sinusoids(core.BaseLayer):
  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('embedding_dim', 0, 'The width; an even number.')
    p.Define('min_timescale', 1, 'The shortest timescale.')
    p.Define('max_timescale', 10000, 'The longest timescale.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if params.embedding_dim <= 0 or params.embedding_dim % 2:
      raise errors.ConfigError(
        f'Positions need a positive, even width; got {params.embedding_dim}.'
      )


class PositionalEmbeddingLayer(_Sinusoids):
  """Sines, then cosines, of the position at a range of timescales."""

  MIXES_DTYPES = True

  def FProp(self, theta: core.NestedMap, seq_length: Any) -> tf.Tensor:
    """Returns `[seq_length, embedding_dim]`."""
    return self.FPropWithPosition(theta, tf.range(seq_length))

  def FPropWithPosition(self, theta: core.NestedMap, position_tensor: Any) -> tf.Tensor:
    """Returns `[..., embedding_dim]` for positions of any shape."""
    p = self.params
    half = p.embedding_dim // 2
    exponents = np.arange(half) / max(1, half - 1)
    rates = p.min_timescale * (p.max_timescale / p.min_timescale) ** -exponents
    angles = tf.cast(position_tensor, tf.float32)[..., None] * rates.astype(np.float32)
    signal = tf.concat([tf.sin(angles), tf.cos(angles)], -1)
    return tf.cast(signal, p.fprop_dtype or p.dtype)


class RotaryPositionalEmbeddingLayer(_Sinusoids):
  """Rotates pairs of features, one from each half, by angles that grow with time."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('scaling_factor', 1.0, 'Slows the rotations, to stretch the context.')
    p.Define(
      'scaled_wavelengths',
      None,
      "Llama 3's `(shortest, longest)`: shorter waves are not slowed, longer ones "
      'wholly, and those between in part. None slows all.',
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    shortest, longest = p.scaled_wavelengths or (1, 2)
    if not (p.scaling_factor > 0 and 0 < shortest < longest):
      raise errors.ConfigError(
        'scaling_factor must be positive, and scaled_wavelengths positive and rising; got '
        f'{p.scaling_factor} and {p.scaled_wavelengths}.'
      )
    half, ratio = p.embedding_dim // 2, p.max_timescale / p.min_timescale
    rates = 1 / (p.min_timescale * ratio ** (np.arange(half) / half))
    kept = np.interp(rates / (2 * np.pi), [1 / longest, 1 / shortest], [0, 1])
    kept *= bool(p.scaled_wavelengths)
    self._rates = (rates * (kept + (1 - kept) / p.scaling_factor)).astype(np.float32)

  def FProp(
    self, theta: core.NestedMap, inputs: tf.Tensor, position: tf.Tensor | None = None
  ) -> tf.Tensor:
    """`inputs` is `[B, T, N, embedding_dim]`, and `position` is `[B or 1, T]`."""
    inputs = tf.convert_to_tensor(inputs)
    if position is None:
      position = tf.range(core.GetShape(inputs)[1])[None]
    angles = tf.cast(position, tf.float32)[..., None, None] * self._rates
    sin, cos = (tf.cast(fn(angles), inputs.dtype) for fn in (tf.sin, tf.cos))
    x1, x2 = tf.split(inputs, 2, axis=3)
    return tf.concat([x1 * cos - x2 * sin, x2 * cos + x1 * sin], 3)


class LearnedPositionalEmbeddingLayer(core.BaseLayer):
  """A table with a row for each position."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('max_length', 0, 'The number of positions.')
    p.Define('embedding_dim', 0, 'The width of a row.')
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    shape = [p.max_length, p.embedding_dim]
    self.CreateVariable(
      'w', core.WeightParams(shape, p.params_init, p.dtype, [core.TABLE])
    )

  def FProp(self, theta: core.NestedMap, seq_length: Any) -> tf.Tensor:
    """Returns `[seq_length, embedding_dim]`."""
    if not tf.is_tensor(seq_length) and seq_length > self.params.max_length:
      raise errors.ConfigError(
        f'A sequence of {seq_length} steps exceeds max_length, {self.params.max_length}.'
      )
    return self.FPropWithPosition(theta, tf.range(seq_length))

  def FPropWithPosition(self, theta: core.NestedMap, position_tensor: Any) -> tf.Tensor:
    """Returns `[..., embedding_dim]` for positions of any shape."""
    return embedding.LookUp(theta.w, position_tensor)
