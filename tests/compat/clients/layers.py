"""Written for Lingvo: the sequence layers' variables, outputs and gradients."""

import zlib

import lingvo.compat as tf
import numpy as np
from lingvo.core import (
  attention,
  batch_major_attention,
  cluster_factory,
  layers,
  layers_with_attention,
  py_utils,
  recurrent,
  rnn_cell,
  rnn_layers,
)

Map = py_utils.NestedMap
PADDING = np.float32([[0, 0], [0, 0], [0, 1]])  # Three steps of two rows.
SEGMENTS = np.float32([[1, 1], [1, 2], [2, 2]])
IDS = np.int32([[1, 4], [0, 5], [3, 2]])


def _Values(name, shape):
  return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)


def _Input(name, *shape):
  x = tf.constant(_Values(name, shape), tf.float32)
  tf.add_to_collection('inputs', x)
  return x


def P(cls, **fields):
  return cls.Params().Set(**fields)


def _Cell(cls=rnn_cell.LSTMCellSimple, **fields):
  return P(cls, **{'num_input_nodes': 4, 'num_output_nodes': 2} | fields)


def _Attend(layer, theta):
  """Two queries for each source."""
  source, packed = _Input('source', 3, 2, 4), layer.params.packed_input
  segments = tf.constant(SEGMENTS) if packed else None
  layer.InitForSourcePacked(theta, source, source * 0.5, tf.constant(PADDING), segments)
  return layer.ComputeContextVector(
    theta,
    _Input('query', 4, 4),
    layer.ZeroAttentionState(3, 4),
    tf.one_hot([-1, -1, 1, 2], 3),
    tf.constant([2.0, 1, 1, 2]) if packed else None,
  )[:2]


def _Transform(layer, theta):
  p, kwargs = layer.params, {}
  if p.has_aux_atten:
    kwargs.update(aux_vecs=_Input('aux', 3, 2, 4), aux_paddings=tf.constant(PADDING))
  if p.packed_input:
    kwargs.update(source_segment_id=tf.constant(SEGMENTS))
    kwargs.update(aux_segment_id=tf.constant(SEGMENTS * (1 - PADDING)))
  if 'tr_tertiary_atten_tpl' in p:
    kwargs.update(
      tertiary_vecs=_Input('3', 2, 2, 4), tertiary_paddings=tf.zeros([2, 2])
    )
  return layer.FProp(theta, _Input('x', 3, 2, 4), tf.constant(PADDING), **kwargs)


def _Extend(fixed):
  def Call(layer, theta):
    aux, found = (_Input('aux', 3, 2, 4), tf.constant(PADDING)), []
    state = Map(key=tf.zeros([3 * fixed, 4, 4]), value=tf.ones([3 * fixed, 4, 4]))
    for t, x in enumerate(tf.unstack(_Input('x', 2, 4, 4))):
      *out, state = layer.ExtendStep(theta, x, state, *aux, t=t if fixed else None)
      found.append(out)
    return tf.nest.map_structure(tf.stop_gradient, (found, state))

  return Call


def _Run(layer, theta, *shape):
  packed = layer.params.packed_input
  segments = {'segment_id': tf.constant(SEGMENTS[..., None])} if packed else {}
  x = _Input('x', 3, 2, *(shape or [4]))
  return layer.FProp(theta, x, tf.constant(PADDING[..., None]), **segments)


def _RunWithAttention(layer, theta):
  segments = tf.constant(SEGMENTS * layer.params.packed_input)
  *found, state = layer.FProp(
    *(theta, _Input('source', 3, 2, 4), tf.constant(PADDING)),
    *(_Input('x', 3, 2, 1), tf.constant(PADDING[..., None])),
    src_segment_id=segments,
    segment_id=segments[..., None],
  )
  return found, state.rnn


def _Recur(layer, theta):
  """The first step is real: where it is skipped, Lingvo's gradients are not the slope."""

  def Step(theta, state, now):
    return Map(x=layer.FProp(theta, state.x + now.x)), Map()

  padding = tf.constant([[0.0, 1], [0, 1], [1, 1], [0, 0], [1, 1]])[..., None]
  inputs = Map(x=_Input('x', 5, 2, 2), padding=padding)
  return recurrent.Recurrent(theta, Map(x=_Input('first', 2, 2)), inputs, Step)


