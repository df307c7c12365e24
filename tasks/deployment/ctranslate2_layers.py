"""Describes a stack of lingo's Transformer layers to CTranslate2."""

from typing import Any

import numpy as np

from lingo import errors, layers

_ACTIVATIONS = {
  'RELU': 'RELU',
  'GELU': 'GELU',
  'GELU_APPROXIMATE': 'GELUTanh',
  'SWISH': 'SWISH',
  'SILU': 'SWISH',
  'TANH': 'Tanh',
  'SIGMOID': 'Sigmoid',
}


def Specs() -> Any:
  return errors.ImportExtra('ctranslate2.specs', 'ctranslate2')


def Require(is_met: Any, layer: Any, what: str) -> None:
  if not is_met:
    raise errors.ConfigError(
      f'CTranslate2 cannot run {layer.path or "the model"}: {what}. Export a SavedModel.'
    )


def Options(stack: Any, context: int) -> dict[str, Any]:
  """Returns the arguments of a spec, once every layer is known to fit them."""
  Require(
    isinstance(stack, layers.StackedTransformerLayers), stack, 'it is no plain stack'
  )
  first, *rest = (_LayerOptions(layer, context) for layer in stack.x_layers)
  Require(all(x == first for x in rest), stack, 'its layers differ')
  Require(
    stack.params.final_layer_norm <= first['pre_norm'],
    stack,
    'a last norm follows a norm',
  )
  return first | {
    'num_layers': len(stack.x_layers),
    'no_final_norm': not stack.params.final_layer_norm,
  }


def _LayerOptions(layer: Any, context: int) -> dict[str, Any]:
  block, ffn = layer.self_atten, layer.fflayer
  Require(
    isinstance(ffn, layers.TransformerFeedForwardLayer) and not layer.params.parallel,
    ffn,
    'it is no dense block that follows attention',
  )
  Require(ffn.params.activation in _ACTIVATIONS, ffn, f'it has {ffn.params.activation}')
  for name in {'self_atten', 'cross_atten'} & layer.children.keys():
    _CheckAttention(layer.children[name].atten, context, name == 'cross_atten')
  atten, p = block.atten, block.atten.params
  options = {
    'num_heads': p.num_heads,
    'pre_norm': block.params.pre_layer_norm,
    'activation': Specs().Activation[_ACTIVATIONS[ffn.params.activation]],
    'ffn_glu': ffn.params.gated,
    'rms_norm': not block.layer_norm.params.center,
    'relative_attention_bias': bool(p.rel_bias_tpl),
    'qk_norm': bool(p.qk_norm_tpl),
  }
  if atten.key.params.num_heads != p.num_heads:
    options['num_heads_kv'] = atten.key.params.num_heads
  if atten.dim_per_head * p.num_heads != p.input_dim:
    options['head_dim'] = atten.dim_per_head
  if p.rope_tpl:
    options |= _Rotation(atten.rope.params)
  return options


def _Rotation(rope: Any) -> dict[str, Any]:
  kinds, lengths = Specs().attention_spec.RotaryScalingType, rope.scaled_wavelengths
  options = {
    'rotary_dim': 0,
    'rotary_interleave': False,
    'rotary_base': rope.max_timescale,
  }
  if rope.scaling_factor != 1 or lengths:
    options['rotary_scaling_factor'] = rope.scaling_factor
    options['rotary_scaling_type'] = kinds.Llama3 if lengths else kinds.Linear
  if lengths:  # It takes the wavelengths as shares of this.
    options['original_max_position_embeddings'] = round(lengths[1])
  return options


def _CheckAttention(atten: Any, context: int, is_cross: bool) -> None:
  p = atten.params
  is_plain = type(atten) is layers.MultiHeadedAttention
  Require(is_plain, atten, f'it is a {type(atten).__name__}')
  Require(not p.atten_logit_cap, atten, 'it has atten_logit_cap')
  Require(not 0 < p.window < context, atten, 'it has a window')
  if p.rope_tpl or p.qk_norm_tpl:
    Require(not is_cross, atten, 'it rotates or normalises across')
    Require('per_dim_scale' not in atten.children, atten, 'it has enable_per_dim_scale')


def Fill(spec: Any, stack: Any, theta: Any) -> None:
  if stack.params.final_layer_norm:
    _Norm(spec.layer_norm, stack.final_ln, theta.final_ln)
  for out, layer, own in zip(spec.layer, stack.x_layers, theta.x_layers, strict=True):
    _Attention(out.self_attention, layer.self_atten, own.self_atten, (3,))
    if layer.params.has_aux_atten:
      _Attention(out.attention, layer.cross_atten, own.cross_atten, (1, 2))
    block, weights = layer.fflayer, own.fflayer
    _Norm(out.ffn.layer_norm, block.layer_norm, weights.layer_norm)
    parts = dict(zip(('linear_0', 'linear_1'), weights.fflayer.fc, strict=True))
    parts |= {'linear_0_noact': weights.gate} if block.params.gated else {}
    for name, part in parts.items():
      Linear(getattr(out.ffn, name), np.array(part.w).T, part.get('b'))


def Linear(spec: Any, weight: np.ndarray, bias: Any) -> None:
  """`weight` has its outputs first."""
  spec.weight = np.array(weight, order='C')  # Quantizing writes to it.
  if bias is not None and np.any(bias):
    spec.bias = np.array(bias)


def _Norm(spec: Any, layer: Any, theta: Any) -> None:
  spec.gamma = np.array(theta.scale) + np.float32(not layer.params.direct_scale)
  if hasattr(spec, 'beta'):
    spec.beta = np.array(theta.get('bias', 0 * theta.scale))


def _Attention(spec: Any, block: Any, theta: Any, joined: tuple[int, ...]) -> None:
  """`joined` is how many of query, key and value each product gives."""
  _Norm(spec.layer_norm, block.layer_norm, theta.layer_norm)
  atten, own, p = block.atten, theta.atten, block.atten.params
  parts = [own.query, own.key, own.value]
  weights = [np.array(x.w) for x in parts]
  biases = [np.array(x.get('b', 0 * x.w[0])) for x in parts]
  scale = atten.dim_per_head**-0.5 if p.enable_query_scale else 1.0
  if 'per_dim_scale' in atten.children:
    ones = np.ones(atten.dim_per_head, np.float32)
    factors, scale = atten.per_dim_scale.FProp(own.per_dim_scale, ones).numpy(), 1.0
    weights[0], biases[0] = weights[0] * factors, biases[0] * factors
  spec.queries_scale = np.float32(scale)
  for out, end, count in zip(spec.linear, np.cumsum(joined), joined, strict=False):
    weight = np.concatenate(weights[end - count : end], 1).reshape(p.input_dim, -1)
    Linear(out, weight.T, np.concatenate(biases[end - count : end]).ravel())
  post = np.array(own.post.w)
  Linear(spec.linear[-1], post.reshape(len(post), -1), own.post.get('b'))
  if p.qk_norm_tpl:
    _Norm(spec.q_norm, atten.query_norm, own.query_norm)
    _Norm(spec.k_norm, atten.key_norm, own.key_norm)
  if p.rel_bias_tpl:
    spec.relative_attention_bias = np.ascontiguousarray(np.array(own.rel_bias.w).T)
    spec.relative_attention_max_distance = np.int32(atten.rel_bias.params.max_distance)
  if p.rope_tpl and (lengths := atten.rope.params.scaled_wavelengths):
    spec.rotary_low_freq_factor = np.float32(round(lengths[1]) / lengths[1])
    spec.rotary_high_freq_factor = np.float32(round(lengths[1]) / lengths[0])
