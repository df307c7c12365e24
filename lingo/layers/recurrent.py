"""LSTM cells, and the layers that run a cell over time. Time is the first axis."""

from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, kernels, ops
from lingo.layers import scan


class LSTMCellSimple(core.BaseLayer):
  """One step of an LSTM. Its state is the output `m` and the cell `c`."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('num_input_nodes', 0, 'The width of the input.')
    p.Define('num_output_nodes', 0, 'The width of `m`.')
    p.Define('num_hidden_nodes', 0, 'If set, the width of `c`; `m` is then projected.')
    p.Define('cell_value_cap', 10.0, 'Bounds the size of `c`. None leaves it free.')
    p.Define('forget_gate_bias', 0.0, 'A constant added to the forget gate.')
    p.Define('output_nonlinearity', True, 'Whether `m` reads tanh(c), not c.')
    p.Define('enable_lstm_bias', True, 'Whether the gates have a learned bias.')
    p.Define('zo_prob', 0.0, 'Zoneout: the chance that a unit keeps its old value.')
    p.Define('couple_input_forget_gates', False, 'Whether those two gates sum to 1.')
    p.Define('bias_init', core.WeightInit.Constant(0.0), 'The WeightInit of the bias.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if not 0 <= params.zo_prob < 1:
      raise errors.ConfigError(
        f'zo_prob must be at least 0 and below 1; got {params.zo_prob}.'
      )
    self.output_size = params.num_output_nodes
    self.hidden_size = params.num_hidden_nodes or params.num_output_nodes
    self.num_gates = 3 if params.couple_input_forget_gates else 4

  def _CreateLayerVariables(self) -> None:
    p = self.params
    shape = [p.num_input_nodes + self.output_size, self.num_gates * self.hidden_size]
    self.CreateVariable('wm', core.WeightParams(shape, p.params_init, p.dtype))
    if p.enable_lstm_bias:
      self.CreateVariable('b', core.WeightParams(shape[1:], p.bias_init, p.dtype))
    if p.num_hidden_nodes:
      shape = [self.hidden_size, self.output_size]
      self.CreateVariable('w_proj', core.WeightParams(shape, p.params_init, p.dtype))

  def zero_state(self, theta: NestedMap, batch_size: Any) -> NestedMap:
    dtype = self.params.fprop_dtype or self.params.dtype
    return NestedMap(
      m=tf.zeros([batch_size, self.output_size], dtype),
      c=tf.zeros([batch_size, self.hidden_size], dtype),
    )

  def GetOutput(self, state: NestedMap) -> tf.Tensor:
    return state.m

  def FProp(
    self, theta: NestedMap, state0: NestedMap, inputs: NestedMap
  ) -> tuple[NestedMap, NestedMap]:
    """Takes `act`, a list of `[B, ·]`, and `padding [B, 1]`; returns the next state."""
    p = self.params
    # The cell sums over many steps, so it keeps the state's dtype.
    gates = self._Gates(theta, self._Mix(theta, state0, inputs), state0.c.dtype)
    g, *i, f, o = tf.split(gates, self.num_gates, axis=-1)
    keep = tf.sigmoid(f + p.forget_gate_bias)
    c = keep * state0.c + (tf.sigmoid(i[0]) if i else 1 - keep) * tf.tanh(g)
    if p.cell_value_cap is not None:
      c = tf.clip_by_value(c, -p.cell_value_cap, p.cell_value_cap)
    m = tf.sigmoid(o) * (tf.tanh(c) if p.output_nonlinearity else c)
    if p.num_hidden_nodes:
      m = tf.cast(ops.MatMul(m, theta.w_proj), state0.m.dtype)
    state1 = NestedMap(m=self._ZoneOut(state0.m, m), c=self._ZoneOut(state0.c, c))
    padding = tf.reshape(inputs.padding, [-1] + [1] * ((c.shape.rank or 2) - 1))
    for name in ('m', 'c'):
      state1[name] = core.ApplyPadding(padding, state1[name], state0[name])
    return state1, NestedMap()

  def _Mix(self, theta: NestedMap, state0: NestedMap, inputs: NestedMap) -> tf.Tensor:
    joined = tf.concat(ops.Operands('matmul', *inputs.act, state0.m), 1)
    return ops.MatMul(joined, theta.wm)

  def _Gates(self, theta: NestedMap, mixed: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    has_bias = self.params.enable_lstm_bias
    return tf.cast(ops.Add(mixed, theta.b) if has_bias else mixed, dtype)

  def _ZoneOut(self, old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    rate = self.params.zo_prob
    if not rate:
      return new
    if self.do_eval:
      return rate * old + (1 - rate) * new
    return tf.where(core.KeepMask(core.GetShape(new), 1 - rate), new, old)


class LayerNormalizedLSTMCellSimple(LSTMCellSimple):
  """Normalises each gate before its bias is added."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('layer_norm_epsilon', 1e-8, 'Added to the variance.')
    return p

  def _CreateLayerVariables(self) -> None:
    super()._CreateLayerVariables()
    size, one = self.num_gates * self.hidden_size, core.WeightInit.Constant(1.0)
    self.CreateVariable('ln_scale', core.WeightParams([size], one, self.params.dtype))

  def _Gates(self, theta: NestedMap, mixed: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    x, scale = ops.Operands('norm', mixed, theta.ln_scale)
    x = tf.reshape(x, [-1, self.hidden_size])
    x = kernels.Normalize(x, self.params.layer_norm_epsilon, center=True)
    return super()._Gates(theta, tf.reshape(x, [-1, scale.shape[0]]) * scale, dtype)


class FRNN(core.BaseLayer):
  """Runs a cell over `[T, B, D]`. A padded step repeats the state before it."""

  MIXES_DTYPES = True
  UNNAMED = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('cell', LSTMCellSimple.Params(), 'What runs at each time step.')
    p.Define('reverse', False, 'Whether it runs from the last step to the first.')
    p.Define('packed_input', False, 'Whether each segment starts from `state0`.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.CreateChild('cell', self.params.cell)

  def zero_state(self, theta: NestedMap, batch_size: Any) -> NestedMap:
    return self.cell.zero_state(theta.cell, batch_size)

  def FProp(
    self,
    theta: NestedMap,
    inputs: tf.Tensor,
    paddings: tf.Tensor,
    state0: NestedMap | None = None,
    segment_id: tf.Tensor | None = None,
  ) -> tuple[tf.Tensor, NestedMap]:
    """Returns each step's output and the last state. The masks are `[T, B, 1]`."""
    p = self.params
    if p.packed_input != (segment_id is not None):
      raise ValueError('Give segment_id if packed_input is set, and only then.')

    def Ordered(x: tf.Tensor) -> tf.Tensor:
      return tf.reverse(x, [0]) if p.reverse else tf.convert_to_tensor(x)

    first = state0 or self.zero_state(theta, core.GetShape(inputs)[1])
    first = first.Transform(tf.convert_to_tensor)
    steps = NestedMap(act=[inputs], padding=core.HasShape(paddings, [-1, -1, 1]))
    steps = steps.Transform(Ordered)
    if p.packed_input:
      ids = Ordered(segment_id)
      is_new = tf.not_equal(ids, tf.concat([ids[:1], ids[:-1]], 0))
      steps.is_first = is_new & ~tf.cast(steps.padding, tf.bool)

    def Step(state: NestedMap, now: NestedMap) -> NestedMap:
      if p.packed_input:
        is_first = now.pop('is_first')
        now.reset_mask = tf.cast(~is_first, now.padding.dtype)
        state = tf.nest.map_structure(
          lambda a, b: tf.where(is_first, a, b), first, state
        )
      return self.cell.FProp(theta.cell, state, now)[0]

    state, outputs = scan.Scan(Step, first, steps, self.cell.GetOutput)
    return Ordered(outputs), state


class BidirectionalFRNN(core.BaseLayer):
  """Runs one cell forward and one backward over `[T, B, D]`, and joins their outputs."""

  MIXES_DTYPES = True
  UNNAMED = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('fwd', LSTMCellSimple.Params(), 'The cell that runs forward.')
    p.Define('bak', LSTMCellSimple.Params(), 'The cell that runs backward.')
    p.Define('rnn', FRNN.Params(), 'What runs each.')
    p.Define('packed_input', False, 'Whether each segment starts afresh.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    for name in 'fwd', 'bak':
      cell = p.Get(name).Copy()
      rnn = p.rnn.Copy().Set(cell=cell.Set(name=cell.name or name))
      self.CreateChild(
        f'{name}_rnn', rnn.Set(reverse=name == 'bak', packed_input=p.packed_input)
      )

  def FProp(
    self,
    theta: NestedMap,
    inputs: tf.Tensor,
    paddings: tf.Tensor,
    segment_id: tf.Tensor | None = None,
  ) -> tf.Tensor:
    halves = [
      self.children[name].FProp(theta[name], inputs, paddings, None, segment_id)[0]
      for name in ('fwd_rnn', 'bak_rnn')
    ]
    return tf.concat(halves, -1)
