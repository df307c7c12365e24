"""The layers of `lingvo.core.layers` that mix, gate, stack and adapt sequences."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, layers
from lingo.compat import _adapting, base_layer
from lingo.compat._vocabulary_layers import EmbeddingLayer
from lingo.core import NestedMap, WeightInit


class LayerNorm(base_layer.BaseLayer, layers.LayerNorm, adapts=layers.LayerNorm):
  """lingo's, which has one implementation."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    _adapting.DefineUnneeded(p, {'use_fused_layernorm': False, 'use_defun': True})
    return p


class PositionalEmbeddingLayer(
  base_layer.BaseLayer,
  layers.PositionalEmbeddingLayer,
  adapts=layers.PositionalEmbeddingLayer,
):
  """lingo's, whose size can be learned."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('trainable_scaling', False, 'Whether a learned number multiplies it.')
    p.Define('trainable_scaling_init', 1.0, 'What that number starts from.')
    _adapting.DefineRefused(p, frequency_scaling=False)
    return p

  def _CreateLayerVariables(self) -> None:
    if self.params.trainable_scaling:
      zero = core.WeightParams([1], WeightInit.Constant(0.0), self.params.dtype)
      self.CreateVariable('scale', zero)

  def FPropWithPosition(self, theta: NestedMap, position_tensor: Any) -> tf.Tensor:
    p, x = self.params, super().FPropWithPosition(theta, position_tensor)
    if not p.trainable_scaling:
      return x
    return x * tf.cast(p.trainable_scaling_init + theta.scale, x.dtype)


class WeightedSumLayer(base_layer.BaseLayer):
  """A learned mixture of a list of tensors."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('num_sources', 0, 'The length of the list.')
    p.Define('weighted_merger_dropout_prob', 0.1, 'The dropout rate of the weights.')
    p.Define('weighted_merger_softmax', True, 'Whether a softmax makes them sum to 1.')
    p.Define('global_weight_scale', 1.0, 'Multiplies them before that.')
    p.Define('minimal_prob', 0.0, 'The least weight after it.')
    p.Define('add_weight_summaries', False, 'Whether TensorBoard shows them.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p, keep = self.params, 1 - params.weighted_merger_dropout_prob
    self.CreateChild('dropout', layers.DropoutLayer.Params().Set(keep_prob=keep))
    self.dropout.params.noise_shape = [p.num_sources]
    zeros = core.WeightParams([p.num_sources], WeightInit.Constant(0.0), p.dtype)
    self.CreateVariable('sum_weight', zeros)

  def FProp(self, theta: NestedMap, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    p = self.params
    w = theta.sum_weight * p.global_weight_scale + 1 / p.num_sources
    w = self.dropout.FProp(theta.dropout, w)
    if p.weighted_merger_softmax:
      w = tf.nn.softmax(w) * (1 - p.minimal_prob * p.num_sources) + p.minimal_prob
    for i in range(p.num_sources if p.add_weight_summaries else 0):
      core.AddSummary(f'weight_{i}', w[i], 'scalar')
    return tf.add_n([a * x for a, x in zip(tf.unstack(w), inputs, strict=True)])


class HighwaySkipLayer(base_layer.BaseLayer):
  """`carry(x)·x + transform(x)·transformed_x` (Srivastava et al., 2015)."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of both inputs.')
    p.Define('batch_norm', False, 'Whether the gates have batch norm.')
    p.Define('carry_bias_init', 1.0, "What the carry gate's bias starts from.")
    p.Define('couple_carry_transform_gates', False, 'Whether the gates sum to 1.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    gate = layers.FCLayer.Params().Set(activation='SIGMOID', batch_norm=p.batch_norm)
    gate.Set(input_dim=p.input_dim, output_dim=p.input_dim)
    signs = {'carry': 1} | ({} if p.couple_carry_transform_gates else {'transform': -1})
    for name, sign in signs.items():
      gate.Set(name=f'{p.name}_{name}_gate', bias_init=sign * p.carry_bias_init)
      self.CreateChild(f'{name}_gate', gate)

  def FProp(
    self, theta: NestedMap, x: tf.Tensor, transformed_x: tf.Tensor, paddings: Any = None
  ) -> tf.Tensor:
    carry = self.carry_gate.FProp(theta.carry_gate, x, paddings)
    if self.params.couple_carry_transform_gates:
      return carry * x + (1 - carry) * transformed_x
    transform = self.transform_gate.FProp(theta.transform_gate, x, paddings)
    return carry * x + transform * transformed_x


class StackingOverTime(base_layer.BaseLayer):
  """Joins each step of `[B, T, D]` with its neighbours, and keeps every `stride`-th."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('left_context', 0, 'How many earlier steps are joined.')
    p.Define('right_context', 0, 'How many later ones.')
    p.Define('stride', 1, 'The steps between outputs.')
    _adapting.DefineRefused(
      p,
      pad_with_left_frame=False,
      pad_with_right_frame=False,
      padding_reduce_option='reduce_min',
    )
    return p

  @classmethod
  def WindowSize(cls, p: config.Params) -> int:
    return p.left_context + 1 + p.right_context

  @property
  def window_size(self) -> int:
    return self.WindowSize(self.params)

  def FProp(self, inputs: Any, paddings: Any = None) -> tuple[tf.Tensor, Any]:
    """It takes no theta. A window is padding `[B, T, 1]` if all its steps are."""
    p, time = self.params, core.GetShape(inputs, 2)[1]

    def Stacked(x: tf.Tensor, fill: int) -> tf.Tensor:
      x = tf.pad(
        x, [[0, 0], [p.left_context, p.right_context], [0, 0]], 'constant', fill
      )
      shifts = [x[:, i : i + time : p.stride] for i in range(self.window_size)]
      return tf.concat(shifts, 2)

    if paddings is None:
      return Stacked(inputs, 0), None
    return Stacked(inputs, 0), tf.reduce_min(Stacked(paddings, 1), 2, keepdims=True)


class MultitaskAdapterLayer(base_layer.BaseLayer):
  """A narrow residual block for each task (Bapna et al., 2019), chosen by example."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('num_tasks', 0, 'How many tasks there are.')
    p.Define('input_dim', 0, 'The width of the input.')
    p.Define('bottleneck_dim', 0, 'The width inside.')
    p.Define('layer_norm_tpl', LayerNorm.Params(), 'The norm before the block.')
    p.Define('data_format', 'TBC', "The input's axes: 'TBC' or 'BTC'.")
    p.Define('projection_params_init', None, 'If set, the WeightInit of the matrices.')
    _adapting.DefineRefused(
      p, clip_task_ids=False, residual_weight=1.0, apply_residual=True
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    _adapting.Require('adapter', 'data_format', p.data_format, 'TBC', 'BTC')
    table = EmbeddingLayer.Params().Set(vocab_size=p.num_tasks, max_num_shards=1)
    matrix = p.input_dim * p.bottleneck_dim, p.projection_params_init or p.params_init
    for name, width in ('down', p.bottleneck_dim), ('up', p.input_dim):
      for kind, (size, init) in ('w', matrix), ('b', (width, WeightInit.Constant(0.0))):
        table.Set(embedding_dim=size, params_init=init)
        self.CreateChild(f'{name}_proj_{kind}', table)
    norm = p.layer_norm_tpl.Copy().Set(name='adapter_ln', input_dim=p.input_dim)
    self.CreateChild('layer_norm', norm)

  def FProp(self, theta: NestedMap, inputs: tf.Tensor, tasks: tf.Tensor) -> tf.Tensor:
    """`tasks` is `[B]`."""
    p, tasks = self.params, core.HasRank(tasks, 1)
    order = [1, 0, 2] if p.data_format == 'TBC' else [0, 1, 2]

    def Affine(name: str, x: tf.Tensor, *shape: int) -> tf.Tensor:
      keys = f'{name}_proj_w', f'{name}_proj_b'
      w, b = (self.children[key].EmbLookup(theta[key], tasks) for key in keys)
      return x @ tf.reshape(w, [-1, *shape]) + b[:, None]

    x = tf.transpose(self.layer_norm.FProp(theta.layer_norm, inputs), order)
    x = tf.nn.relu(Affine('down', x, p.input_dim, p.bottleneck_dim))
    return inputs + tf.transpose(Affine('up', x, p.bottleneck_dim, p.input_dim), order)
