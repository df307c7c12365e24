"""Llama 1 to 3, and models of that shape such as SmolLM2. Other decoders start here."""

from typing import Any

from lingo import config, errors, layers
from lingo.tasks import lm
from lingo.tasks.pretrained import family
from lingo.tasks.pretrained.family import Attention, Dense, Entry, Head, Norm, Settings

LAYER, THEIRS = 'stack.x_layers[{}]', 'model.layers.{}'
_SCALINGS = {
  'default': (),
  'linear': ('factor',),
  'llama3': (
    'factor',
    'original_max_position_embeddings',
    'low_freq_factor',
    'high_freq_factor',
  ),
}


def Heads(architecture: str) -> dict[type, Head]:
  unused = ('layers.*.self_attn.rotary_emb.inv_freq',)
  return {lm.LanguageModel: Head(architecture, 'lm.gpt2.FineTune', ignore=unused)}


class Llama(family.Family):
  MODEL_TYPE = 'llama'
  DEFAULTS = {
    'vocab_size': 32000,
    'max_position_embeddings': 2048,
    'hidden_size': 4096,
    'intermediate_size': 11008,
    'num_hidden_layers': 32,
    'num_attention_heads': 32,
    'num_key_value_heads': None,
    'head_dim': None,
    'hidden_act': 'silu',
    'rms_norm_eps': 1e-6,
    'attention_bias': False,
    'attention_dropout': 0.0,
    'tie_word_embeddings': False,
    'rope_theta': 10000.0,
    'rope_scaling': {},
    'rope_parameters': {},  # Since transformers 5, it holds the two before.
  }
  NULLABLE = ('num_key_value_heads', 'sliding_window', 'max_window_layers')
  FIXED = {'mlp_bias': False, 'partial_rotary_factor': 1.0, 'rope_interleaved': False}
  PUBLISHED = {
    'HuggingFaceTB/SmolLM2-135M-Instruct': {
      'vocab_size': 49152,
      'max_position_embeddings': 8192,
      'hidden_size': 576,
      'intermediate_size': 1536,
      'num_hidden_layers': 30,
      'num_attention_heads': 9,
      'num_key_value_heads': 3,
      'rms_norm_eps': 1e-5,
      'tie_word_embeddings': True,
      'rope_theta': 100000,
      'dtype': 'bfloat16',
      'bos_token': '<|im_start|>',
      'eos_token': '<|im_end|>',
    }
  }
  HEADS = Heads('LlamaForCausalLM')
  ROLES = ('', 'bos_token', 'eos_token')  # Any text can be spelled in bytes.
  PREFIX = 'model.'
  COPIES = {'embed_tokens.weight': ['lm_head.weight']}
  TABLE = {
    'emb.wm': Entry('model.embed_tokens.weight'),
    **Norm(f'{LAYER}.self_atten.layer_norm', f'{THEIRS}.input_layernorm'),
    **Attention(
      f'{LAYER}.self_atten.atten', f'{THEIRS}.self_attn', 'q_proj k_proj v_proj o_proj'
    ),
    **Norm(f'{LAYER}.fflayer.layer_norm', f'{THEIRS}.post_attention_layernorm'),
    **Dense(f'{LAYER}.fflayer.fflayer.fc[0]', f'{THEIRS}.mlp.gate_proj'),
    **Dense(f'{LAYER}.fflayer.gate', f'{THEIRS}.mlp.up_proj'),
    **Dense(f'{LAYER}.fflayer.fflayer.fc[1]', f'{THEIRS}.mlp.down_proj'),
    **Norm('stack.final_ln', 'model.norm'),
    'softmax.weight_0': Entry('lm_head.weight', transposed=True),
  }

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    p = lm.ModernParams(
      model_dim=c['hidden_size'],
      hidden_dim=c['intermediate_size'],
      num_layers=c['num_hidden_layers'],
      num_heads=c['num_attention_heads'],
      num_kv_heads=c['num_key_value_heads'] or 0,
      epsilon=c['rms_norm_eps'],
    ).Set(
      vocab_size=c['vocab_size'],
      max_length=c['max_position_embeddings'],
      tie_embeddings=c['tie_word_embeddings'],
      softmax=layers.SlicedSoftmax.Params().Set(
        use_bias=False, skip_unweighted=True, serialization_factor=8
      ),
    )
    layer = p.stack.transformer_layer_params_tpl
    layer.tr_fflayer_tpl.activation = family.Activation(c['hidden_act'])
    layer.tr_atten_tpl.atten_dropout_prob = c['attention_dropout']
    layer.tr_atten_tpl.atten_tpl.Set(
      dim_per_head=c['head_dim'],
      use_bias=c.get('attention_bias', False),
      rope_tpl=_Rope(c),
    )
    return p

  def SettingsOf(self, task: Any) -> Settings:
    blocks = family.Blocks(task.stack)
    attention = blocks.attention.params
    settings = {
      'vocab_size': task.emb.params.vocab_size,
      'max_position_embeddings': task.max_length,
      'hidden_size': blocks.width,
      'intermediate_size': blocks.hidden_dim,
      'num_hidden_layers': blocks.num_layers,
      'num_attention_heads': blocks.num_heads,
      'num_key_value_heads': attention.num_kv_heads
      or (1 if attention.multi_query else blocks.num_heads),
      'head_dim': blocks.attention.dim_per_head,
      'hidden_act': blocks.activation,
      'rms_norm_eps': blocks.epsilon,
      'attention_dropout': blocks.atten_dropout,
      'tie_word_embeddings': task.params.tie_embeddings,
    }
    if 'attention_bias' in self.DEFAULTS:
      settings['attention_bias'] = attention.use_bias
    return settings | (_RopeSettings(attention.rope_tpl) if attention.rope_tpl else {})


