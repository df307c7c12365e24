"""`lingvo.core.rnn_layers`. Inputs are `[T, B, D]`, and paddings `[T, B, 1]`."""

from typing import Any

import tensorflow as tf

from lingo import config, core, layers
from lingo.compat import _refusals, attention, base_layer, py_utils, rnn_cell
from lingo.core import NestedMap
from lingo.layers import scan

__all__ = ['FRNN', 'BidirectionalFRNN', 'FRNNWithAttention', 'StackedFRNNLayerByLayer']
__getattr__ = _refusals.ForModule(__name__, __all__)


class FRNN(base_layer.BaseLayer, layers.FRNN, adapts=layers.FRNN):
  """lingo's, which ignores `segment_id` unless its input is packed."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    return super().Params().Set(cell=rnn_cell.LSTMCellSimple.Params())

  @property
  def rnn_cell(self) -> Any:
    return self.cell

  def FProp(
    self,
    theta: NestedMap,
    inputs: tf.Tensor,
    paddings: tf.Tensor,
    state0: NestedMap | None = None,
    segment_id: tf.Tensor | None = None,
    input_ids: tf.Tensor | None = None,
  ) -> tuple[tf.Tensor, NestedMap]:
    """`input_ids` are for a kind of cell that lingo lacks."""
    segment_id = segment_id if self.params.packed_input else None
    return super().FProp(theta, inputs, paddings, state0, segment_id)


class BidirectionalFRNN(
  base_layer.BaseLayer, layers.BidirectionalFRNN, adapts=layers.BidirectionalFRNN
):
  """lingo's, made of the classes here."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    cell = rnn_cell.LSTMCellSimple.Params
    return super().Params().Set(fwd=cell(), bak=cell(), rnn=FRNN.Params())


