"""GPT-2."""

from typing import Any

from lingo import config, layers
from lingo.tasks import lm
from lingo.tasks.pretrained import family
from lingo.tasks.pretrained.family import Dense, Entry, Head, Norm, Settings

_LAYER, _THEIRS = 'stack.x_layers[{}]', 'transformer.h.{}'


def _Third(part: str, index: int) -> dict[str, Entry]:
  """GPT-2 holds queries, keys and values side by side."""
  whole = Dense(f'{_LAYER}.self_atten.atten.{part}', f'{_THEIRS}.attn.c_attn', False)
  return {path: entry._replace(part=(index, 3)) for path, entry in whole.items()}


class Gpt2(family.Family):
  MODEL_TYPE = 'gpt2'
  DEFAULTS = {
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
  }
  FIXED = {
    'add_cross_attention': False,
    'scale_attn_by_inverse_layer_idx': False,
    'scale_attn_weights': True,
    'tie_word_embeddings': True,
  }
  PUBLISHED = {'distilbert/distilgpt2': {'n_layer': 6}, 'openai-community/gpt2': {}}
  HEADS = {
    lm.LanguageModel: Head(
      'GPT2LMHeadModel',
      'lm.gpt2.FineTune',
      # Causal masks, and a second name for the embedding.
      ignore=('h.*.attn.bias', 'h.*.attn.masked_bias', 'lm_head.weight'),
    )
  }
  TOKENS = dict.fromkeys(family.Family.ROLES, '<|endoftext|>')
  TOKENIZER = {}
  PREFIX = 'transformer.'
  TABLE = {
    'emb.wm': Entry('transformer.wte.weight'),
    'position_emb.w': Entry('transformer.wpe.weight'),
    **Norm(f'{_LAYER}.self_atten.layer_norm', f'{_THEIRS}.ln_1'),
    **_Third('query', 0),
    **_Third('key', 1),
    **_Third('value', 2),
    **Dense(f'{_LAYER}.self_atten.atten.post', f'{_THEIRS}.attn.c_proj'),
    **Norm(f'{_LAYER}.fflayer.layer_norm', f'{_THEIRS}.ln_2'),
    **Dense(f'{_LAYER}.fflayer.fflayer.fc[0]', f'{_THEIRS}.mlp.c_fc', False),
    **Dense(f'{_LAYER}.fflayer.fflayer.fc[1]', f'{_THEIRS}.mlp.c_proj', False),
    **Norm('stack.final_ln', 'transformer.ln_f'),
  }

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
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
    family.ConfigureBlocks(
      p.stack,
      norm=norm,
      pre_layer_norm=True,
      activation=c['activation_function'],
      atten_dropout=c['attn_pdrop'],
      residual_dropout=c['resid_pdrop'],
    )
    return p

  def SettingsOf(self, task: Any) -> Settings:
    blocks = family.Blocks(task.stack)
    return {
      'vocab_size': task.emb.params.vocab_size,
      'n_positions': task.max_length,
      'n_embd': blocks.width,
      'n_layer': blocks.num_layers,
      'n_head': blocks.num_heads,
      'n_inner': blocks.hidden_dim,
      'activation_function': blocks.activation,
      'layer_norm_epsilon': blocks.epsilon,
      'embd_pdrop': task.params.input_dropout_prob,
      'attn_pdrop': blocks.atten_dropout,
      'resid_pdrop': blocks.residual_dropout,
    }
