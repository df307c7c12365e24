"""T5, T5 1.1 and FLAN-T5."""

from collections.abc import Mapping
from typing import Any

from lingo import config, errors, layers
from lingo.tasks import mt
from lingo.tasks.pretrained import family
from lingo.tasks.pretrained.family import Attention, Dense, Entry, Head, Norm, Settings


def _Stack(side: str, blocks: list[str]) -> dict[str, Entry]:
  """The file numbers the blocks of a layer."""
  table = Norm(f'{side}.final_ln', f'{side}.final_layer_norm')
  for index, block in enumerate(blocks):
    ours, theirs = f'{side}.x_layers[{{}}].{block}', f'{side}.block.{{}}.layer.{index}'
    table |= Norm(f'{ours}.layer_norm', f'{theirs}.layer_norm')
    if block == 'fflayer':
      table |= Dense(f'{ours}.fflayer.fc[0]', f'{theirs}.DenseReluDense.wi')
      table |= Dense(f'{ours}.gate', f'{theirs}.DenseReluDense.wi_1')
      table |= Dense(f'{ours}.fflayer.fc[1]', f'{theirs}.DenseReluDense.wo')
    else:
      name = f'{theirs}.{"SelfAttention" if index == 0 else "EncDecAttention"}'
      table |= Attention(f'{ours}.atten', name, 'q k v o')
      bias = Entry(f'{name}.relative_attention_bias.weight', transposed=True)
      table[f'{ours}.atten.rel_bias.w'] = bias
  return table


def _Activation(kind: str) -> str:
  return 'gelu_new' if kind == 'gated-gelu' else kind.removeprefix('gated-')


_FLAN = {'feed_forward_proj': 'gated-gelu', 'tie_word_embeddings': False}


