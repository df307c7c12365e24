"""Qwen 2 and 2.5, which add biases to Llama, and Qwen 3, which adds norms to its heads."""

from typing import Any

from lingo import config, errors
from lingo.tasks.pretrained import llama
from lingo.tasks.pretrained.family import Norm, Settings

_KINDS = ('full_attention', 'sliding_attention')
_OURS, _THEIRS = f'{llama.LAYER}.self_atten.atten', f'{llama.THEIRS}.self_attn'


class _Qwen(llama.Llama):
  """Each layer may or may not have a sliding window."""

  DEFAULTS = llama.Defaults(
    vocab_size=151936,
    max_position_embeddings=32768,
    intermediate_size=22016,
    num_key_value_heads=32,
    use_sliding_window=False,
    sliding_window=4096,
    max_window_layers=28,
    layer_types=[],
  )

  def _ConfigureAttention(self, p: config.Params, norm: config.Params) -> None:
    raise NotImplementedError

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    p, count = super().TaskParams(task, c), c['num_hidden_layers']
    layer = p.stack.transformer_layer_params_tpl
    self._ConfigureAttention(layer.tr_atten_tpl.atten_tpl, p.stack.layernorm_tpl.Copy())
    first = c['max_window_layers'] or 0
    kinds = c['layer_types'] or [_KINDS[i >= first] for i in range(count)]
    if len(kinds) != count or not all(kind in _KINDS for kind in kinds):
      raise errors.ConfigError(f'layer_types must give each layer one of {_KINDS}.')
    if c['use_sliding_window'] and c['sliding_window'] and _KINDS[1] in kinds:
      windowed = layer.Copy()
      windowed.tr_atten_tpl.atten_tpl.window = c['sliding_window']
      p.stack.transformer_layer_params_tpl = [
        (layer, windowed)[_KINDS.index(kind)].Copy() for kind in kinds
      ]
    return p

  def SettingsOf(self, task: Any) -> Settings:
    windows = [x.self_atten.atten.params.window for x in task.stack.x_layers]
    return super().SettingsOf(task) | {
      'use_sliding_window': any(windows),
      'sliding_window': max(windows) or None,
      'max_window_layers': windows.count(0),
      'layer_types': [_KINDS[bool(window)] for window in windows],
    }


class Qwen2(_Qwen):
  MODEL_TYPE = 'qwen2'
  HEADS = llama.Heads('Qwen2ForCausalLM')

  def _ConfigureAttention(self, p: config.Params, norm: config.Params) -> None:
    p.Set(use_bias=True, unbiased=['post'])


class Qwen3(_Qwen):
  MODEL_TYPE = 'qwen3'
  DEFAULTS = {**_Qwen.DEFAULTS, 'head_dim': 128, 'attention_bias': False}
  HEADS = llama.Heads('Qwen3ForCausalLM')
  TABLE = {
    **_Qwen.TABLE,
    **Norm(f'{_OURS}.query_norm', f'{_THEIRS}.q_norm'),
    **Norm(f'{_OURS}.key_norm', f'{_THEIRS}.k_norm'),
  }

  def _ConfigureAttention(self, p: config.Params, norm: config.Params) -> None:
    p.qk_norm_tpl = norm
