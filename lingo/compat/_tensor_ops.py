"""The functions of `py_utils` that compute on tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo import core


def GetRank(tensor: Any) -> Any:
  rank = tf.convert_to_tensor(tensor).shape.rank
  return tf.rank(tensor) if rank is None else rank


def GetSize(tensor: Any) -> Any:
  size = tf.convert_to_tensor(tensor).shape.num_elements()
  return tf.size(tensor) if size is None else size


def ArgMax(inputs: Any) -> tf.Tensor:
  return tf.argmax(inputs, -1)


def RepeatDim(tensor: Any, multiple: Any, axis: int) -> tf.Tensor:
  return tf.repeat(tensor, multiple, axis)


def SumSquared(tensor_list: Sequence[Any]) -> tf.Tensor:
  values = (x.values if isinstance(x, tf.IndexedSlices) else x for x in tensor_list)
  return tf.add_n([tf.reduce_sum(tf.square(x)) for x in values] or [tf.zeros([])])


def PadSequenceDimension(
  x: Any, length: Any, pad_val: Any, shape: Any = None, axis: int = 1
) -> tf.Tensor:
  """A sequence that is already longer is an error."""
  sizes = core.GetShape(x)
  axis %= len(sizes)
  missing = [[0, length - n if i == axis else 0] for i, n in enumerate(sizes)]
  padded = tf.pad(x, missing, constant_values=pad_val)
  sizes[axis] = length
  return tf.reshape(padded, sizes) if shape is None else core.HasShape(padded, shape)


def PadSequenceTo(xs: Any, padding: Any, length: Any, pad_val: Any) -> Any:
  padded = tf.nest.map_structure(lambda x: PadSequenceDimension(x, length, pad_val), xs)
  return padded, PadSequenceDimension(padding, length, 1)


def LengthsFromPaddings(paddings: Any, dtype: tf.DType | None = None) -> tf.Tensor:
  """Counts up to the last step that is not padding."""
  is_real = tf.cast(tf.cast(paddings, tf.float32) < 0.5, tf.int32)
  ends = is_real * tf.range(1, tf.shape(paddings)[1] + 1)
  return tf.cast(tf.maximum(tf.reduce_max(ends, 1), 0), dtype or tf.int32)


def PaddingsFromLengths(lengths: Any, maxlen: Any = None) -> tf.Tensor:
  return 1 - tf.sequence_mask(lengths, maxlen, tf.float32)


def SequencePaddings(seqlen: Any, maxlen: Any = None) -> tf.Tensor:
  return PaddingsFromLengths(seqlen, maxlen)


def TrimTrailingPaddings(inputs: Any, paddings: Any) -> tuple[tf.Tensor, tf.Tensor]:
  longest = tf.maximum(tf.reduce_max(LengthsFromPaddings(paddings)), 1)
  return inputs[:, :longest], paddings[:, :longest]


def ReversePaddedSequence(inputs: Any, paddings: Any) -> tf.Tensor:
  """Time is the first axis."""
  lengths = LengthsFromPaddings(tf.transpose(paddings[:, :, 0]))
  return tf.reverse_sequence(inputs, lengths, seq_axis=0, batch_axis=1)


def ShiftLeft(
  tensor: Any, shift_size: int, pad_val: Any = 0, axis: int = 1
) -> tf.Tensor:
  length = core.GetShape(tensor)[axis]
  rest = tensor[(slice(None),) * axis + (slice(shift_size, None),)]
  return PadSequenceDimension(rest, length, pad_val, axis=axis)


def WeightedAvg(
  values: Any,
  weights: Any,
  sum_reduction_fn: Any = tf.reduce_sum,
  axis: Any = None,
  name: str = '',
) -> tuple[tf.Tensor, tf.Tensor]:
  values, weights = tf.convert_to_tensor(values), tf.convert_to_tensor(weights)
  total = sum_reduction_fn(weights, axis=axis)
  weighted = sum_reduction_fn(values * tf.cast(weights, values.dtype), axis=axis)
  return tf.math.divide_no_nan(weighted, tf.cast(total, values.dtype)), total


def WeightedAvgOfMetrics(metrics: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
  names = dict.fromkeys(name for some in metrics for name in some)
  columns = {k: zip(*(m[k] for m in metrics if k in m), strict=True) for k in names}
  return {k: WeightedAvg(*map(tf.stack, column)) for k, column in columns.items()}


def Softmax(
  logits: Any, axis: int | None = None, extra_logit: Any = None, name: Any = None
) -> tf.Tensor:
  if extra_logit is None:
    return tf.nn.softmax(logits, axis, name)
  total = tf.reduce_logsumexp(logits, -1 if axis is None else axis, keepdims=True)
  extra = tf.fill(tf.shape(total), tf.cast(extra_logit, total.dtype))
  return tf.exp(logits - tf.reduce_logsumexp([total, extra], 0))


def MaybeSoftCapLogits(x: Any, cap: float = 0.0) -> tf.Tensor:
  return cap * tf.tanh(x / cap) if cap > 0 else x


def GetSoftmaxProbsBySeqIndices(
  logits: Any, indices: Any, keepdims: bool = False
) -> tf.Tensor:
  probs = tf.gather(tf.nn.softmax(logits), indices, batch_dims=2)
  return probs[..., None] if keepdims else probs


def SoftmaxCrossEntropyFocalLoss(
  logits: Any,
  label_ids: Any = None,
  label_probs: Any = None,
  alpha: Any = None,
  gamma: float | None = None,
  stop_gradient_on_focal_loss_coefficient: bool = False,
) -> tf.Tensor:
  log_probs = tf.nn.log_softmax(logits)
  if label_probs is None:
    label_probs = tf.one_hot(label_ids, tf.shape(logits)[-1], dtype=log_probs.dtype)
  factor = (1 - tf.exp(log_probs)) ** gamma if gamma else tf.ones_like(log_probs)
  if stop_gradient_on_focal_loss_coefficient:
    factor = tf.stop_gradient(factor)
  return -tf.reduce_sum(
    label_probs * factor * log_probs * (1 if alpha is None else alpha), -1
  )


def ProjectLastDim(
  inputs: Any, weight: Any, input_dim: Any, output_dim: Any, use_einsum: bool = True
) -> tf.Tensor:
  return core.ops.MatMul(inputs, core.HasShape(weight, [input_dim, output_dim]))


def DeterministicDropout(
  x: Any, keep_prob: Any, seeds: Any, noise_shape: Any = None, name: Any = None
) -> tf.Tensor:
  return tf.nn.experimental.stateless_dropout(
    x, 1 - keep_prob, seeds, noise_shape=noise_shape
  )
