"""How a weight is described, and the record that a layer keeps of it."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from lingo import config
from lingo.config import names
from lingo.core import initializers

names.RegisterNamedType('dtype', tf.DType, tf.as_dtype)

SKIP_LP_REGULARIZATION = '__lingvo_skip_lp_regularization'
TABLE = 'table'


def WeightParams(
  shape: Sequence[int],
  init: config.Params | None = None,
  dtype: tf.DType | None = None,
  collections: Sequence[str] | None = None,
  *,
  axes: Sequence[str | None] | None = None,
  shared_name: str | None = None,
) -> config.Params:
  """Describes a weight for `CreateVariable`; the `Define` calls give the meanings."""
  p = config.Params()
  p.Define('shape', list(shape), 'The size of each axis.')
  p.Define('init', init or initializers.Default(), 'A WeightInit.')
  p.Define('dtype', dtype or tf.float32, 'The dtype in which it is stored.')
  p.Define('collections', list(collections or ()), 'Tags, such as TABLE.')
  p.Define('axes', axes, 'A logical name, or None, for each axis; a mesh shards these.')
  p.Define('shared_name', shared_name, 'Weights with the same name are one weight.')
  return p


@dataclasses.dataclass(eq=False)
class Weight:
  """A weight of a model. Rewrites may change it until its variable is made.

  Attributes:
    path: Its place in the root's theta, and its key in checkpoints.
    name: Its name in a Lingvo checkpoint, which Lingvo's regex fields match.
    owner: The layer that created it.
    initial_value: Computes what it starts from.
    regularize: Whether L1 and L2 penalties apply.
    is_table: Whether rows stand for tokens or classes, rather than for features.
    axes: The logical name of each axis.
    device: Where its variable is made.
    source: Set by a Replace: how it follows from the weights of the old layer.
    variable: None in a dry build.
  """

  path: str
  name: str
  owner: Any = dataclasses.field(repr=False)
  shape: tuple[int, ...]
  dtype: tf.DType
  trainable: bool
  initial_value: Callable[[], Any] = dataclasses.field(repr=False)
  regularize: bool = True
  is_table: bool = False
  axes: tuple[str | None, ...] | None = None
  device: str | None = None
  source: Any = dataclasses.field(default=None, repr=False)
  variable: Any = dataclasses.field(default=None, repr=False)

  @property
  def size(self) -> int:
    return math.prod(self.shape)

  @property
  def spec(self) -> tf.TensorSpec:
    return tf.TensorSpec(self.shape, self.dtype)

  def Materialize(self, value: Any = None) -> tf.Variable:
    """Returns its variable, made from `value` or the initial value if there is none."""
    if self.variable is None:
      with tf.init_scope(), tf.name_scope(''), tf.device(self.device):
        value = tf.cast(self.initial_value() if value is None else value, self.dtype)
        self.variable = tf.Variable(value, trainable=self.trainable, name=self.name)
      self.variable.lingo_weight = self  # Lingvo's `Apply` methods get only variables.
    return self.variable