def Defaults(**changes: Any) -> Settings:
  """Llama's with these changes, and with no `attention_bias` unless that is one."""
  return {k: x for k, x in Llama.DEFAULTS.items() if k != 'attention_bias'} | changes


def _Rope(c: Settings) -> config.InstantiableParams:
  given = {
    'rope_theta': c['rope_theta'],
    **(c['rope_scaling'] or c['rope_parameters'] or {}),
  }
  kind = str(given.get('rope_type') or given.get('type') or 'default')
  if kind not in _SCALINGS or given.get('partial_rotary_factor', 1) != 1:
    raise errors.ConfigError(
      f'The rotary scaling {given} cannot be imported. The kinds that can are: '
      f'{", ".join(_SCALINGS)}, with no partial_rotary_factor.'
    )
  for key in 'rope_theta', *_SCALINGS[kind]:
    if not (isinstance(given.get(key), int | float) and given[key] > 0):
      raise errors.ConfigError(f'The rotary scaling {given} needs a positive {key}.')
  p = layers.RotaryPositionalEmbeddingLayer.Params()
  p.max_timescale = given['rope_theta']
  if kind != 'default':
    p.scaling_factor = given['factor']
  if kind == 'llama3':
    length = given['original_max_position_embeddings']
    p.scaled_wavelengths = tuple(
      length / given[f'{x}_freq_factor'] for x in ('high', 'low')
    )
  return p


def _RopeSettings(p: config.Params) -> Settings:
  """In the older form, which transformers 4 and 5 both read."""
  scaling = {'rope_type': 'linear', 'factor': float(p.scaling_factor)}
  if p.scaled_wavelengths:
    shortest, longest = p.scaled_wavelengths
    scaling |= {
      'rope_type': 'llama3',
      'original_max_position_embeddings': round(longest),
      'low_freq_factor': round(longest) / longest,
      'high_freq_factor': round(longest) / shortest,
    }
  is_scaled = p.scaling_factor != 1 or p.scaled_wavelengths
  return {'rope_theta': float(p.max_timescale)} | (
    {'rope_scaling': scaling} if is_scaled else {}
  )
