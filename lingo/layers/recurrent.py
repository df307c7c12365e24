"""The LSTM cell, and the layer that runs a cell over time. Time is the first axis."""

import collections
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.core import NestedMap, context, ops
from lingo.core.side_outputs import SideKey, SideOutputs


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
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if not 0 <= params.zo_prob < 1:
      raise errors.ConfigError(
        f'zo_prob must be at least 0 and below 1; got {params.zo_prob}.'
      )
    self.output_size = params.num_output_nodes
    self.hidden_size = params.num_hidden_nodes or params.num_output_nodes

  def _CreateLayerVariables(self) -> None:
    p = self.params
    shape = [p.num_input_nodes + self.output_size, 4 * self.hidden_size]
    self.CreateVariable('wm', core.WeightParams(shape, p.params_init, p.dtype))
    if p.enable_lstm_bias:
      zero = core.WeightInit.Constant(0.0)
      self.CreateVariable('b', core.WeightParams(shape[1:], zero, p.dtype))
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
    joined = tf.concat(ops.Operands('matmul', *inputs.act, state0.m), 1)
    gates = ops.MatMul(joined, theta.wm)
    if p.enable_lstm_bias:
      gates = ops.Add(gates, theta.b)
    # The cell sums over many steps, so it keeps the state's dtype.
    g, i, f, o = tf.split(tf.cast(gates, state0.c.dtype), 4, axis=1)
    c = tf.sigmoid(f + p.forget_gate_bias) * state0.c + tf.sigmoid(i) * tf.tanh(g)
    if p.cell_value_cap is not None:
      c = tf.clip_by_value(c, -p.cell_value_cap, p.cell_value_cap)
    m = tf.sigmoid(o) * (tf.tanh(c) if p.output_nonlinearity else c)
    if p.num_hidden_nodes:
      m = tf.cast(ops.MatMul(m, theta.w_proj), state0.m.dtype)
    state1 = NestedMap(m=self._ZoneOut(state0.m, m), c=self._ZoneOut(state0.c, c))
    for name in ('m', 'c'):
      state1[name] = core.ApplyPadding(inputs.padding, state1[name], state0[name])
    return state1, NestedMap()

  def _ZoneOut(self, old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    rate = self.params.zo_prob
    if not rate:
      return new
    if self.do_eval:
      return rate * old + (1 - rate) * new
    return tf.where(core.KeepMask(core.GetShape(new), 1 - rate), new, old)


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

    def Step(state: NestedMap, now: NestedMap) -> tuple[NestedMap, tf.Tensor]:
      if p.packed_input:
        is_first = now.pop('is_first')
        state = tf.nest.map_structure(
          lambda a, b: tf.where(is_first, a, b), first, state
        )
      state, _ = self.cell.FProp(theta.cell, state, now)
      state = tf.nest.map_structure(_Like, state, first)
      return state, self.cell.GetOutput(state)

    state, outputs = _Scan(Step, first, steps, self.cell.GetOutput(first))
    return Ordered(outputs), state


def _Like(x: tf.Tensor, model: tf.Tensor) -> tf.Tensor:
  """A loop's variables keep their dtype and static shape."""
  return tf.ensure_shape(tf.cast(x, model.dtype), model.shape)


def _Scan(
  step: Callable[[NestedMap, NestedMap], tuple[NestedMap, tf.Tensor]],
  state: NestedMap,
  sequences: NestedMap,
  output_like: tf.Tensor,
) -> tuple[NestedMap, tf.Tensor]:
  """Loops over time. Each step has its own random key, and side outputs add up."""
  outer = context.Current()
  assert outer.key is not None
  key = outer.key
  time = core.GetShape(sequences.padding)[0]
  # Slicing inside the loop would cost a whole sequence of zeros in each gradient step.
  readers = sequences.Transform(
    lambda x: tf.TensorArray(x.dtype, time, element_shape=x.shape[1:]).unstack(x)
  )
  side_keys: list[SideKey] = []

  def Body(t: tf.Tensor, state: NestedMap, outputs: Any, pairs: Any) -> tuple[Any, ...]:
    side = SideOutputs()
    with context.Changed(key=key.FoldIndex(t), side=side, counts=collections.Counter()):
      state, output = step(state, readers.Transform(lambda reader: reader.read(t)))
    if side.updates:
      raise errors.ConfigError(
        f'A cell cannot update {next(iter(side.updates))} at every time step. '
        'Use layer norm in it, not batch norm.'
      )
    side_keys[:] = side.entries
    stacked = tf.stack([tf.zeros([2]), *map(tf.stack, side.entries.values())])
    return t + 1, state, outputs.write(t, output), pairs.write(t, stacked)

  outputs = tf.TensorArray(output_like.dtype, time, element_shape=output_like.shape)
  _, state, outputs, pairs = tf.while_loop(
    lambda t, *_: t < time,
    Body,
    (tf.constant(0), state, outputs, tf.TensorArray(tf.float32, time)),
    maximum_iterations=time,
  )
  if side_keys:
    totals = tf.reduce_sum(pairs.stack(), 0)
    for i, (kind, path, name) in enumerate(side_keys, 1):
      context.Emit(kind, name, (totals[i, 0], totals[i, 1]), path)
  return state, outputs.stack()
