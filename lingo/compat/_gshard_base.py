"""The fields of GShard's builders, and what their subclasses build with."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.compat import _adapting
from lingo.compat import _gshard_fields as fields
from lingo.compat import _gshard_layers as parts
from lingo.config import InstantiableParams as LayerParams
from lingo.layers import builder, dropout

Node = tuple[str, LayerParams]
Weights = Sequence[tuple[str, config.Params]]


class Base(builder.Builder):
  """Has the fields of `MoEBuilder`, and makes weights, norms and graphs."""

  @classmethod
  def Params(cls) -> LayerParams:
    p = super().Params()
    p.Define('dtype', tf.float32, 'The dtype of the weights.')
    p.Define('fprop_dtype', None, 'If set, the dtype of the activations.')
    p.Define('model_dim', 1024, 'The width of the residual stream.')
    p.Define('ff_dim', None, 'The width inside a dense block.')
    p.Define('layer_norm_epsilon', 1e-6, 'Added to the mean square in a norm.')
    p.Define('ln_no_scale', False, 'Whether norms have no weights.')
    p.Define('dropout_rate', 0.0, 'On inputs, branches, hidden layers and outputs.')
    p.Define('noise_shape_broadcast_dims', None, 'Axes along which its mask repeats.')
    p.Define('skip_output_dropout', False, "Whether a stack's outputs are spared.")
    p.Define('attention_num_heads', 1, 'The number of heads.')
    p.Define('attention_num_memory_heads', None, '1 shares a key and value among them.')
    p.Define('attention_key_value_dim', None, 'The width of a head.')
    p.Define('attention_dropout_prob', 0.0, 'On the probabilities of attention.')
    p.Define('attention_combine_dims', False, 'Whether its weights are matrices.')
    p.Define('attention_extra_logit', None, 'If set, the logit of attending nowhere.')
    p.Define('relative_attention_type', None, "None, 'bias' or 'bias_shared'.")
    p.Define('relative_attention_num_buckets', 32, 'How many biases a head has.')
    p.Define('relative_attention_max_distance', 128, 'Where the last bucket starts.')
    p.Define(
      'relative_attention_use_universal_1d_position',
      False,
      'Whether distances are those in the row, rather than in `segment_pos`.',
    )
    p.Define('e_dim', None, 'The number of experts.')
    p.Define('c_dim', None, "An expert's slots in each group.")
    p.Define('capacity_factor', None, 'Raises c_dim to this many tokens per expert.')
    p.Define('num_groups', None, 'How many groups the tokens of a batch make.')
    p.Define('num_devices', 1, 'The default of num_groups.')
    p.Define('moe_hidden_dim', None, 'The width inside an expert.')
    p.Define('moe_activation', 'RELU', 'The activation there, unless it is gated.')
    p.Define('moe_dropout_rate', 0.0, 'The dropout there.')
    p.Define('legacy_mtf_behavior', True, 'Whether gates are normalised before drops.')
    fields.Define(p, *fields.MOE_BUILDER)
    return p

  @classmethod
  def SetFPropDtype(cls, p: LayerParams, fprop_dtype: tf.DType) -> LayerParams:
    return p.Set(fprop_dtype=fprop_dtype)

  def __init__(self, params: LayerParams) -> None:
    super().__init__(params)
    p = self.params
    _adapting.RequireDefaults(p)
    choices: dict[str, list[Any]] = {
      'attention_num_memory_heads': [None, 1, p.attention_num_heads],
      'relative_attention_type': [None, 'bias', 'bias_shared'],
    }
    for name, supported in choices.items():
      fields.Require(name, p.Get(name), *supported)
    _adapting.NoteUnneeded(p)

  # For subclasses to build with.

  def _Named(self, name: str, layer: LayerParams) -> LayerParams:
    return layer.Set(name=name, fprop_dtype=self.params.fprop_dtype)

  def _Seq(self, name: str, *subs: LayerParams) -> LayerParams:
    return self._Named(name, self.Seq(*subs))

  def _Graph(
    self,
    name: str,
    input_endpoints: Sequence[str],
    output_endpoints: Sequence[str],
    *signature_sub_param_list: Node,
  ) -> LayerParams:
    signature = f'{",".join(input_endpoints)}->{",".join(output_endpoints)}'
    return self._Named(name, self.Graph(signature, *signature_sub_param_list))

  def _Fn(
    self, name: str, fn: Callable[..., Any], fn_out: Any = None, fn_flops: Any = None
  ) -> LayerParams:
    """`fn_out` and `fn_flops` serve Lingvo's estimates of cost; lingo measures it."""
    return self._Named(name, self.Fn(fn))

  def _Var(
    self, name: str, weights: Weights, shared_var_collection_suffix: str | None = None
  ) -> LayerParams:
    """Returns the weights. Those in one collection that ends in the suffix are shared."""
    layer = parts.VarLayer.Params().Set(
      weights=list(weights), shared_var_collection_suffix=shared_var_collection_suffix
    )
    return self._Named(name, layer)

  def _Identity(self, name: str) -> LayerParams:
    return self._Seq(name)

  _Id = _Identity

  def _Add(self, name: str, residual_weight: float = 1.0) -> LayerParams:
    return self._Fn(name, lambda x, y: x + residual_weight * y)

  def _Dropout(
    self, name: str, keep_prob: float, noise_shape_broadcast_dims: Any = None
  ) -> LayerParams:
    dims = noise_shape_broadcast_dims or self.params.noise_shape_broadcast_dims
    layer = dropout.DropoutLayer.Params()
    return layer.Set(name=name, keep_prob=keep_prob, noise_shape_broadcast_dims=dims)

  def _LN(self, name: str) -> LayerParams:
    p = self.params
    if p.ln_no_scale:
      return self._LNNoScale(name)
    return self._Graph(
      name,
      ['x'],
      ['y'],
      ('->scale', self._Scale('w', p.model_dim, 1.0)),
      ('x,scale->y', self._LNNoScale('ln')),
    )

  def _LNNoScale(self, name: str) -> LayerParams:
    epsilon = self.params.layer_norm_epsilon
    return self._Fn(name, functools.partial(parts.RmsNorm, epsilon=epsilon))

  def _Size(self, field: str) -> int:
    if not self.params.Get(field):
      raise errors.ConfigError(f'{type(self).__name__} needs its {field} set.')
    return self.params.Get(field)

  def _Weight(
    self, shape: Sequence[int], stddev: float, axes: Any, collections: Any = None
  ) -> config.Params:
    init = core.WeightInit.Gaussian(stddev)
    return core.WeightParams(shape, init, self.params.dtype, collections, axes=axes)

  def _Uniform(self, shape: Sequence[int], fan_in: int, axes: Any) -> config.Params:
    init = core.WeightInit.Uniform((3 / fan_in) ** 0.5)
    return core.WeightParams(shape, init, self.params.dtype, axes=axes)

  def _Scale(self, name: str, dim: int, value: float) -> LayerParams:
    init = core.WeightInit.Constant(value)
    weight = core.WeightParams([dim], init, self.params.dtype)
    return self._Var(name, [('scale', weight)])

  def _Drop(self, name: str) -> LayerParams:
    return self._Dropout(name, 1 - self.params.dropout_rate)
