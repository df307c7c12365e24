"""The two residual blocks of a Transformer layer: attention, and feed-forward."""

from typing import Any

import tensorflow as tf

from lingo import config, core
from lingo.core import NestedMap, ops
from lingo.layers.attention import masks
from lingo.layers.attention.multi_headed import MultiHeadedAttention
from lingo.layers.dropout import DropoutLayer
from lingo.layers.normalization import LayerNorm
from lingo.layers.projection import FeedForwardNet, ProjectionLayer


class _ResidualBlock(core.BaseLayer):
  """Layer norm before or after a branch, with dropout and a skip connection."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of its inputs.')
    p.Define('residual_dropout_prob', 0.0, "The dropout rate of the branch's output.")
    p.Define(
      'pre_layer_norm', True, 'Whether the norm precedes the branch, or the sum.'
    )
    p.Define('add_skip_connection', True, 'Whether the input is added to the output.')
    p.Define('ln_tpl', LayerNorm.Params(), 'The norm before or after the block.')
    return p

  def _CreateNormAndDropout(self, name: str, output_dim: int) -> None:
    p = self.params
    width = p.input_dim if p.pre_layer_norm else output_dim
    self.CreateChild('layer_norm', p.ln_tpl.Copy().Set(name=name, input_dim=width))
    dropout = DropoutLayer.Params().Set(keep_prob=1 - p.residual_dropout_prob)
    self.CreateChild('residual_dropout', dropout)

  def _Before(self, theta: NestedMap, x: tf.Tensor) -> tf.Tensor:
    return (
      self.layer_norm.FProp(theta.layer_norm, x) if self.params.pre_layer_norm else x
    )

  def _After(self, theta: NestedMap, skip: tf.Tensor, branch: tf.Tensor) -> tf.Tensor:
    p = self.params
    x = self.residual_dropout.FProp(theta.residual_dropout, branch)
    if p.add_skip_connection:
      x = ops.Named('residual', ops.AddResidual(skip, x))
    return x if p.pre_layer_norm else self.layer_norm.FProp(theta.layer_norm, x)


class TransformerAttentionLayer(_ResidualBlock):
  """`x + dropout(attention(norm(x), source))`; the source is `norm(x)` unless given."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('hidden_dim', 0, 'N·H. Default: D.')
    p.Define('num_heads', 8, 'How many attention heads there are.')
    p.Define('is_masked', False, 'Whether later steps are hidden.')
    p.Define('atten_dropout_prob', 0.0, 'The dropout rate of attention probabilities.')
    p.Define('add_unnormalized_input', True, 'Whether the skip adds x, not norm(x).')
    p.Define('atten_tpl', MultiHeadedAttention.Params(), 'The attention.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self._CreateNormAndDropout('atten_ln', p.input_dim)
    atten = p.atten_tpl.Copy().Set(
      name='multihead_atten',
      input_dim=p.input_dim,
      hidden_dim=p.hidden_dim or p.input_dim,
      num_heads=p.num_heads,
      atten_dropout_prob=p.atten_dropout_prob,
    )
    self.CreateChild('atten', atten)

  def FProp(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    source_vecs: tf.Tensor | None,
    paddings: tf.Tensor | None,
    per_step_padding_override: tf.Tensor | None = None,
    segment_mask: tf.Tensor | None = None,
  ) -> tuple[tf.Tensor, tf.Tensor]:
    """An override or a segment mask takes the place of the causal mask."""
    x = self._Before(theta, query_vec)
    source = x if source_vecs is None else source_vecs
    hidden = per_step_padding_override
    if self.params.is_masked and hidden is None and segment_mask is None:
      hidden = masks.CausalPadding(core.GetShape(x)[1])
    out, probs = self.atten.FProp(
      theta.atten, x, source, source, paddings, segment_mask, hidden
    )
    return self._After(theta, self._Skip(query_vec, x), out), probs

  def InitStates(
    self, theta: NestedMap, target_batch_size: Any, target_max_length: Any
  ) -> NestedMap:
    return self.atten.InitStates(theta.atten, target_batch_size, target_max_length)

  def ExtendStep(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    cached_states: NestedMap,
    time_step: Any,
  ) -> tuple[tf.Tensor, NestedMap]:
    if not self.params.is_masked:
      raise ValueError('Decoding step by step needs causal attention (is_masked).')
    x = self._Before(theta, query_vec)
    out, cache = self.atten.ExtendStep(
      theta.atten, x, cached_states, None, None, None, time_step
    )
    return self._After(theta, self._Skip(query_vec, x), out), cache

  def ProjectSource(self, theta: NestedMap, source_vecs: tf.Tensor) -> NestedMap:
    return self.atten.ProjectSource(theta.atten, source_vecs)

  def AttendToSource(
    self,
    theta: NestedMap,
    query_vec: tf.Tensor,
    source: NestedMap,
    paddings: tf.Tensor | None,
    time_step: Any,
  ) -> tf.Tensor:
    x = self._Before(theta, query_vec)
    out = self.atten.AttendToSource(theta.atten, x, source, paddings, time_step)
    return self._After(theta, self._Skip(query_vec, x), out)

  def _Skip(self, raw: tf.Tensor, normalized: tf.Tensor) -> tf.Tensor:
    return raw if self.params.add_unnormalized_input else normalized


class FeedForwardBlock(_ResidualBlock):
  """`x + residual_weight·dropout(branch(norm(x)))`. Padded steps pass through."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('hidden_dim', 0, 'The width between the two projections.')
    p.Define('output_dim', 0, 'The width of the output. Default: D.')
    p.Define('activation', 'RELU', 'The activation between them.')
    p.Define('residual_weight', 1.0, "Multiplies the branch's output.")
    p.Define('relu_dropout_prob', 0.0, 'The dropout rate after the activation.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self.output_dim = p.output_dim or p.input_dim
    self._CreateNormAndDropout('fflayer_ln', self.output_dim)
    self._CreateBranch()
    if p.add_skip_connection and self.output_dim != p.input_dim:
      resize = ProjectionLayer.Params().Set(
        input_dim=p.input_dim, output_dim=self.output_dim, activation='NONE'
      )
      self.CreateChild('res_proj_layer', resize)

  def _CreateBranch(self) -> None:
    raise NotImplementedError

  def _Branch(
    self, theta: NestedMap, x: tf.Tensor, paddings: tf.Tensor | None
  ) -> tf.Tensor:
    raise NotImplementedError

  def FProp(
    self, theta: NestedMap, inputs: tf.Tensor, paddings: tf.Tensor | None = None
  ) -> tf.Tensor:
    p = self.params
    x = self._Branch(theta, self._Before(theta, inputs), paddings)
    if paddings is not None:
      x = core.ApplyPadding(paddings[..., None], x)
    if 'res_proj_layer' in self.children:
      inputs = self.res_proj_layer.FProp(theta.res_proj_layer, inputs)
    return self._After(
      theta, inputs, x if p.residual_weight == 1 else x * p.residual_weight
    )


class TransformerFeedForwardLayer(FeedForwardBlock):
  """A block of two projections. With `gated`, a third multiplies the hidden layer."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('fflayer_tpl', FeedForwardNet.Params(), 'The two projections.')
    p.Define('gated', False, 'Whether the hidden layer is `activation(x·w) * (x·v)`.')
    return p

  def _CreateBranch(self) -> None:
    p = self.params
    net = p.fflayer_tpl.Copy().Set(
      input_dim=p.input_dim,
      hidden_layer_dims=[p.hidden_dim, self.output_dim],
      activation=[p.activation, 'NONE'],
    )
    if not isinstance(net.dropout, list):
      net.dropout = [net.dropout.Copy(), net.dropout]
    net.dropout[0].keep_prob = 1 - p.relu_dropout_prob
    if not isinstance(net.projection, list):
      net.projection = [net.projection.Copy(), net.projection]
    net.projection[0].weight_axes = (None, 'hidden')
    net.projection[1].weight_axes = ('hidden', None)
    self.CreateChild('fflayer', net)
    if p.gated:
      gate = ProjectionLayer.Params().Set(
        input_dim=p.input_dim,
        output_dim=p.hidden_dim,
        activation='NONE',
        weight_axes=(None, 'hidden'),
      )
      self.CreateChild('gate', gate)

  def _Branch(
    self, theta: NestedMap, x: tf.Tensor, paddings: tf.Tensor | None
  ) -> tf.Tensor:
    p = self.params
    # Masking the wide hidden layer costs time, and only batch norm can tell.
    is_masked = paddings is not None and p.fflayer_tpl.batch_norm
    inner = tf.expand_dims(paddings, -1) if is_masked else None
    if not p.gated:
      return self.fflayer.FProp(theta.fflayer, x, inner)
    return self.fflayer.FProp(theta.fflayer, x, inner, self.gate.FProp(theta.gate, x))
