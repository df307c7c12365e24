"""The output layer of a classifier, with its cross-entropy."""

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import kernels, ops
from lingo.layers import embedding


class SimpleFullSoftmax(core.BaseLayer):
  """Projects to logits over all classes, with its own weights or an embedding's."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of the input.')
    p.Define('num_classes', 0, 'The number of classes.')
    p.Define('num_shards', 1, 'Into how many variables the classes are split.')
    p.Define('use_bias', True, 'Whether to add a bias.')
    p.Define('logits_abs_max', None, 'If set, logits are clipped to this size.')
    p.Define(
      'label_smoothing', 0.0, 'The share of a label that training spreads evenly.'
    )
    p.Define(
      'tied_to', '', 'The path of a `[classes, input_dim]` weight to use: `emb.wm`.'
    )
    p.Define(
      'num_sampled',
      0,
      'If set, training scores a label against so many classes, drawn as if ids were '
      'sorted by frequency. It then gives no logits, and -1 for the likeliest class.',
    )
    return p

  def _CreateLayerVariables(self) -> None:
    p = self.params
    if p.num_shards < 1 or p.num_classes % p.num_shards:
      raise errors.ConfigError(
        f'num_shards, {p.num_shards}, must divide num_classes, {p.num_classes}.'
      )
    if not 0 <= p.num_sampled <= p.num_classes or (p.num_sampled and p.label_smoothing):
      raise errors.ConfigError(
        f'num_sampled, {p.num_sampled}, must be from 0 to num_classes, and does not '
        'combine with label_smoothing.'
      )
    if p.tied_to:
      self.AliasVariable('wm', p.tied_to)
    size, zero = p.num_classes // p.num_shards, core.WeightInit.Constant(0.0)
    for i in range(p.num_shards):
      if not p.tied_to:
        order = -1 if self.wm_transposed else 1
        shape, axes = [p.input_dim, size][::order], (None, 'vocab')[::order]
        weight = core.WeightParams(
          shape, p.params_init, p.dtype, [core.TABLE], axes=axes
        )
        self.CreateVariable(f'weight_{i}', weight)
      if p.use_bias:
        bias = core.WeightParams([size], zero, p.dtype, axes=('vocab',))
        self.CreateVariable(f'bias_{i}', bias)

  @property
  def wm_transposed(self) -> bool:
    """Whether the weights have a row for each class."""
    return bool(self.params.tied_to or self.params.num_sampled)

  def _Joined(self, theta: core.NestedMap, name: str) -> tf.Tensor:
    if name == 'weight' and self.params.tied_to:
      return theta.wm
    shards = [theta[f'{name}_{i}'] for i in range(self.params.num_shards)]
    return tf.concat(shards, 0 if self.wm_transposed else -1)

  def Logits(self, theta: core.NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    """Returns `[..., num_classes]`, in at least float32."""
    p = self.params
    inputs = inputs[0] if isinstance(inputs, list) else inputs
    logits = ops.MatMul(inputs, self._Joined(theta, 'weight'), self.wm_transposed)
    (logits,) = ops.Operands('loss', logits)
    if p.use_bias:
      logits += tf.cast(self._Joined(theta, 'bias'), logits.dtype)
    if p.logits_abs_max is not None:
      logits = tf.clip_by_value(logits, -p.logits_abs_max, p.logits_abs_max)
    return logits

  def FProp(
    self,
    theta: core.NestedMap,
    inputs: tf.Tensor,
    class_weights: tf.Tensor,
    class_ids: tf.Tensor | None = None,
    class_probabilities: tf.Tensor | None = None,
  ) -> core.NestedMap:
    """Computes the cross-entropy against ids, or against probabilities.

    Args:
      theta: The weights.
      inputs: `[..., input_dim]`.
      class_weights: `[..., 1]`, the weight of each example.
      class_ids: `[..., 1]`.
      class_probabilities: `[..., num_classes]`.

    Returns:
      `logits`; `log_probs`, with the leading axes merged; `per_example_argmax`,
      `per_example_xent` (unweighted) and `per_example_weight`, each `[...]`; and the
      scalars `total_xent`, `total_weight` and `avg_xent`.
    """
    if (class_ids is None) == (class_probabilities is None):
      raise ValueError('Give exactly one of class_ids and class_probabilities.')
    p = self.params
    inputs = inputs[0] if isinstance(inputs, list) else inputs
    *leading, width = core.GetShape(inputs)
    labels = (
      tf.reshape(class_probabilities, [-1, p.num_classes])
      if class_ids is None
      else tf.reshape(tf.cast(class_ids, tf.int32), [-1])
    )
    out = self._Score(theta, tf.reshape(inputs, [-1, width]), labels)
    if 'logits' in out:
      out.logits = tf.reshape(out.logits, [*leading, p.num_classes])
    xent = tf.reshape(out.per_example_xent, leading)
    weights = tf.reshape(tf.cast(class_weights, xent.dtype), leading)
    out.per_example_argmax = tf.reshape(out.per_example_argmax, leading)
    out.per_example_xent, out.per_example_weight = xent, weights
    out.total_xent, out.total_weight = (
      tf.reduce_sum(xent * weights),
      tf.reduce_sum(weights),
    )
    out.avg_xent = out.total_xent / tf.maximum(out.total_weight, 1e-6)
    return out

  def _Score(
    self, theta: core.NestedMap, inputs: tf.Tensor, labels: tf.Tensor
  ) -> core.NestedMap:
    """Scores `[rows, input_dim]` against ids `[rows]` or probabilities."""
    p = self.params
    if p.num_sampled and labels.shape.rank == 1 and not self.do_eval:
      return core.NestedMap(
        per_example_argmax=-tf.ones_like(labels),
        per_example_xent=self._SampledLoss(theta, inputs, labels),
      )
    logits = self.Logits(theta, inputs)
    smoothing = 0.0 if self.do_eval else p.label_smoothing
    log_probs, xent = self._Loss(logits, labels, smoothing)
    return core.NestedMap(
      logits=logits,
      log_probs=log_probs,
      per_example_argmax=tf.argmax(logits, -1, tf.int32),
      per_example_xent=xent,
    )

  def _SampledLoss(
    self, theta: core.NestedMap, inputs: tf.Tensor, labels: tf.Tensor
  ) -> tf.Tensor:
    """The loss of `tf.nn.sampled_softmax_loss`, with draws that follow from the step.

    Classes arrive at log-uniform rates, and the first `num_sampled` make the sample.
    """
    p = self.params
    ranks = tf.range(1, p.num_classes + 1, dtype=tf.float32)
    rates = tf.math.log1p(1 / ranks)
    uniform = core.RandomUniform([p.num_classes], per_example=False)
    early, drawn = tf.math.top_k(tf.math.log1p(-uniform) / rates, p.num_sampled)
    offsets = -tf.math.log(-tf.math.expm1(rates * early[-1]))
    if p.use_bias:
      offsets += tf.cast(self._Joined(theta, 'bias'), tf.float32)
    table = self._Joined(theta, 'weight')
    own = ops.Einsum('rd,rd->r', inputs, embedding.LookUp(table, labels))
    own = tf.cast(own, tf.float32) + tf.gather(offsets, labels)
    others = ops.MatMul(inputs, tf.gather(table, drawn), transpose_b=True)
    others = tf.cast(others, tf.float32) + tf.gather(offsets, drawn)
    others = tf.where(tf.equal(labels[:, None], drawn), -1e30, others)
    return tf.reduce_logsumexp(tf.concat([own[:, None], others], 1), 1) - own

  def _Loss(
    self, logits: tf.Tensor, labels: tf.Tensor, smoothing: float
  ) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the log probabilities, and each row's loss."""
    log_probs = tf.nn.log_softmax(logits)
    if labels.shape.rank == 1 and kernels.CanUse(logits):
      return log_probs, kernels.CrossEntropy(logits, labels, smoothing)
    targets = self._Targets(labels, smoothing, logits.dtype)
    return log_probs, -tf.reduce_sum(targets * log_probs, -1)

  def _Targets(self, labels: tf.Tensor, smoothing: float, dtype: tf.DType) -> tf.Tensor:
    """Returns smoothed probabilities, for ids or for probabilities."""
    classes = self.params.num_classes
    if labels.shape.rank == 1:
      labels = tf.one_hot(labels, classes, dtype=dtype)
    labels = tf.cast(labels, dtype)
    return labels * (1 - smoothing) + smoothing / classes if smoothing else labels
