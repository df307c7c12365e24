"""Random keys, derived from the seed, the step and a layer's path.

The constants and the digest here decide every initial weight and dropout mask, so they
are part of the stored format: changing one changes how old runs continue.
"""

import dataclasses
import functools
import hashlib
from typing import Any

import tensorflow as tf

_MASK = 2**64 - 1
_FOLD = 0x9E3779B97F4A7C15


@functools.lru_cache(maxsize=4096)
def Digest(text: str) -> int:
  """64 bits that depend on `text` alone, in every process and version."""
  return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], 'little')


@dataclasses.dataclass(frozen=True)
class Key:
  """The uint64 `base * scale + offset`.

  Folding in a name is affine, so a whole path is folded in Python and costs two ops
  when the key is used. `Key(key.Value())` is the same key as `key`, which lets a traced
  function take its key as an argument.
  """

  base: Any
  scale: int = 1
  offset: int = 0

  @classmethod
  def Of(cls, seed: int, step: Any) -> 'Key':
    return cls(step).Fold(f'seed {seed}')

  def Fold(self, name: str) -> 'Key':
    offset = (self.offset * _FOLD + Digest(name)) & _MASK
    return Key(self.base, self.scale * _FOLD & _MASK, offset)

  def FoldIndex(self, index: tf.Tensor) -> 'Key':
    """Folds in a number that is only known when the graph runs, such as a time step."""
    return Key(self._Mixed() + tf.cast(index, tf.uint64)).Fold('index')

  def Value(self) -> tf.Tensor:
    base = tf.cast(self.base, tf.uint64)
    if (self.scale, self.offset) == (1, 0):
      return base
    return base * _U64(self.scale) + _U64(self.offset)

  def Words(self) -> tuple[tf.Tensor, tf.Tensor]:
    """Two well-mixed uint32 scalars."""
    mixed = self._Mixed()
    high = tf.bitwise.right_shift(mixed, _U64(32))
    return tf.cast(mixed, tf.uint32), tf.cast(high, tf.uint32)

  def _Mixed(self) -> tf.Tensor:
    x = XorShift(self.Value(), 30) * _U64(0xBF58476D1CE4E5B9)  # SplitMix64's finaliser.
    return XorShift(XorShift(x, 27) * _U64(0x94D049BB133111EB), 31)


def Shift(name: str, wanted: str) -> int:
  """What to add to a key, so that folding in `name` gives the key of `wanted`."""
  return (Digest(wanted) - Digest(name)) * pow(_FOLD, -1, 2**64) & _MASK


def XorShift(x: tf.Tensor, bits: int) -> tf.Tensor:
  return tf.bitwise.bitwise_xor(
    x, tf.bitwise.right_shift(x, tf.constant(bits, x.dtype))
  )


def _U64(value: int) -> tf.Tensor:
  return tf.constant(value, tf.uint64)