def _Score(layer, theta):
  weights, ids = tf.reshape(1 - PADDING, [6, 1]), tf.reshape(IDS, [6, 1])
  out = layer.FProp(theta, _Input('x', 6, 4), class_weights=weights, class_ids=ids)
  looked_up = [layer.EmbLookup(theta, IDS)] if hasattr(layer, 'EmbLookup') else []
  return out.logits, out.per_example_xent, out.avg_xent, *looked_up


def _Masks(layer, theta):
  ids = tf.constant(SEGMENTS)
  return (
    batch_major_attention.SegmentMask(ids, ids[:, :1]) / 1e38,
    batch_major_attention.SegmentMask(ids, ids, apply_dtype_min=False),
    batch_major_attention.CausalPadding(3),
  )


def _Cases():
  sizes = {'source_dim': 4, 'query_dim': 4, 'hidden_dim': 4}
  additive = P(attention.AdditiveAttention, **sizes)
  dot = P(attention.DotProductAttention, **sizes)
  heads = P(attention.MultiHeadedAttention, context_dim=4, **sizes)
  projected = {
    'use_source_vec_as_attention_value': False,
    'enable_ctx_pre_proj': True,
    'enable_ctx_post_proj': True,
    'ctx_post_proj_dim': 3,
  }
  for p in (
    additive,
    additive.Copy().Set(packed_input=True),
    dot,
    dot.Copy().Set(use_dim_scale=False, atten_logit_cap=0.2),
    heads.Copy().Set(inner_atten_params=attention.AdditiveAttention.Params()),
    heads.Copy().Set(packed_input=True, **projected),
    heads.Copy().Set(
      enable_query_proj=False, enable_per_dim_scale=False, use_bias=False
    ),
  ):
    yield p, _Attend

  def Transformer(cls=layers_with_attention.TransformerLayer, block=(), **fields):
    p = P(cls, source_dim=4, **fields)
    p.tr_atten_tpl.Set(num_attention_heads=2, **dict(block))
    p.tr_fflayer_tpl.hidden_dim = 3
    return p

  decoder = {'has_aux_atten': True, 'mask_self_atten': True}
  yield Transformer(tr_post_ln_tpl=layers.LayerNorm.Params()), _Transform
  yield Transformer(block={'mask_type': 'eye'}, mask_self_atten=True), _Transform
  yield Transformer(block={'pre_layer_norm': False}, **decoder), _Transform
  yield (
    Transformer(block={'add_unnormalized_input': True}, packed_input=True),
    _Transform,
  )
  yield Transformer(layers_with_attention.TransformerWithContextLayer), _Transform
  yield Transformer(**decoder), _Extend(fixed=False)
  yield Transformer(**decoder), _Extend(fixed=True)

  normed = _Cell(rnn_cell.LayerNormalizedLSTMCellSimple, num_hidden_nodes=3)
  coupled = _Cell(couple_input_forget_gates=True, forget_gate_bias=1.0)
  for cell in normed, coupled, normed.Copy().Set(couple_input_forget_gates=True):
    yield P(rnn_layers.FRNN, cell=cell.Copy().Set(name='cell')), _Run
  resets = _Cell(reset_cell_state=True)
  named = {'fwd': resets.Copy().Set(name='f'), 'bak': resets.Copy().Set(name='b')}
  yield P(rnn_layers.BidirectionalFRNN, packed_input=True, **named), _Run
  picture = [None, 1, 3, 1]
  conv = P(rnn_cell.ConvLSTMCell, name='cell', filter_shape=[1, 3])
  conv.Set(inputs_shape=picture, cell_shape=[None, 1, 3, 2])
  yield P(rnn_layers.FRNN, cell=conv), lambda *args: _Run(*args, *picture[1:])
  cells = [_Cell(), _Cell(num_input_nodes=2)]
  yield P(rnn_layers.StackedFRNNLayerByLayer, cell_tpl=cells, num_layers=3), _Run
  attending = P(rnn_layers.FRNNWithAttention, cell=_Cell(num_input_nodes=5))
  attending.attention = additive.Copy().Set(query_dim=2)
  yield attending, _RunWithAttention
  attending = attending.Copy().Set(output_prev_atten_ctx=True)
  yield attending, _RunWithAttention
  attending = attending.Copy().Set(use_zero_atten_state=True, atten_context_dim=4)
  attending.cell.reset_cell_state = attending.attention.packed_input = True
  yield attending.Set(packed_input=True), _RunWithAttention
  yield P(layers.FCLayer, input_dim=2, output_dim=2, activation='TANH'), _Recur

  class SmallShards(layers.EmbeddingLayer):
    MIN_PARAMS_PER_SHARD = 4

  table = P(SmallShards, vocab_size=7, embedding_dim=2, scale_sqrt_depth=True)
  yield table.Set(max_num_shards=3), lambda x, theta: x.EmbLookup(theta, IDS)
  classes = {'input_dim': 4, 'num_classes': 6}
  yield P(layers.SimpleFullSoftmax, num_shards=2, num_sampled=3, **classes), _Score
  focal = {'focal_loss_gamma': 2.0, 'focal_loss_alpha': [0.5, 1, 1, 2, 1, 0.1]}
  yield P(layers.FocalFullSoftmax, **focal, **classes), _Score
  yield P(layers.SharedSoftmaxLayer, scale_sqrt_depth=True, **classes), _Score
  narrow = P(layers.ConvSoftmax, hidden_dim=2, **classes)
  yield narrow, lambda x, theta: x.Logits(theta, _Input('x', 3, 2, 4))
  smoother = P(layers.UniformLabelSmoother, num_classes=6, uncertainty=0.2)
  yield smoother, lambda x, theta: x.FProp(theta, PADDING, tf.constant(IDS), None)
  positions = P(
    layers.PositionalEmbeddingLayer, embedding_dim=4, trainable_scaling=True
  )
  yield positions.Set(trainable_scaling_init=0.5), lambda x, theta: x.FProp(theta, 3)

  def Pair():
    return _Input('a', 3, 2, 4), _Input('b', 3, 2, 4)

  for softmax in True, False:
    mixer = P(layers.WeightedSumLayer, num_sources=2, weighted_merger_softmax=softmax)
    mixer.Set(minimal_prob=0.1, global_weight_scale=2.0)
    yield mixer, lambda x, theta: x.FProp(theta, list(Pair()))
  for couples in True, False:
    highway = P(layers.HighwaySkipLayer, couple_carry_transform_gates=couples)
    yield highway.Set(input_dim=4), lambda x, theta: x.FProp(theta, *Pair())
  stacking = P(layers.StackingOverTime, left_context=1, right_context=2, stride=2)
  ends = np.float32([[0, 0, 0, 0, 0], [0, 0, 1, 1, 1]])[..., None]
  yield stacking, lambda x, theta: x.FProp(_Input('x', 2, 5, 1), tf.constant(ends))
  adapter = P(layers.MultitaskAdapterLayer, num_tasks=3, input_dim=4, bottleneck_dim=2)
  yield adapter, lambda x, theta: x.FProp(theta, Pair()[0], tf.constant([2, 0]))
  yield P(layers.DropoutLayer), _Masks


