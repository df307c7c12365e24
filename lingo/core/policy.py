"""The precision policy that the call context carries."""

import dataclasses

import tensorflow as tf

LOW_PRECISION_OPS = frozenset({'add', 'conv', 'dropout', 'matmul'})
FLOAT32_OPS = frozenset({'loss', 'norm', 'softmax'})


@dataclasses.dataclass(frozen=True)
class Policy:
  """The precision in which each kind of op runs.

  Attributes:
    low_dtype: The dtype of `low_ops`. None turns mixed precision off.
    low_ops: The ops that run in `low_dtype`.
    float32_ops: The ops that run in at least float32, with or without mixed precision.
    float32_activations: Names given to `ops.Named` that are kept in float32.
    enabled: False outside a `LowPrecision` guard, when low precision is confined to it.
    boundary: The dtype of everything that the running method receives, if that method
      does not mix dtypes itself.
    explicit: Whether the running method has itself opened a `LowPrecision` guard.
    seen: Collects the names of the ops and activations that have run, to find typos.
  """

  low_dtype: tf.DType | None = None
  low_ops: frozenset[str] = LOW_PRECISION_OPS
  float32_ops: frozenset[str] = FLOAT32_OPS
  float32_activations: frozenset[str] = frozenset()
  enabled: bool = True
  boundary: tf.DType | None = None
  explicit: bool = False
  seen: set[str] = dataclasses.field(default_factory=set, compare=False)
