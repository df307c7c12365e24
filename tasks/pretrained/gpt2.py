"""GPT-2, as a `LanguageModel`."""

import numpy as np

from lingo import config, layers
from lingo.tasks import lm
from lingo.tasks.pretrained import architecture
from lingo.tasks.pretrained.architecture import Dense, Entry, Head, Norm, Settings

_LAYER = 'stack.x_layers[{}]'
_END = '<|endoftext|>'


def _LanguageModel(c: Settings) -> config.InstantiableParams:
  p = lm.LanguageModel.Params().Set(
    vocab_size=c['vocab_size'],
    model_dim=c['n_embd'],
    max_length=c['n_positions'],
    input_dropout_prob=c['embd_pdrop'],
  )
  p.softmax.use_bias = False
  norm = layers.LayerNorm.Params().Set(
    epsilon=c['layer_norm_epsilon'], direct_scale=True
  )
  p.stack.Set(
    num_layers=c['n_layer'],
    num_atten_heads=c['n_head'],
    hidden_dim=c['n_inner'] or 4 * c['n_embd'],
    layernorm_tpl=norm,
  )
  architecture.ConfigureBlocks(
    p.stack,
    norm=norm,
    pre_layer_norm=True,
    activation=c['activation_function'],
    atten_dropout=c['attn_pdrop'],
    residual_dropout=c['resid_pdrop'],
  )
  return p


def _Third(part: str, index: int) -> dict[str, Entry]:
  """GPT-2 holds queries, keys and values side by side."""
  whole = Dense(f'{_LAYER}.self_atten.atten.{part}', 'h.{}.attn.c_attn')
  return {
    path: Entry(entry.name, lambda x: np.array_split(x, 3, -1)[index])
    for path, entry in whole.items()
  }


ARCHITECTURE = architecture.Architecture(
  defaults={
    'vocab_size': 50257,
    'n_positions': 1024,
    'n_embd': 768,
    'n_layer': 12,
    'n_head': 12,
    'n_inner': None,
    'activation_function': 'gelu_new',
    'layer_norm_epsilon': 1e-5,
    'embd_pdrop': 0.1,
    'attn_pdrop': 0.1,
    'resid_pdrop': 0.1,
  },
  fixed={
    'add_cross_attention': False,
    'scale_attn_by_inverse_layer_idx': False,
    'scale_attn_weights': True,
    'tie_word_embeddings': True,
  },
  published={'distilbert/distilgpt2': {'n_layer': 6}, 'openai-community/gpt2': {}},
  heads={
    # Causal masks, and a second name for the embedding.
    lm.LanguageModel: Head(
      _LanguageModel, ignore=('h.*.attn.bias', 'h.*.attn.masked_bias', 'lm_head.weight')
    )
  },
  tokens={
    'unk_token': ('unk_token', _END),
    'sos_token': ('bos_token', _END),
    'eos_token': ('eos_token', _END),
  },
  prefix='transformer.',
  table={
    'emb.wm': Entry('wte.weight'),
    'position_emb.w': Entry('wpe.weight'),
    **Norm(f'{_LAYER}.self_atten.layer_norm', 'h.{}.ln_1'),
    **_Third('query', 0),
    **_Third('key', 1),
    **_Third('value', 2),
    **Dense(f'{_LAYER}.self_atten.atten.post', 'h.{}.attn.c_proj', transposed=True),
    **Norm(f'{_LAYER}.fflayer.layer_norm', 'h.{}.ln_2'),
    **Dense(f'{_LAYER}.fflayer.fflayer.fc[0]', 'h.{}.mlp.c_fc'),
    **Dense(f'{_LAYER}.fflayer.fflayer.fc[1]', 'h.{}.mlp.c_proj'),
    **Norm('stack.final_ln', 'ln_f'),
  },
)