class StackedFRNNLayerByLayer(base_layer.BaseLayer):
  """RNNs in a row, each followed by dropout."""

  MIXES_DTYPES = True
  UNNAMED = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('num_layers', 1, 'How many RNNs there are.')
    p.Define('num_input_nodes', -1, "If positive, the first cell's.")
    p.Define('num_output_nodes', -1, "If positive, the last cell's.")
    p.Define('skip_start', 1, 'The first layer whose input is added to its output.')
    p.Define(
      'cell_tpl', rnn_cell.LSTMCellSimple.Params(), 'Or a list, whose last repeats.'
    )
    p.Define('dropout', layers.DropoutLayer.Params(), 'The dropout layer.')
    p.Define('packed_input', False, 'Whether each segment starts afresh.')
    p.Define('rnn_tpl', FRNN.Params(), 'What runs each cell.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    given = p.cell_tpl if isinstance(p.cell_tpl, list | tuple) else [p.cell_tpl]
    cells = [
      given[min(i, len(given) - 1)].Copy().Set(name=f'{p.name}_{i}')
      for i in range(p.num_layers)
    ]
    for index, field in (0, 'num_input_nodes'), (-1, 'num_output_nodes'):
      if cells and p.Get(field) > 0:
        cells[index].Set(**{field: p.Get(field)})
    rnn = p.rnn_tpl.Copy().Set(packed_input=p.packed_input)
    self.CreateChildren('rnn', [rnn.Copy().Set(cell=cell) for cell in cells])
    self.CreateChild('dropout', p.dropout)

  def zero_state(self, theta: NestedMap, batch_size: Any) -> NestedMap:
    pairs = zip(self.rnn, theta.rnn, strict=True)
    return NestedMap(rnn=[rnn.zero_state(own, batch_size) for rnn, own in pairs])

  def FProp(
    self,
    theta: NestedMap,
    inputs: tf.Tensor,
    paddings: tf.Tensor,
    state0: NestedMap | None = None,
    **kwargs: Any,
  ) -> tuple[tf.Tensor, NestedMap]:
    x, states = inputs, []
    for i, rnn in enumerate(self.rnn):
      y, state = rnn.FProp(
        theta.rnn[i], x, paddings, state0 and state0.rnn[i], **kwargs
      )
      y, cell = self.dropout.FProp(theta.dropout, y), rnn.params.cell
      skips = 0 <= self.params.skip_start <= i
      is_level = cell.num_input_nodes == cell.num_output_nodes
      x = core.ops.AddResidual(x, y) if skips and is_level else y
      states.append(state)
    return x, NestedMap(rnn=states)

  def FPropFullSequence(
    self, theta: NestedMap, inputs: Any, paddings: Any
  ) -> tf.Tensor:
    return self.FProp(theta, inputs, paddings)[0]


class FRNNWithAttention(base_layer.BaseLayer):
  """An RNN whose output queries the sources, and whose next input has the answer."""

  MIXES_DTYPES = True
  UNNAMED = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('cell', rnn_cell.LSTMCellSimple.Params(), 'The cell.')
    p.Define('attention', attention.AdditiveAttention.Params(), 'The attention.')
    p.Define(
      'output_prev_atten_ctx', False, "Whether to give the step before's context."
    )
    p.Define('input_prev_atten_ctx', True, 'Whether the cell reads that context.')
    p.Define(
      'use_zero_atten_state', False, "Whether it starts at 0, not at 0's answer."
    )
    p.Define('atten_context_dim', 0, 'Its width, for use_zero_atten_state.')
    p.Define('packed_input', False, 'Whether each segment starts afresh.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if p.packed_input and not p.use_zero_atten_state:
      raise ValueError('packed_input needs use_zero_atten_state.')
    self.CreateChild('cell', p.cell)
    self.CreateChild('atten', p.attention.Copy().Set(packed_input=p.packed_input))
    self.rnn_cell, self.attention = self.cell, self.atten

  def InitForSourcePacked(
    self,
    theta: NestedMap,
    src_encs: tf.Tensor,
    src_paddings: tf.Tensor,
    src_contexts: tf.Tensor | None = None,
    src_segment_id: tf.Tensor | None = None,
  ) -> NestedMap:
    values = src_encs if src_contexts is None else src_contexts
    return self.atten.InitForSourcePacked(
      theta.atten, src_encs, values, src_paddings, src_segment_id
    )

  def zero_state(
    self, theta: NestedMap, src_encs: tf.Tensor, packed_src: NestedMap, batch_size: Any
  ) -> NestedMap:
    p, length = self.params, core.GetShape(src_encs, 1)[0]
    state = NestedMap(rnn=self.cell.zero_state(theta.cell, batch_size))
    state.atten_state = self.atten.ZeroAttentionState(length, batch_size)
    if not p.use_zero_atten_state:
      return self._Attend(theta, packed_src, state, None)
    for name, width in ('atten', p.atten_context_dim), ('atten_probs', length):
      state[name] = tf.zeros([batch_size, width], py_utils.FPropDtype(p))
    return state

  def _Attend(
    self, theta: NestedMap, packed: NestedMap, state: NestedMap, segments: Any
  ) -> NestedMap:
    query = self.cell.GetOutput(state.rnn)
    found = self.atten.ComputeContextVectorWithSource(
      theta.atten, packed, query, state.atten_state, query_segment_id=segments
    )
    state.atten, state.atten_probs, state.atten_state = found
    return state

  def AccumulateStates(
    self,
    theta: NestedMap,
    src_encs: tf.Tensor,
    src_paddings: tf.Tensor,
    inputs: tf.Tensor,
    paddings: tf.Tensor,
    src_contexts: tf.Tensor | None = None,
    state0: NestedMap | None = None,
    src_segment_id: tf.Tensor | None = None,
    segment_id: tf.Tensor | None = None,
  ) -> tuple[NestedMap, NestedMap, NestedMap]:
    """Returns every step's state, the last, and what `PostProcessStates` needs."""
    p = self.params
    packed = self.InitForSourcePacked(
      theta, src_encs, src_paddings, src_contexts, src_segment_id
    )
    batch = core.GetShape(inputs, 2)[1]
    first = state0 or self.zero_state(theta, src_encs, packed, batch)
    steps = NestedMap(act=inputs, padding=paddings)
    if p.packed_input:
      ids = steps.segments = tf.convert_to_tensor(segment_id)
      is_new = tf.not_equal(ids, tf.concat([ids[:1], ids[:-1]], 0))
      steps.reset_mask = tf.cast(~is_new, paddings.dtype)

    def Step(state: NestedMap, now: NestedMap) -> NestedMap:
      if p.packed_input:
        state = state.Transform(lambda x: x * tf.cast(now.reset_mask, x.dtype))
      parts = [now.act, state.atten] if p.input_prev_atten_ctx else [now.act]
      now.act = [tf.concat(core.ops.Operands('matmul', *parts), 1)]
      new = NestedMap(state, rnn=self.cell.FProp(theta.cell, state.rnn, now)[0])
      return self._Attend(theta, packed, new, now.get('segments'))

    last, states = scan.Scan(Step, first, steps)
    return states, last, NestedMap(state0=first, reset_mask=steps.get('reset_mask'))

  def PostProcessStates(
    self, acc_state: NestedMap, side_info: NestedMap
  ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the contexts, the cell's outputs and the probabilities."""

    def Chosen(name: str) -> tf.Tensor:
      if not self.params.output_prev_atten_ctx:
        return acc_state[name]
      x = tf.concat([side_info.state0[name][None], acc_state[name][:-1]], 0)
      mask = side_info.reset_mask
      return x if mask is None else x * tf.cast(mask, x.dtype)

    return Chosen('atten'), self.cell.GetOutput(acc_state.rnn), Chosen('atten_probs')

  def FProp(self, theta: NestedMap, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Takes what `AccumulateStates` does. Adds the last state to `PostProcessStates`."""
    states, last, side_info = self.AccumulateStates(theta, *args, **kwargs)
    return *self.PostProcessStates(states, side_info), last