def _Result(session, p, call):
  step, layer = py_utils.GetOrCreateGlobalStepVar(), p.Instantiate()
  session.run(step.initializer)
  variables = {v.name.partition(':')[0]: v for v in layer.vars.Flatten()}
  outputs = [x for x in tf.nest.flatten(call(layer, layer.theta)) if x is not None]
  loss = sum(
    tf.reduce_sum(x * tf.sin(tf.cumsum(tf.ones_like(x[None]), -1))) for x in outputs
  )
  inputs = {f'input {i}': x for i, x in enumerate(tf.get_collection('inputs'))}
  sources = dict(sorted(variables.items())) | inputs
  grads = tf.gradients(loss, list(sources.values()), unconnected_gradients='zero')
  for name, variable in variables.items():
    variable.initializer.run(
      {variable.initializer.inputs[1]: _Values(name, variable.shape)}
    )
  found = dict(zip(sources, map(tf.convert_to_tensor, grads), strict=True))
  found |= {f'output {i}': x for i, x in enumerate(outputs)}
  return {
    k: [list(x.shape), [round(float(v), 6) for v in x.flat]]
    for k, x in session.run(found).items()
  }


def Results():
  found = {}
  for i, (p, call) in enumerate(_Cases()):
    with (
      tf.Graph().as_default(),
      tf.Session() as session,
      cluster_factory.SetEval(True),
    ):
      found[f'{i} {p.cls.__name__}'] = _Result(
        session, p.Copy().Set(name=f'x{i}'), call
      )
  return found
