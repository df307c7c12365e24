"""Whisper."""

from typing import Any

from lingo import config, layers
from lingo.tasks import asr
from lingo.tasks.asr import whisper_features
from lingo.tasks.pretrained import family
from lingo.tasks.pretrained.family import Attention, Dense, Entry, Head, Norm, Settings

_SIDES = ('encoder', 'decoder')


def _Stack(side: str) -> dict[str, Entry]:
  ours, theirs = f'{side}.x_layers[{{}}]', f'model.{side}.layers.{{}}'
  table = {
    **Norm(f'{side}.final_ln', f'model.{side}.layer_norm'),
    **Norm(f'{ours}.fflayer.layer_norm', f'{theirs}.final_layer_norm'),
    **Dense(f'{ours}.fflayer.fflayer.fc[0]', f'{theirs}.fc1'),
    **Dense(f'{ours}.fflayer.fflayer.fc[1]', f'{theirs}.fc2'),
  }
  for block, name in ('self_atten', 'self_attn'), ('cross_atten', 'encoder_attn'):
    table |= Norm(f'{ours}.{block}.layer_norm', f'{theirs}.{name}_layer_norm')
    table |= Attention(
      f'{ours}.{block}.atten', f'{theirs}.{name}', 'q_proj k_proj v_proj out_proj'
    )
  return table


class Whisper(family.Family):
  MODEL_TYPE = 'whisper'
  DEFAULTS = {
    'vocab_size': 51865,
    'num_mel_bins': 80,
    'd_model': 384,
    'max_source_positions': 1500,
    'max_target_positions': 448,
    **{f'{side}_layers': 4 for side in _SIDES},
    **{f'{side}_attention_heads': 6 for side in _SIDES},
    **{f'{side}_ffn_dim': 1536 for side in _SIDES},
    'activation_function': 'gelu',
    'dropout': 0.0,
    'attention_dropout': 0.0,
    'activation_dropout': 0.0,
  }
  FIXED = {'scale_embedding': False, 'tie_word_embeddings': True}
  PUBLISHED = {'openai/whisper-tiny': {}}
  HEADS = {
    asr.WhisperModel: Head('WhisperForConditionalGeneration', 'asr.whisper.FineTune')
  }
  TOKENS = {'start_token': '<|startoftranscript|>', 'eos_token': '<|endoftext|>'}
  ROLES = ('', 'start_token', 'eos_token')
  PREFIX = 'model.'
  COPIES = {'decoder.embed_tokens.weight': ['proj_out.weight']}
  TABLE = {
    **Dense('conv1', 'model.encoder.conv1'),
    **Dense('conv2', 'model.encoder.conv2'),
    'audio_positions.w': Entry('model.encoder.embed_positions.weight'),
    'emb.wm': Entry('model.decoder.embed_tokens.weight'),
    'position_emb.w': Entry('model.decoder.embed_positions.weight'),
    **_Stack('encoder'),
    **_Stack('decoder'),
  }

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    p = asr.WhisperModel.Params().Set(
      vocab_size=c['vocab_size'],
      model_dim=c['d_model'],
      max_length=c['max_target_positions'],
      input_dropout_prob=c['dropout'],
    )
    p.features.Set(num_bins=c['num_mel_bins'], num_frames=2 * c['max_source_positions'])
    norm = layers.LayerNorm.Params().Set(epsilon=1e-5, direct_scale=True)
    for side in _SIDES:
      stack = p.Get(side).Set(
        num_layers=c[f'{side}_layers'],
        num_atten_heads=c[f'{side}_attention_heads'],
        hidden_dim=c[f'{side}_ffn_dim'],
        layernorm_tpl=norm.Copy(),
      )
      family.ConfigureBlocks(
        stack,
        norm=norm,
        pre_layer_norm=True,
        activation=c['activation_function'],
        atten_dropout=c['attention_dropout'],
        residual_dropout=c['dropout'],
      )
      layer = stack.transformer_layer_params_tpl
      layer.tr_atten_tpl.atten_tpl.unbiased = ['key']
      layer.tr_fflayer_tpl.relu_dropout_prob = c['activation_dropout']
    return p

  def SettingsOf(self, task: Any) -> Settings:
    p, tokenizer = task.params, task.input_generator.tokenizer
    settings = {
      'vocab_size': p.vocab_size,
      'num_mel_bins': p.features.num_bins,
      'd_model': p.model_dim,
      'max_source_positions': p.features.num_frames // 2,
      'max_target_positions': p.max_length,
      'dropout': p.input_dropout_prob,
      'decoder_start_token_id': tokenizer.sos_id,
      'bos_token_id': tokenizer.eos_id,
      'pad_token_id': tokenizer.eos_id,
      'begin_suppress_tokens': None,  # generation_config.json has them.
      'is_encoder_decoder': True,
    }
    for side in _SIDES:
      blocks = family.Blocks(task.children[side])
      settings |= {
        f'{side}_layers': blocks.num_layers,
        f'{side}_attention_heads': blocks.num_heads,
        f'{side}_ffn_dim': blocks.hidden_dim,
        'activation_function': blocks.activation,
        'attention_dropout': blocks.atten_dropout,
        'activation_dropout': blocks.fflayer.params.relu_dropout_prob,
      }
    return settings

  def Files(self, task: Any) -> dict[str, Any]:
    p = task.params.features
    features = {
      'feature_extractor_type': 'WhisperFeatureExtractor',
      'processor_class': 'WhisperProcessor',
      'feature_size': p.num_bins,
      'sampling_rate': p.sample_rate,
      'chunk_length': task.features.num_samples // p.sample_rate,
      'hop_length': whisper_features.HOP,
      'n_fft': whisper_features.WINDOW,
    }
    files: dict[str, Any] = {'preprocessor_config.json': features}
    search, prompts = task.params.search, task.prompts
    if search.language and prompts.languages:
      files['generation_config.json'] = {
        'language': f'<|{search.language}|>',
        'task': 'translate' if search.translate else 'transcribe',
        'forced_decoder_ids': None,
      }
    return files
