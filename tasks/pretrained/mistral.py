"""Mistral, which is Llama with a sliding window, and Mixtral, which adds experts."""

from typing import Any

from lingo import config, layers
from lingo.tasks.pretrained import family, llama
from lingo.tasks.pretrained.family import Entry, Settings

_OURS, _THEIRS = f'{llama.LAYER}.fflayer', f'{llama.THEIRS}.block_sparse_moe'


class Mistral(llama.Llama):
  MODEL_TYPE = 'mistral'
  DEFAULTS = llama.Defaults(
    max_position_embeddings=131072,
    intermediate_size=14336,
    num_key_value_heads=8,
    sliding_window=4096,
  )
  FIXED = {**llama.Llama.FIXED, 'layer_types': None}
  HEADS = llama.Heads('MistralForCausalLM')

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    p = super().TaskParams(task, c)
    layer = p.stack.transformer_layer_params_tpl
    layer.tr_atten_tpl.atten_tpl.window = c['sliding_window'] or 0
    return p

  def SettingsOf(self, task: Any) -> Settings:
    window = family.Blocks(task.stack).attention.params.window
    return super().SettingsOf(task) | {'sliding_window': window or None}


class Mixtral(Mistral):
  MODEL_TYPE = 'mixtral'
  DEFAULTS = {
    **Mistral.DEFAULTS,
    'sliding_window': None,
    'rms_norm_eps': 1e-5,
    'rope_theta': 1e6,
    'num_local_experts': 8,
    'router_aux_loss_coef': 0.001,
  }
  FIXED = {**Mistral.FIXED, 'num_experts_per_tok': 2, 'router_jitter_noise': 0.0}
  HEADS = llama.Heads('MixtralForCausalLM')
  TABLE = {
    **Mistral.TABLE,
    f'{_OURS}.router': Entry(f'{_THEIRS}.gate.weight', transposed=True),
    f'{_OURS}.wi': Entry(f'{_THEIRS}.experts.{{expert}}.w1.weight', transposed=True),
    f'{_OURS}.wo': Entry(f'{_THEIRS}.experts.{{expert}}.w2.weight', transposed=True),
    f'{_OURS}.wv': Entry(f'{_THEIRS}.experts.{{expert}}.w3.weight', transposed=True),
  }

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    p = super().TaskParams(task, c)
    layer = p.stack.transformer_layer_params_tpl
    layer.tr_fflayer_tpl = layers.MoeFeedForwardLayer.Params().Set(
      ln_tpl=layer.tr_fflayer_tpl.ln_tpl,
      activation=layer.tr_fflayer_tpl.activation,
      gated=True,
      use_bias=False,
      num_experts=c['num_local_experts'],
      capacity_factor=c['num_local_experts'] / 2,  # No token is dropped.
      aux_loss_weight=c['router_aux_loss_coef'],
    )
    return p

  def SettingsOf(self, task: Any) -> Settings:
    p = family.Blocks(task.stack).fflayer.params
    return super().SettingsOf(task) | {
      'num_local_experts': getattr(p, 'num_experts', 2),
      'router_aux_loss_coef': getattr(p, 'aux_loss_weight', 0.0),
    }
