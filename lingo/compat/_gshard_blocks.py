"""GShard's blocks: embeddings, filters, attention, dense layers and experts.

A block maps the tensors of `_DecoderLayerInMapKeys` (or the encoder's) to its outputs and
an auxiliary loss.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.compat import _gshard_fields as fields
from lingo.compat import _gshard_layers as parts
from lingo.compat._gshard_base import Base, Node
from lingo.config import InstantiableParams as LayerParams
from lingo.core import ops
from lingo.layers import activations, gating

Activation = str | Callable[[tf.Tensor], tf.Tensor]


def ActivationFn(fn: Activation) -> Callable[[tf.Tensor], tf.Tensor]:
  if callable(fn):
    return fn
  known = {
    'relu': tf.nn.relu,
    'gelu': functools.partial(tf.nn.gelu, approximate=True),
    'silu': tf.nn.silu,
    'sqr_relu': lambda x: tf.square(tf.nn.relu(x)),
  }
  fields.Require('activation', fn, *known)
  return known[fn]


class Blocks(Base):
  """The part of `MoEBuilder` that makes blocks."""

  _EncoderLayerInMapKeys: Sequence[str] = ('vec', 'segment_id', 'segment_pos')
  _DecoderLayerInMapKeys: Sequence[str] = (
    *_EncoderLayerInMapKeys,
    'encoder_output',
    'encoder_segment_id',
    'encoder_segment_pos',
  )

  def Embedding(self, name: str, vocab_dim: int) -> LayerParams:
    table = self._Weight(
      [vocab_dim, self.params.model_dim], 1.0, ('vocab', None), [core.TABLE]
    )
    return self._Graph(
      name,
      ['ids'],
      ['y'],
      ('->table', self._Var('w', [('embedding', table)])),
      ('table,ids->y', self._Fn('lookup', parts.Lookup)),
    )

  def DepthwiseConvAutoregressive(
    self, name: str, kernel_size: int, model_dims: Sequence[int] | None = None
  ) -> LayerParams:
    """Takes `[B, L, M]`."""
    (dim,) = model_dims or [self.params.model_dim]
    taps = [f'w_{k}' for k in range(kernel_size)]
    return self._Graph(
      name,
      ['x'],
      ['y'],
      *(
        (f'->{tap}', self._Scale(tap, dim, 0.5 / kernel_size if k else 0.5))
        for k, tap in enumerate(taps)
      ),
      (f'x,{",".join(taps)}->y', self._Fn('conv', parts.CausalConv)),
    )

  def SelfAttention(self, name: str) -> LayerParams:
    return self._AttentionBlock(name, decoder=False)

  def SelfAttentionRelativeBias(self, name: str) -> LayerParams:
    return self._AttentionBlock(name, decoder=False, relative=True)

  def DecSelfAttention(self, name: str) -> LayerParams:
    return self._AttentionBlock(name, decoder=True)

  def DecSelfAttentionRelativeBias(self, name: str) -> LayerParams:
    return self._AttentionBlock(name, decoder=True, relative=True)

  def DecEncAttention(self, name: str) -> LayerParams:
    return self._AttentionBlock(name, decoder=True, cross=True)

  def DenseReluDense(
    self, name: str, decoder: bool = False, activation: Activation = 'relu'
  ) -> LayerParams:
    return self._DenseBlock(name, decoder, ['wi'], activation)

  def DenseReluDenseGated(
    self, name: str, activation_fn: Activation, decoder: bool = False
  ) -> LayerParams:
    return self._DenseBlock(name, decoder, ['wi_0', 'wi_1'], activation_fn)

  def DenseReluDenseGatedGELU(self, name: str, decoder: bool = False) -> LayerParams:
    return self.DenseReluDenseGated(name, 'gelu', decoder)

  def DenseReluDenseGatedSILU(self, name: str, decoder: bool = False) -> LayerParams:
    return self.DenseReluDenseGated(name, 'silu', decoder)

  def MoE(self, name: str, decoder: bool = False) -> LayerParams:
    fn = activations.GetActivation(self.params.moe_activation)
    return self._ExpertsBlock(name, decoder, ['wi'], fn)

  # Their parts.

  def _Block(self, name: str, decoder: bool, *nodes: Node) -> LayerParams:
    keys = self._DecoderLayerInMapKeys if decoder else self._EncoderLayerInMapKeys
    return self._Graph(name, keys, ['outputs', 'aux'], *nodes)

  def _zero_aux_loss(self, name: str) -> LayerParams:
    return self._Fn(name, lambda: tf.zeros([]))

  def _AttentionWeight(self, name: str, heads: int, combine: bool) -> config.Params:
    """`name` is wq, wk, wv or wo; `heads` is how many this weight holds."""
    p, d = self.params, self._Size('attention_key_value_dim')
    m, axis = p.model_dim, 'heads' if heads > 1 else None
    shape, axes = ([heads * d], [axis]) if combine else ([heads, d], [axis, None])
    if name == 'wo':
      stddev = (p.attention_num_heads * d) ** -0.5
      return self._Weight([*shape, m], stddev, (*axes, None))
    stddev = (m * d if name == 'wq' else m) ** -0.5
    return self._Weight([m, *shape], stddev, (None, *axes))

  def _Heads(self, name: str) -> int:
    p = self.params
    shared = name in ('wk', 'wv') and p.attention_num_memory_heads
    return shared or p.attention_num_heads

  def _AttentionNodes(self, decoder: bool, relative: bool, cross: bool) -> list[Node]:
    """From `vec`, `wq`, `wk` and `wv` to `context`."""
    p, project = self.params, self._Fn('project', parts.Project)
    memory, keys = 'vec', 'segment_id,segment_pos' if decoder else 'segment_id'
    if cross:
      memory, keys = 'encoder_output', 'encoder_segment_id'
    probs = functools.partial(
      parts.AttentionProbs,
      heads=p.attention_num_heads,
      cap=getattr(p, 'atten_logit_cap', 0.0),
      extra_logit=p.attention_extra_logit,
    )
    attend = functools.partial(
      parts.Attend, heads=p.attention_num_heads, dim=p.attention_key_value_dim
    )
    return [
      ('vec,wq->q', project),
      (f'{memory},wk->k', project),
      (f'{memory},wv->v', project),
      (f'segment_id,{keys}->visible', self._Fn('visible', parts.Visible)),
      *(self._RelativeBiasNodes(not decoder) if relative else ()),
      (f'q,k,visible{",bias" * relative}->probs', self._Fn('probs', probs)),
      ('probs->kept', self._Dropout('dropout', 1 - p.attention_dropout_prob)),
      ('kept,v->context', self._Fn('attend', attend)),
    ]

  def _RelativeBiasNodes(self, bidirectional: bool) -> list[Node]:
    p = self.params
    suffix = 'shared_var' if p.relative_attention_type == 'bias_shared' else None
    weight = self._Weight(
      [p.attention_num_heads, p.relative_attention_num_buckets],
      (p.model_dim * p.attention_key_value_dim) ** -0.5,
      ('heads', None),
      [core.TABLE, f'{"encoder" if bidirectional else "decoder"}_bias_shared_var'],
    )
    bias = functools.partial(
      parts.RelativeBias,
      reach=p.relative_attention_max_distance,
      bidirectional=bidirectional,
      universal=p.relative_attention_use_universal_1d_position,
    )
    return [
      ('->wrb', self._Var('wrb', [('wrb', weight)], suffix)),
      ('segment_pos,wrb->bias', self._Fn('bias', bias)),
    ]

  def _AttentionBlock(
    self, name: str, decoder: bool, relative: bool = False, cross: bool = False
  ) -> LayerParams:
    weights = [
      (k, self._AttentionWeight(k, self._Heads(k), self.params.attention_combine_dims))
      for k in ('wq', 'wk', 'wv', 'wo')
    ]
    return self._Block(
      name,
      decoder,
      ('->wq,wk,wv,wo', self._Var('w', weights)),
      *self._AttentionNodes(decoder, relative, cross),
      ('context,wo->outputs', self._Fn('output', parts.Project)),
      ('->aux', self._zero_aux_loss('aux')),
    )

  def _Hidden(self, activation: Activation, product: Callable[..., Any]) -> LayerParams:
    """Takes the inputs, a weight, and for a gate another weight."""
    fn = ActivationFn(activation)

    def Hidden(x: tf.Tensor, w: tf.Tensor, gate: Any = None) -> tf.Tensor:
      hidden = fn(product(x, w))
      return hidden if gate is None else hidden * product(x, gate)

    return self._Fn('hidden', Hidden)

  def _DenseBlock(
    self, name: str, decoder: bool, first: list[str], activation: Activation
  ) -> LayerParams:
    m, h, names = self.params.model_dim, self._Size('ff_dim'), ','.join(first)
    weights = [(k, self._Uniform([m, h], m, (None, 'hidden'))) for k in first]
    weights.append(('wo', self._Uniform([h, m], h, ('hidden', None))))
    return self._Block(
      name,
      decoder,
      (f'->{names},wo', self._Var('w', weights)),
      (f'vec,{names}->h', self._Hidden(activation, parts.Project)),
      ('h->kept', self._Drop('dropout')),
      ('kept,wo->outputs', self._Fn('output', parts.Project)),
      ('->aux', self._zero_aux_loss('aux')),
    )

  def _ExpertsBlock(
    self, name: str, decoder: bool, first: list[str], activation: Activation
  ) -> LayerParams:
    p, names, axes = self.params, ','.join(first), ('experts', None, None)
    m, h, e = p.model_dim, self._Size('moe_hidden_dim'), self._Size('e_dim')
    if not (p.c_dim or p.capacity_factor):
      raise errors.ConfigError('A mixture of experts needs c_dim or capacity_factor.')
    weights = [(k, self._Uniform([e, m, h], m, axes)) for k in first]
    weights.append(('wo', self._Uniform([e, h, m], h, axes)))
    router = self._Uniform([m, e], m, None).Set(collections=[core.TABLE])
    product = functools.partial(ops.Einsum, 'geci,eio->geco')

    def Combine(x: Any, combine: Any, hidden: Any, wo: Any) -> tf.Tensor:
      out = ops.Einsum('gsec,gecm->gsm', combine, product(hidden, wo))
      return tf.reshape(out, core.GetShape(x))

    return self._Block(
      name,
      decoder,
      (f'->{names},wo', self._Var('moe', weights)),
      ('->router', self._Seq('ffw', self._Var('top_2_gating', [('w', router)]))),
      ('vec,segment_id,router->slots,combine,aux', self._Fn('route', self._Route)),
      (f'slots,{names}->h', self._Hidden(activation, product)),
      ('h->kept', self._Dropout('dropout', 1 - p.moe_dropout_rate)),
      ('vec,combine,kept,wo->outputs', self._Fn('combine', Combine)),
    )

  def _Route(self, x: tf.Tensor, segment_id: tf.Tensor, router: tf.Tensor) -> Any:
    p = self.params
    groups, count = p.num_groups or p.num_devices, x.shape[:2].num_elements()
    if count and count % groups:
      raise errors.ConfigError(f'{count} tokens do not make {groups} equal groups.')
    if count is None and p.capacity_factor:
      raise errors.ConfigError('capacity_factor needs batches of a static shape.')
    x = tf.reshape(x, [groups, -1, p.model_dim])
    aux, combine, dispatch = gating.Top2GatingOnLogits(
      None,
      tf.reshape(tf.equal(segment_id, 0), [groups, -1]),
      tf.einsum('gsm,me->gse', *ops.Operands('softmax', x, router)),
      p.num_devices,
      p.e_dim,
      p.c_dim or 0,
      x.dtype,
      legacy_mtf_behavior=p.legacy_mtf_behavior,
      capacity_factor=p.capacity_factor,
    )
    return ops.Einsum('gsec,gsm->gecm', dispatch, x), combine, aux
