"""GShard's builders. The name of each layer is a level of Lingvo's variable names.

A layer wraps a block in a norm and a residual. A layer, or a stack, maps a NestedMap with
the keys of `_DecoderLayerInMapKeys` (or the encoder's) to another.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from lingo import config, errors
from lingo.compat import _gshard_fields as fields
from lingo.compat import _gshard_layers as parts
from lingo.compat._gshard_base import Node
from lingo.compat._gshard_blocks import Activation, ActivationFn, Blocks
from lingo.config import InstantiableParams as LayerParams
from lingo.core import NestedMap, ops


def _Advance(
  i: NestedMap, x: tf.Tensor, y: tf.Tensor, aux: tf.Tensor, weight: float
) -> NestedMap:
  aux = i.aux_loss + tf.cast(aux, i.aux_loss.dtype)
  return NestedMap({**i, 'vec': ops.AddResidual(x, weight * y), 'aux_loss': aux})


class MoEBuilder(Blocks):
  """Builds dense and mixture-of-experts Transformers over packed segments."""

  def EncoderLayer(
    self, name: str, layer: LayerParams, residual_weight: float = 1.0
  ) -> LayerParams:
    return self._Layer(name, layer, self._EncoderLayerInMapKeys, None, residual_weight)

  def DecoderLayer(
    self,
    name: str,
    layer: LayerParams,
    conv_kernel_size: int | None = None,
    norm_type: str = 'ln',
    norm_policy: str = 'pre',
  ) -> LayerParams:
    fields.Require('norm_type', norm_type, 'ln')
    fields.Require('norm_policy', norm_policy, 'pre')
    return self._Layer(name, layer, self._DecoderLayerInMapKeys, conv_kernel_size)

  def EncoderLayerStack(
    self,
    name: str,
    sub_layers: Sequence[LayerParams],
    num: int = 1,
    use_repeat_layer: bool = False,
  ) -> LayerParams:
    return self._Stack(name, sub_layers, num, use_repeat_layer, self.EncoderLayer)

  def DecoderLayerStack(
    self,
    name: str,
    sub_layers: Sequence[LayerParams],
    num: int = 1,
    conv_kernel_size: int | None = None,
    norm_type: str = 'ln',
    norm_policy: str = 'pre',
    use_repeat_layer: bool = False,
  ) -> LayerParams:
    def Layer(name: str, layer: LayerParams) -> LayerParams:
      return self.DecoderLayer(name, layer, conv_kernel_size, norm_type, norm_policy)

    return self._Stack(name, sub_layers, num, use_repeat_layer, Layer)

  # Their parts.

  def _LNConv(self, name: str, conv_kernel_size: int) -> LayerParams:
    return self._Graph(
      name,
      ['x'],
      ['y'],
      ('x->normed', self._LNNoScale('ln')),
      ('normed->y', self.DepthwiseConvAutoregressive('conv', conv_kernel_size)),
    )

  def _NormNode(self, conv_kernel_size: int | None) -> Node:
    """From the map `i` to `vec`, which is zero in padding."""
    if conv_kernel_size:
      return 'masked->vec', self._LNConv('ln', conv_kernel_size)
    return 'masked->vec', self._LN('ln')

  def _Residual(
    self, name: str, conv_kernel_size: int | None, weight: float, *nodes: Node
  ) -> LayerParams:
    """`nodes` lead from the normalised `vec` to `outputs` and `aux`."""
    return self._Graph(
      name,
      ['i'],
      ['o'],
      ('i.vec,i.segment_id->masked', self.Mask()),
      self._NormNode(conv_kernel_size),
      *nodes,
      ('outputs->branch', self._Drop('dropout')),
      (
        'i,masked,branch,aux->o',
        self._Fn('add', functools.partial(_Advance, weight=weight)),
      ),
    )

  def Mask(self) -> LayerParams:
    """Takes `[B, L, M]` and segment ids, and zeroes the padding."""
    return self._Fn(
      'mask', lambda x, ids: x * tf.cast(tf.not_equal(ids, 0), x.dtype)[..., None]
    )

  def _Layer(
    self,
    name: str,
    block: LayerParams,
    keys: Sequence[str],
    conv_kernel_size: int | None,
    weight: float = 1.0,
  ) -> LayerParams:
    others = ''.join(f',i.{key}' for key in keys[1:])
    node = f'vec{others}->outputs,aux', block
    return self._Residual(name, conv_kernel_size, weight, node)

  def _Stack(
    self,
    name: str,
    blocks: Sequence[LayerParams],
    num: int,
    use_repeat_layer: bool,
    layer: Callable[[str, LayerParams], LayerParams],
  ) -> LayerParams:
    def Layers(repeat: int) -> list[LayerParams]:
      return [layer(f'layer_{i:03d}', b) for i, b in enumerate([*blocks] * repeat)]

    if not use_repeat_layer:
      return self._Around(name, self._LN, *Layers(num))
    body = self._Seq('blocks_body', *Layers(1))
    rounds = [self._Seq(f'iter_{i:05d}', body) for i in range(num)]
    return self._Around(name, self._LN, self._Seq('blocks', *rounds))

  def _Around(
    self, name: str, norm: Callable[[str], LayerParams], *layers: LayerParams
  ) -> LayerParams:
    """Puts dropout before `layers`, and a norm after them."""
    last = [] if self.params.skip_output_dropout else [self._Drop('outputs_dropout')]
    return self._Graph(
      name,
      ['i'],
      ['o'],
      ('i.vec->i.vec', self._Drop('input_dropout')),
      ('i->o', parts.UnnamedSequence.Params().Set(sub=list(layers))),
      ('o.vec->o.vec', norm('final_layer_norm')),
      *(('o.vec->o.vec', layer) for layer in last),
      ('o.vec,o.segment_id->o.vec', self.Mask()),
    )


class DenseBuilder(MoEBuilder):
  """Adds gated experts and a cap on logits. `--mesh` takes the place of its splits."""

  @classmethod
  def Params(cls) -> LayerParams:
    p = super().Params()
    p.Define('atten_logit_cap', 0.0, "If positive, tanh's bound on attention logits.")
    fields.Define(p, *fields.DENSE_BUILDER)
    return p

  def MeshSplit(self, name: str, tensor_split_dims_mapping: Any) -> LayerParams:
    errors.NoticeOnce('MeshSplit has no effect: a mesh shards by the axes of weights.')
    return self._Identity(name)

  def MoEGated(self, name: str, decoder: bool = False) -> LayerParams:
    return self._ExpertsBlock(name, decoder, ['wi_0', 'wi_1'], 'gelu')


class RecurrentDenseBuilderParallelDecode(DenseBuilder):
  """Attention beside a gated block, in layers whose weights are stacked and cut up."""

  _DecoderLayerInMapKeys = DenseBuilder._EncoderLayerInMapKeys

  @classmethod
  def Params(cls) -> LayerParams:
    p = super().Params()
    p.Define('proj_weight_hdim', 64, "A weight's width in heads. None: it is whole.")
    return p

  def DecoderLayer(  # type: ignore[override]
    self,
    name: str,
    activation_fn: Activation,
    conv_kernel_size: int | None = None,
    hidden_dim_reshape_segments: int = 4,
    norm_type: str = 'ln',
    norm_policy: str = 'pre',
  ) -> LayerParams:
    """`hidden_dim_reshape_segments` only lays out Lingvo's tensors."""
    fields.Require('norm_type', norm_type, 'ln')
    fields.Require('norm_policy', norm_policy, 'pre')
    h, project = self._Size('ff_dim'), self._Fn('project', parts.Project)
    conv = self._Identity('conv')
    if conv_kernel_size:
      conv = self.DepthwiseConvAutoregressive('conv', conv_kernel_size, [h])
    fn = ActivationFn(activation_fn)
    return self._Residual(
      name,
      conv_kernel_size,
      1.0,
      ('i.segment_id,i.segment_pos->segment_id,segment_pos', self._Identity('ids')),
      self._Pieces('get_w_in', ['wq', 'wk', 'wv', 'wi0', 'wi1'], axis=1),
      *self._AttentionNodes(decoder=True, relative=True, cross=False),
      ('vec,wi0->h0', project),
      ('vec,wi1->h1', project),
      ('h0->active', self._Fn('activation', fn)),
      ('active->filtered', conv),
      ('filtered,h1->h', self._Fn('gate', tf.multiply)),
      ('h->h_kept', self._Drop('ffw_dropout')),
      self._Pieces('get_w_out', ['atten_wo', 'ffw_wo'], axis=0),
      ('context,atten_wo->attended', project),
      ('h_kept,ffw_wo->fed', project),
      ('attended,fed->outputs', self._Fn('sum', lambda a, b: (a + b) * 2**-0.5)),
      ('->aux', self._zero_aux_loss('aux')),
    )

  def DecoderLayerStack(  # type: ignore[override]
    self,
    name: str,
    sub_layers: Sequence[LayerParams],
    num: int = 1,
    conv_kernel_size: int | None = None,
    norm_type: str | None = None,
    norm_policy: str | None = None,
  ) -> LayerParams:
    """`sub_layers` holds one `DecoderLayer`, which has its own filter and norm."""
    fields.Require('len(sub_layers)', len(sub_layers), 1)
    stacked = parts.StackedLayer.Params().Set(body=sub_layers[0], repeat=num)
    return self._Around(name, self._LNNoScale, self._Named('blocks', stacked))

  def _Pieces(self, name: str, keys: list[str], axis: int) -> Node:
    """The weights `keys`, each joined along `axis` from its pieces."""
    pieces = {key: self._Cut(key) for key in keys}
    weights = [(f'{k}_{i}', w) for k in keys for i, w in enumerate(pieces[k])]

    def Join(*values: tf.Tensor) -> tuple[tf.Tensor, ...]:
      rest, d = iter(values), self.params.attention_key_value_dim
      return tuple(
        parts.Interleave([next(rest) for _ in pieces[k]], axis, d) for k in keys
      )

    layers = self._Var(name, weights), self._Fn('join', Join)
    return f'->{",".join(keys)}', parts.UnnamedSequence.Params().Set(sub=list(layers))

  def _Cut(self, key: str) -> list[config.Params]:
    p, d = self.params, self._Size('attention_key_value_dim')
    is_dense = key in ('wi0', 'wi1', 'ffw_wo')
    total = p.ff_dim if is_dense else self._Heads(key) * d
    width = min(total, (p.proj_weight_hdim or total) * d)
    if total % width:
      raise errors.ConfigError(
        f'proj_weight_hdim * attention_key_value_dim is {width}, which does not divide '
        f'the width {total} of {key}.'
      )
    if key == 'ffw_wo':
      piece = self._Uniform([width, p.model_dim], total, ('hidden', None))
    elif is_dense:
      piece = self._Uniform([p.model_dim, width], p.model_dim, (None, 'hidden'))
    else:
      piece = self._AttentionWeight(key.removeprefix('atten_'), width // d, True)
    return [piece] * (total // width)
