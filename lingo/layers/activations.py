"""Activation functions by name."""

from collections.abc import Callable

import tensorflow as tf

from lingo import errors

Activation = Callable[[tf.Tensor], tf.Tensor]


def _Swish(x: tf.Tensor) -> tf.Tensor:
  return x * tf.sigmoid(x)


def _Gelu(x: tf.Tensor) -> tf.Tensor:
  if x.dtype.size < 4:  # In 16 bits, 1 + erf cancels to nothing for a negative input.
    return tf.cast(_Gelu(tf.cast(x, tf.float32)), x.dtype)
  return 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5))


_ACTIVATIONS: dict[str, Activation] = {
  'NONE': lambda x: x,
  'RELU': tf.nn.relu,
  'RELU6': tf.nn.relu6,
  'LEAKY_RELU': lambda x: tf.nn.leaky_relu(x, 0.2),
  'SIGMOID': tf.sigmoid,
  'TANH': tf.tanh,
  'GELU': _Gelu,
  'GELU_APPROXIMATE': lambda x: tf.nn.gelu(x, approximate=True),
  'SWISH': _Swish,
  'SILU': _Swish,
  'SOFTPLUS': tf.nn.softplus,
  'SQUARED_RELU': lambda x: tf.square(tf.nn.relu(x)),
}


def GetActivation(name: str) -> Activation:
  if name not in _ACTIVATIONS:
    raise errors.ConfigError(
      f'Unknown activation {name!r}.{errors.Suggest(str(name), _ACTIVATIONS)}'
    )
  return _ACTIVATIONS[name]
