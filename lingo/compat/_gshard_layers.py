"""The layers and functions that `gshard_builder` wires together.

Axes: B rows, L queries, S keys, M the model's width, H heads, D a head's width.
"""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, building, ops
from lingo.layers import combinators
from lingo.layers.attention import relative_bias


class VarLayer(core.BaseLayer):
  """Returns its weights."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('weights', None, 'Pairs of a name and WeightParams.')
    p.Define(
      'shared_var_collection_suffix',
      None,
      'Weights in the same collection, whose name ends so, are one weight.',
    )
    return p

  def _CreateLayerVariables(self) -> None:
    suffix = self.params.shared_var_collection_suffix
    for name, weight in self.params.weights:
      keys = [c for c in weight.collections if suffix and c.endswith(suffix)]
      if keys:
        self._CreateShared(name, weight, keys[0])
        continue
      if suffix:
        errors.NoticeOnce(
          f'The weight {name!r} is not shared: none of its collections ends in {suffix!r}.'
        )
      self.CreateVariable(name, weight)

  def _CreateShared(self, name: str, weight: config.Params, key: str) -> None:
    """Shares within the model, and in a `tf.Graph` among all of its models."""
    build, earlier = building.BuildOf(self), []
    if not (build.dry or tf.compat.v1.executing_eagerly_outside_functions()):
      earlier = tf.compat.v1.get_collection_ref(('lingo_shared_weight', key))
    if earlier:
      build.shared.setdefault(key, earlier[0])
    self.CreateVariable(name, weight.Copy().Set(shared_name=key))
    earlier[:] = [build.shared[key]]

  def FProp(self, theta: NestedMap, *unused: Any) -> Any:
    values = tuple(theta[name] for name, _ in self.params.weights)
    return values[0] if len(values) == 1 else values


class UnnamedSequence(combinators.SequentialLayer):
  """Adds no level to the names of variables."""

  UNNAMED = True


class StackedLayer(core.BaseLayer):
  """Runs `body` `repeat` times. Its weights gain a first axis, with a row for each."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('body', None, 'A graph whose weights are all in VarLayers.')
    p.Define('repeat', 1, 'How many times it runs.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    body = params.body.Copy()
    for layer in _VarLayers(body):
      layer.weights = [(name, self._Stacked(w)) for name, w in layer.weights]
    self.CreateChild('body', body)
    for weight in self.Weights():
      if not isinstance(weight.owner, VarLayer):
        raise errors.ConfigError(f'{weight.name} cannot be stacked: make it with _Var.')

  def _Stacked(self, weight: config.Params) -> config.Params:
    if weight.init.method not in ('constant', 'gaussian', 'uniform'):
      raise errors.ConfigError(
        'A stacked weight starts as Constant, Gaussian or Uniform, whose scale does not '
        f'depend on its shape; got {weight.init.method}.'
      )
    return weight.Copy().Set(
      shape=[self.params.repeat, *weight.shape],
      axes=weight.axes and (None, *weight.axes),
    )

  def FProp(self, theta: NestedMap, inputs: Any) -> Any:
    rows = [tf.unstack(w) for w in theta.body.Flatten()]
    for row in zip(*rows, strict=True):
      inputs = self.body.FProp(theta.body.Pack(list(row)), inputs)
    return inputs


def _VarLayers(p: config.InstantiableParams) -> Iterator[config.InstantiableParams]:
  if issubclass(p.cls, VarLayer):
    yield p
  elif issubclass(p.cls, combinators.SequentialLayer | combinators.GraphLayer):
    for sub in p.sub:
      yield from _VarLayers(sub)


def Lookup(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
  return ops.MatMul(tf.one_hot(ids, table.shape[0], dtype=table.dtype), table)


def Project(x: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
  """`x @ w`, where `w` is flattened to have as many rows as `x` has columns."""
  return ops.MatMul(x, tf.reshape(w, [x.shape[-1], -1]))


def Interleave(pieces: list[tf.Tensor], axis: int, dim: int) -> tf.Tensor:
  """Joins matrices along `axis`, taking `dim` rows or columns from each in turn."""
  if len(pieces) == 1:
    return pieces[0]
  shape = pieces[0].shape.as_list()
  before, after = shape[:axis], shape[axis + 1 :]
  heads = [tf.reshape(x, [*before, -1, dim, *after]) for x in pieces]
  return tf.reshape(tf.stack(heads, axis + 1), [*before, -1, *after])


def RmsNorm(x: tf.Tensor, scale: Any = 1.0, *, epsilon: float) -> tf.Tensor:
  (wide,) = ops.Operands('softmax', x)
  wide *= tf.math.rsqrt(tf.reduce_mean(tf.square(wide), -1, keepdims=True) + epsilon)
  return tf.cast(wide, x.dtype) * scale


def CausalConv(x: tf.Tensor, *taps: tf.Tensor) -> tf.Tensor:
  """Sums `taps[k] * x[:, t - k]`, across segments too, as Lingvo does."""
  total = x * taps[0]
  for tap in taps[1:]:
    x = tf.pad(x[:, :-1], [[0, 0], [1, 0], [0, 0]])
    total += x * tap
  return total


def Visible(queries: tf.Tensor, keys: tf.Tensor, pos: Any = None) -> tf.Tensor:
  """`[B, 1, L, S]`, from segment ids. With positions, later keys are hidden."""
  ids = queries[:, :, None]
  visible = tf.equal(ids, keys[:, None]) & tf.not_equal(ids, 0)
  return (visible if pos is None else visible & (pos[:, :, None] >= pos[:, None]))[
    :, None
  ]


def RelativeBias(
  pos: tf.Tensor, w: tf.Tensor, *, reach: int, bidirectional: bool, universal: bool
) -> tf.Tensor:
  """`[B or 1, H, L, S]`. `universal` counts from the start of the row."""
  pos = tf.range(tf.shape(pos)[1])[None] if universal else tf.cast(pos, tf.int32)
  offsets = tf.clip_by_value(pos[:, :, None] - pos[:, None], -reach, reach)
  table = relative_bias.Buckets(w.shape[1], reach, bidirectional)
  buckets = tf.one_hot(tf.gather(table, offsets + reach), w.shape[1], dtype=w.dtype)
  return tf.einsum('hk,blsk->bhls', w, buckets)


def Cap(logits: tf.Tensor, cap: float | None) -> tf.Tensor:
  return cap * tf.tanh(logits / cap) if cap and cap > 0 else logits


def _Heads(x: tf.Tensor, heads: int, dim: int) -> tf.Tensor:
  """`[B, L, heads, dim]`. A single head is repeated."""
  x = tf.reshape(x, [*core.GetShape(x, 2), x.shape[-1] // dim, dim])
  return x if x.shape[2] == heads else tf.tile(x, [1, 1, heads, 1])


def AttentionProbs(
  q: tf.Tensor,
  k: tf.Tensor,
  visible: tf.Tensor,
  bias: tf.Tensor | None = None,
  *,
  heads: int,
  cap: float,
  extra_logit: float | None,
) -> tf.Tensor:
  """`[B, H, L, S]`. The queries' scale is in their initial weights."""
  dim = q.shape[-1] // heads
  logits = ops.Einsum('blhd,bshd->bhls', _Heads(q, heads, dim), _Heads(k, heads, dim))
  logits = Cap(ops.Operands('softmax', logits)[0], cap)
  if bias is not None:
    logits += tf.cast(bias, logits.dtype)
  logits -= 1e9 * tf.cast(~visible, logits.dtype)
  if extra_logit is None:
    return tf.cast(tf.nn.softmax(logits), q.dtype)
  logits = tf.pad(logits, [[0, 0]] * 3 + [[0, 1]], constant_values=extra_logit)
  return tf.cast(tf.nn.softmax(logits)[..., :-1], q.dtype)


def Attend(probs: tf.Tensor, v: tf.Tensor, *, heads: int, dim: int) -> tf.Tensor:
  """`[B, L, H * D]`."""
  out = ops.Einsum('bhls,bshd->blhd', probs, _Heads(v, heads, dim))
  return tf.reshape(out, [*core.GetShape(out, 2), heads * dim])
