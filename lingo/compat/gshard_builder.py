"""`lingvo.core.gshard_builder`."""

from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.compat import _gshard_fields as fields
from lingo.compat import _gshard_layers as parts
from lingo.compat import _refusals, base_model
from lingo.compat._gshard_builders import (
  DenseBuilder,
  MoEBuilder,
  RecurrentDenseBuilderParallelDecode,
)
from lingo.core import NestedMap, ops
from lingo.layers import entmax

__all__ = [
  'DenseBuilder',
  'MoEBuilder',
  'RecurrentDenseBuilderParallelDecode',
  'UniTransformer',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


class UniTransformer(base_model.BaseTask):
  """A language model over `tgt.ids`, `labels`, `segment_ids` and `segment_pos`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('builder', None, 'The Params of a builder.')
    p.Define('vocab_size', None, 'The number of tokens.')
    p.Define('num_transformer_layers', None, 'How many attention blocks there are.')
    p.Define('positional_embedding', True, 'Whether positions have learned vectors.')
    p.Define('max_length', 512, 'How many positions have one.')
    p.Define('activation', 'relu', 'That of a dense block without a gate.')
    p.Define('gated_ffn_activation', None, 'If set, that of a gate: name or function.')
    p.Define('gated_gelu', False, "Short for gated_ffn_activation='gelu'.")
    p.Define('moe', False, 'Whether experts replace every other dense block.')
    p.Define('moe_gated_gelu', False, 'Whether those have a GELU gate.')
    p.Define('parallel_ffn', False, 'Whether attention and a dense block run abreast.')
    p.Define('conv_kernel_size', None, 'If set, a causal filter follows each norm.')
    p.Define('use_repeat_layer', False, "Whether weights have RepeatLayer's names.")
    p.Define('scale_decoder_outputs', True, 'Whether to divide by sqrt(model_dim).')
    p.Define('softmax_bias', False, 'Whether the logits have a bias.')
    p.Define('logits_abs_max', None, 'If set, logits are clipped to this.')
    p.Define('softmax_logit_cap', 0.0, "If positive, tanh's bound on them.")
    p.Define('use_entmax', False, 'Whether the entmax loss replaces cross-entropy.')
    p.Define('label_smoothing', 0.1, 'The share of a label that all tokens get.')
    p.Define('z_loss', 1e-4, "Weighs the square of the softmax's log normaliser.")
    p.Define('aux_loss_coef', 0.01, "Weighs the loss that evens out the experts' load.")
    p.Define('loss_denominator', 0, 'If positive, it divides the summed loss.')
    p.Define(
      'use_tgt_labels_size_as_loss_denominator',
      True,
      'Otherwise, whether the divisor counts padding as well as tokens.',
    )
    fields.Define(p, *fields.UNI_TRANSFORMER)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    for name in 'builder', 'vocab_size', 'num_transformer_layers':
      if not p.Get(name):
        raise errors.ConfigError(f'UniTransformer needs its {name} set.')
    b = p.builder.Instantiate()
    self.CreateChild('dec_emb', b.Embedding('dec_emb', p.vocab_size))
    if p.positional_embedding:
      self.CreateChild('dec_pos_emb', b.Embedding('dec_pos_emb', p.max_length))
    self.CreateChild('dec', self._Decoder(b))

  def _CreateLayerVariables(self) -> None:
    p, zero = self.params, core.WeightInit.Constant(0.0)
    if p.softmax_bias:
      bias = core.WeightParams([p.vocab_size], zero, p.dtype, axes=('vocab',))
      self.CreateVariable('softmax_bias', bias)

  def _Decoder(self, b: Any) -> config.InstantiableParams:
    p = self.params
    gate = 'gelu' if p.gated_gelu else p.gated_ffn_activation
    if p.gated_gelu and p.gated_ffn_activation not in (None, 'gelu'):
      raise errors.ConfigError('Set gated_gelu or gated_ffn_activation, not both.')
    if p.parallel_ffn != isinstance(b, RecurrentDenseBuilderParallelDecode):
      raise errors.ConfigError(
        'parallel_ffn and RecurrentDenseBuilderParallelDecode each need the other.'
      )
    num = p.num_transformer_layers
    if p.parallel_ffn:
      if not gate or p.moe or p.positional_embedding:
        raise errors.ConfigError(
          'parallel_ffn needs a gated_ffn_activation, and no moe or '
          'positional_embedding.'
        )
      layer = b.DecoderLayer('block', gate, p.conv_kernel_size)
      return b.DecoderLayerStack('decoder', [layer], num)

    def Block(kind: str) -> config.InstantiableParams:
      if kind == 'moe':
        return (b.MoEGated if p.moe_gated_gelu else b.MoE)('moe', decoder=True)
      if kind == 'attn' and p.positional_embedding:
        return b.DecSelfAttention('dec_self_attention')
      if kind == 'attn':
        return b.DecSelfAttentionRelativeBias('dec_self_attention')
      if gate:
        return b.DenseReluDenseGated('dense_relu_dense', gate, decoder=True)
      return b.DenseReluDense('dense_relu_dense', True, p.activation)

    kinds = ['attn', 'moe'] * p.moe + ['attn', 'ffw']
    repeat = num * 2 // len(kinds)
    if repeat * len(kinds) != num * 2:
      raise errors.ConfigError(
        f'{num} layers have {num * 2} blocks, which {kinds} does not fill evenly.'
      )
    return b.DecoderLayerStack(
      'decoder',
      [Block(kind) for kind in kinds],
      repeat,
      conv_kernel_size=p.conv_kernel_size,
      use_repeat_layer=p.use_repeat_layer,
    )

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> Any:
    """Returns the logits and the experts' auxiliary loss."""
    p, tgt = self.params, input_batch.tgt
    x = self.dec_emb.FProp(theta.dec_emb, tgt.ids)
    if p.positional_embedding:
      x += self.dec_pos_emb.FProp(theta.dec_pos_emb, tgt.segment_pos)
    inputs = NestedMap(
      vec=x,
      segment_id=tgt.segment_ids,
      segment_pos=tgt.segment_pos,
      encoder_output=tf.zeros_like(x),
      encoder_segment_id=tf.zeros_like(tgt.segment_ids),
      encoder_segment_pos=tf.zeros_like(tgt.segment_pos),
      aux_loss=tf.zeros([], x.dtype),
    )
    out = self.dec.FProp(theta.dec, inputs)
    x = out.vec * p.builder.model_dim**-0.5 if p.scale_decoder_outputs else out.vec
    (table,) = theta.dec_emb.Flatten()
    logits = ops.MatMul(x, table, transpose_b=True)
    if p.softmax_bias:
      logits += theta.softmax_bias
    if p.logits_abs_max is not None:
      logits = tf.clip_by_value(logits, -p.logits_abs_max, p.logits_abs_max)
    return parts.Cap(logits, p.softmax_logit_cap), out.aux_loss

  def ComputeLoss(
    self, theta: NestedMap, predictions: Any, input_batch: NestedMap
  ) -> Any:
    p, tgt = self.params, input_batch.tgt
    logits, aux_loss = (tf.cast(x, tf.float32) for x in predictions)
    filled = tf.not_equal(tgt.segment_ids, 0)
    real = tf.cast(filled & (tgt.labels > 0), tf.float32)
    count = tf.reduce_sum(real)
    hard = tf.one_hot(tgt.labels, p.vocab_size)
    soft = hard * (1 - p.label_smoothing) + p.label_smoothing / p.vocab_size
    log_z = tf.reduce_logsumexp(logits, -1)
    xent, soft_xent = (log_z - tf.reduce_sum(y * logits, -1) for y in (hard, soft))
    token_loss = entmax.EntmaxLoss(soft, logits) if p.use_entmax else soft_xent
    z_loss = p.z_loss * tf.square(log_z)
    size = tf.cast(tf.size(real), tf.float32)
    divisor = size if p.use_tgt_labels_size_as_loss_denominator else count
    if (p.loss_denominator or 0) > 0:
      divisor = float(p.loss_denominator)

    def Mean(x: tf.Tensor, over: Any) -> tf.Tensor:
      return tf.math.divide_no_nan(tf.reduce_sum(x * real), over)

    top = tf.argmax(logits, -1, tgt.labels.dtype)
    right = tf.cast(tf.equal(top, tgt.labels), tf.float32)
    whole = tf.cast(tf.equal(tf.reduce_sum((1 - right) * real, 1), 0), tf.float32)
    segments = tf.reduce_sum(tf.reduce_max(tgt.segment_ids, 1))
    aux_loss *= p.aux_loss_coef
    loss = Mean(token_loss + z_loss, divisor) + aux_loss
    metrics = {
      'loss': (loss, 1.0),
      'aux_loss': (aux_loss, 1.0),
      'avg_z_loss_increment': (Mean(z_loss, divisor), 1.0),
      'mean_xent': (Mean(xent, count), count),
      'soft_labels_xent': (Mean(soft_xent, count), count),
      'acc1': (Mean(right, count), count),
      'whole_tgt_accuracy': (tf.reduce_mean(whole), 1.0),
      'weight': (count, 1.0),
      'num_packed_examples': (tf.cast(segments, tf.float32), 1.0),
      'batch_utilized_ratio': (tf.reduce_mean(tf.cast(filled, tf.float32)), 1.0),
    }
    return metrics, {'loss': tf.reshape(loss, [1])}
