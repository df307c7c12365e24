"""`lingvo.core.rnn_cell`."""

from typing import Any

import tensorflow as tf

from lingo import config, core, layers
from lingo.compat import _adapting, _refusals, quant_utils
from lingo.core import NestedMap, ops

__all__ = [
  'ConvLSTMCell',
  'EmbeddingAugmentedLayerNormalizedLSTMCellSimple',
  'LSTMCellSimple',
  'LayerNormalizedLSTMCellSimple',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


class LSTMCellSimple(
  quant_utils.QuantizableLayer, layers.LSTMCellSimple, adapts=layers.LSTMCellSimple
):
  """lingo's, which `inputs.reset_mask` can reset."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('inputs_arity', 1, 'How many tensors `inputs.act` has. Any number works.')
    p.Define('reset_cell_state', False, 'Whether the state is times `reset_mask`.')
    _adapting.DefineUnneeded(p, {'deterministic': False})
    _adapting.DefineRefused(p, apply_pruning=False)
    return p

  def batch_size(self, inputs: NestedMap) -> Any:
    return core.GetShape(inputs.act[0], 1)[0]

  def FProp(
    self, theta: NestedMap, state0: NestedMap, inputs: NestedMap
  ) -> tuple[NestedMap, NestedMap]:
    if self.params.reset_cell_state:
      state0 = state0.Transform(lambda x: x * tf.cast(inputs.reset_mask, x.dtype))
    return super().FProp(theta, state0, inputs)


class LayerNormalizedLSTMCellSimple(
  LSTMCellSimple,
  layers.LayerNormalizedLSTMCellSimple,
  adapts=layers.LayerNormalizedLSTMCellSimple,
):
  """lingo's, with the same additions."""


class EmbeddingAugmentedLayerNormalizedLSTMCellSimple(_refusals.LeftOut):
  pass


class ConvLSTMCell(LSTMCellSimple):
  """An LSTM whose states are pictures, and whose product is a convolution."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('inputs_shape', [None] * 4, 'Batch, height, width and channels.')
    p.Define('cell_shape', [None] * 4, 'The same for the states.')
    p.Define('filter_shape', [None] * 2, 'Height and width.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.output_size = self.hidden_size = params.cell_shape[3]
    _adapting.Require('ConvLSTMCell', 'num_hidden_nodes', params.num_hidden_nodes, 0)

  def _CreateLayerVariables(self) -> None:
    p, size = self.params, self.hidden_size
    shape = [*p.filter_shape, p.inputs_shape[3] + size, self.num_gates * size]
    self.CreateVariable('wm', core.WeightParams(shape, p.params_init, p.dtype))
    if p.enable_lstm_bias:
      self.CreateVariable('b', core.WeightParams(shape[3:], p.bias_init, p.dtype))

  def zero_state(self, theta: NestedMap, batch_size: Any) -> NestedMap:
    p = self.params
    zeros = tf.zeros([batch_size, *p.cell_shape[1:]], p.fprop_dtype or p.dtype)
    return NestedMap(m=zeros, c=zeros)

  def _Mix(self, theta: NestedMap, state0: NestedMap, inputs: NestedMap) -> tf.Tensor:
    *parts, w = ops.Operands('conv', *inputs.act, state0.m, theta.wm)
    return tf.nn.conv2d(tf.concat(parts, 3), w, 1, 'SAME')