class T5(family.Family):
  MODEL_TYPE = 't5'
  DEFAULTS = {
    'vocab_size': 32128,
    'd_model': 512,
    'd_kv': 64,
    'd_ff': 2048,
    'num_layers': 6,
    'num_decoder_layers': None,
    'num_heads': 8,
    'relative_attention_num_buckets': 32,
    'relative_attention_max_distance': 128,
    'dropout_rate': 0.1,
    'layer_norm_epsilon': 1e-6,
    'feed_forward_proj': 'relu',
    'tie_word_embeddings': True,
    'scale_decoder_outputs': True,
  }
  FIXED = {'is_decoder': False}
  PUBLISHED = {
    'google-t5/t5-small': {},
    'google/flan-t5-small': {'d_ff': 1024, 'num_layers': 8, 'num_heads': 6, **_FLAN},
  }
  HEADS = {
    mt.TranslationModel: Head(
      'T5ForConditionalGeneration',
      'mt.t5.FineTune',
      ignore=('*.EncDecAttention.relative_attention_bias.weight',),  # Never used.
    )
  }
  TOKENS = {'unk_token': '<unk>', 'pad_token': '<pad>', 'eos_token': '</s>'}
  ROLES = ('unk_token', 'pad_token', 'eos_token')
  FRAME = ([], ['eos_id'])
  COPIES = {
    'shared.weight': [
      'encoder.embed_tokens.weight',
      'decoder.embed_tokens.weight',
      'lm_head.weight',
    ]
  }
  TABLE = {
    'emb.wm': Entry('shared.weight'),
    **_Stack('encoder', ['self_atten', 'fflayer']),
    **_Stack('decoder', ['self_atten', 'cross_atten', 'fflayer']),
    'softmax.weight_0': Entry('lm_head.weight', transposed=True),
  }

  def Read(self, given: Mapping[str, Any], source: str) -> Settings:
    pad = given.get('pad_token_id', 0)
    if given.get('decoder_start_token_id') not in (pad, None):
      raise errors.ConfigError(
        f'{source} has a decoder_start_token_id that is not its pad_token_id.'
      )
    settings = super().Read(given, source)
    kind = settings['feed_forward_proj']
    implied = {'dense_act_fn': _Activation(kind), 'is_gated_act': 'gated-' in kind}
    for key, value in implied.items():
      if given.get(key, value) != value:
        raise errors.ConfigError(
          f'{source} has {key}={given[key]!r}; with feed_forward_proj={kind!r}, lingo '
          f'imports only {value!r}.'
        )
    return settings

  def Table(self, task: Any) -> Mapping[str, Entry]:
    """With a gate, `wi` is called `wi_0`."""
    is_gated = 'gate' in task.encoder.x_layers[0].fflayer.children
    return {
      path: x._replace(name=x.name.replace('.wi.', '.wi_0.')) if is_gated else x
      for path, x in super().Table(task).items()
    }

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    # transformers 5 says `tie_word_embeddings` of all, and keeps the rest apart.
    is_tied, rate = (
      c['tie_word_embeddings'] and c['scale_decoder_outputs'],
      c['dropout_rate'],
    )
    p = mt.TranslationModel.Params().Set(
      vocab_size=c['vocab_size'],
      model_dim=c['d_model'],
      position_emb=None,
      tie_embeddings=is_tied,
      scale_output=is_tied,
      input_dropout_prob=rate,
      output_dropout_prob=rate,
    )
    p.emb.scale_sqrt_depth, p.softmax.label_smoothing = False, 0.0
    p.search.Set(beam_size=1, max_length=256)
    norm = layers.LayerNorm.Params().Set(
      epsilon=c['layer_norm_epsilon'], direct_scale=True, bias=False, center=False
    )
    kind = c['feed_forward_proj']
    for stack, count in (p.encoder, None), (p.decoder, c['num_decoder_layers']):
      stack.Set(
        num_layers=count or c['num_layers'],
        num_atten_heads=c['num_heads'],
        hidden_dim=c['d_ff'],
        layernorm_tpl=norm.Copy(),
      )
      family.ConfigureBlocks(
        stack,
        norm=norm,
        pre_layer_norm=True,
        activation=_Activation(kind),
        atten_dropout=rate,
        residual_dropout=rate,
      )
      layer = stack.transformer_layer_params_tpl
      layer.tr_fflayer_tpl.Set(gated=kind.startswith('gated-'), relu_dropout_prob=rate)
      layer.tr_fflayer_tpl.fflayer_tpl.has_bias = False
      layer.tr_atten_tpl.atten_tpl.Set(
        dim_per_head=c['d_kv'], use_bias=False, enable_query_scale=False
      )
      layer.tr_self_atten_tpl = layer.tr_atten_tpl.Copy()
      layer.tr_self_atten_tpl.atten_tpl.rel_bias_tpl = (
        layers.RelativeBiasLayer.Params().Set(
          num_buckets=c['relative_attention_num_buckets'],
          max_distance=c['relative_attention_max_distance'],
          bidirectional=stack is p.encoder,
          shared=True,
        )
      )
    return p

  def SettingsOf(self, task: Any) -> Settings:
    blocks = family.Blocks(task.encoder)
    bias = blocks.attention.params.rel_bias_tpl or layers.RelativeBiasLayer.Params()
    kind = 'gated-' * ('gate' in blocks.fflayer.children) + blocks.activation
    return {
      'vocab_size': task.emb.params.vocab_size,
      'd_model': blocks.width,
      'd_kv': blocks.attention.dim_per_head,
      'd_ff': blocks.hidden_dim,
      'num_layers': blocks.num_layers,
      'num_decoder_layers': len(task.decoder.x_layers),
      'num_heads': blocks.num_heads,
      'relative_attention_num_buckets': bias.num_buckets,
      'relative_attention_max_distance': bias.max_distance,
      'dropout_rate': blocks.residual_dropout,
      'layer_norm_epsilon': blocks.epsilon,
      'feed_forward_proj': kind.replace('gated-gelu_new', 'gated-gelu'),
      'tie_word_embeddings': task.params.tie_embeddings,
      'decoder_start_token_id': task.input_generator.tokenizer.sos_id,
      'pad_token_id': task.input_generator.tokenizer.sos_id,
      'is_encoder_decoder': True,
    }
