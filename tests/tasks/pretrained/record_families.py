"""Records families.npz. It needs torch, transformers and trl, which the tests do not.

PYTHONPATH=tests python tests/tasks/pretrained/record_families.py

The tiny models are random ones that transformers writes, and are kept in the record.
"""

import json
import pathlib
import tempfile

import datasets
import numpy as np
import soundfile
import torch
import transformers
import trl

import chats
import tiny_pretrained

_CLIP = (
  pathlib.Path(__file__).resolve().parents[4] / 'shared/data/lingvo/gan_or_vae.16k.wav'
)
_DECODER = {
  'hidden_size': 8,
  'intermediate_size': 12,
  'num_hidden_layers': 2,
  'num_attention_heads': 4,
  'num_key_value_heads': 2,
  'head_dim': 6,
  'max_position_embeddings': 256,
  'eos_token_id': 2,
}
_ENCODER = {
  'hidden_size': 8,
  'intermediate_size': 12,
  'num_hidden_layers': 2,
  'num_attention_heads': 2,
  'max_position_embeddings': 82,
  'type_vocab_size': 1,
}
_T5 = {
  'd_model': 8,
  'd_kv': 6,
  'd_ff': 12,
  'num_layers': 2,
  'num_heads': 2,
  'decoder_start_token_id': 0,
  'relative_attention_max_distance': 40,
}
_LLAMA3 = {
  'rope_type': 'llama3',
  'rope_theta': 100.0,
  'factor': 8.0,
  'original_max_position_embeddings': 64,
  'low_freq_factor': 1.0,
  'high_freq_factor': 4.0,
}
_LINEAR = {'rope_type': 'linear', 'rope_theta': 50.0, 'factor': 2.0}
_DISTIL = {
  'dim': 8,
  'hidden_dim': 12,
  'n_layers': 2,
  'n_heads': 2,
  'max_position_embeddings': 80,
}
_CLASSES = {'id2label': {0: 'no', 1: 'maybe', 2: 'yes'}}
_TINY = {
  'llama': ('LlamaForCausalLM', _DECODER | {'tie_word_embeddings': True}),
  'llama3': (
    'LlamaForCausalLM',
    _DECODER | {'rope_parameters': _LLAMA3, 'attention_bias': True},
  ),
  'mistral': (
    'MistralForCausalLM',
    _DECODER | {'sliding_window': 5, 'rope_parameters': _LINEAR},
  ),
  'mixtral': ('MixtralForCausalLM', _DECODER | {'num_local_experts': 4}),
  'qwen2': (
    'Qwen2ForCausalLM',
    _DECODER
    | {'use_sliding_window': True, 'sliding_window': 4, 'max_window_layers': 1},
  ),
  'qwen3': ('Qwen3ForCausalLM', _DECODER),
  'roberta': ('RobertaForMaskedLM', _ENCODER),
  'xlm-roberta': ('XLMRobertaForSequenceClassification', _ENCODER | _CLASSES),
  'distilbert': ('DistilBertForSequenceClassification', _DISTIL | _CLASSES),
  't5': ('T5ForConditionalGeneration', _T5),
  'flan-t5': (
    'T5ForConditionalGeneration',
    _T5
    | {
      'feed_forward_proj': 'gated-gelu',
      'tie_word_embeddings': False,
      'num_decoder_layers': 1,
    },
  ),
  'whisper': (
    'WhisperForConditionalGeneration',
    {
      'd_model': 8,
      'num_mel_bins': 10,
      'max_source_positions': 50,
      'max_target_positions': 32,
      'decoder_start_token_id': 257,
      **dict.fromkeys(['pad_token_id', 'bos_token_id', 'eos_token_id'], 256),
      'begin_suppress_tokens': None,
      **{
        f'{side}_{key}': value
        for side in ('encoder', 'decoder')
        for key, value in (('layers', 1), ('attention_heads', 2), ('ffn_dim', 12))
      },
    },
  ),
}
_REAL = (
  'HuggingFaceTB/SmolLM2-135M-Instruct',
  'google-t5/t5-small',
  'google/flan-t5-small',
  'openai/whisper-tiny',
  'FacebookAI/roberta-base',
  'FacebookAI/xlm-roberta-base',
  'distilbert/distilbert-base-uncased',
  'sentence-transformers/all-MiniLM-L6-v2',
)


def WriteTiny(name, folder):
  class_name, settings = _TINY[name]
  cls = getattr(transformers, class_name)
  size = tiny_pretrained.WriteTokenizer(name, folder)
  torch.manual_seed(0)
  model = cls(cls.config_class(vocab_size=size, **settings))
  if name == 'flan-t5':
    model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
  for key, x in model.named_parameters():  # Coarse values, which compress well.
    is_scale = x.ndim == 1 and key.endswith('weight')
    x.data = (torch.randn(x.shape) * 0.5 * 16).round() / 16 + is_scale
  model.to(torch.bfloat16 if name == 'llama' else torch.float32).save_pretrained(folder)
  (folder / 'generation_config.json').unlink(missing_ok=True)
  tiny_pretrained.WriteTokenizer(name, folder)
  files = 'config.json', 'model.safetensors'
  return {x: np.frombuffer((folder / x).read_bytes(), np.uint8) for x in files}


def Record(source, is_tiny):
  config = transformers.AutoConfig.from_pretrained(source)
  (kind,) = config.architectures
  model = (
    getattr(transformers, kind).from_pretrained(source, dtype=torch.float32).eval()
  )
  if config.model_type == 'whisper':
    return _Whisper(source, model, is_tiny)
  loader = (
    transformers.PreTrainedTokenizerFast if is_tiny else transformers.AutoTokenizer
  )
  tokenizer = loader.from_pretrained(source)
  tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
  batch = tokenizer(tiny_pretrained.TEXTS, padding=True, return_tensors='pt')
  batch.pop('token_type_ids', None)
  found = {name: x.numpy().astype(np.int32) for name, x in batch.items()}
  is_real = batch.attention_mask.bool()
  greedy = {'max_new_tokens': 20, 'do_sample': False, 'num_beams': 1}
  if kind.endswith('Classification'):
    return found | {'logits': model(**batch).logits.numpy()}
  if kind == 'BertModel':  # Pooled as the model's card says.
    total = (model(**batch).last_hidden_state * is_real[..., None]).sum(1)
    return found | {'embedding': torch.nn.functional.normalize(total).numpy()}
  if config.model_type == 't5':
    logits = model(**batch, labels=batch.input_ids).logits
    prompt = tokenizer(chats.T5_PROMPT, return_tensors='pt')
    ids = model.generate(**prompt, **greedy)[0, 1:]
    found['greedy'] = tokenizer.decode(
      ids[ids != 1], clean_up_tokenization_spaces=False
    )
  else:
    logits = model(**batch).logits
  if kind.endswith('MaskedLM') and not is_tiny:
    found['pair'] = tokenizer(*tiny_pretrained.TEXTS[1:]).input_ids
    masked = tokenizer(
      f'Paris is the {tokenizer.mask_token} of France.', return_tensors='pt'
    )
    best = model(masked.input_ids).logits[masked.input_ids == tokenizer.mask_token_id]
    found['filled'] = tokenizer.decode(best.argmax(-1)).strip()
  if kind.endswith('CausalLM'):
    prompt = tokenizer(tiny_pretrained.TEXTS[1], return_tensors='pt')
    found['greedy'] = model.generate(
      prompt.input_ids, **greedy, eos_token_id=None
    ).numpy()
    asked = tokenizer.apply_chat_template(
      chats.QUESTION, add_generation_prompt=True, return_tensors='pt'
    ).input_ids
    reply = model.generate(asked, **greedy)[0, asked.shape[1] :]
    found['reply'] = tokenizer.decode(reply, skip_special_tokens=True)
    found['chats'] = ChatIds(source)
  return found | {'logits': tiny_pretrained.Summary(logits[is_real]).astype(np.float32)}


def ChatIds(source):
  """By tokenizer.json: AutoTokenizer leaves out SmolLM2's step that splits digits off."""
  tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
  ids = [tokenizer.apply_chat_template(x).input_ids for x in chats.CONVERSATIONS]
  return json.dumps(ids)


def _Whisper(source, model, is_tiny):
  samples = (
    tiny_pretrained.Chirp() if is_tiny else soundfile.read(_CLIP, dtype='float32')[0]
  )
  sizes = {'feature_size': 10, 'chunk_length': 1} if is_tiny else {}
  features = transformers.WhisperFeatureExtractor(**sizes)(
    samples, sampling_rate=16000, return_tensors='pt'
  ).input_features
  out = model.generate(features, return_dict_in_generate=True, max_new_tokens=20)
  logits = model(features, decoder_input_ids=out.sequences).logits[0]
  return {
    'greedy': out.sequences.numpy(),
    'logits': tiny_pretrained.Summary(logits).astype(np.float32),
  }


def PreferenceLoss(source, folder):
  """TRL's loss for a model whose last norm has grown by half since its reference."""
  model, reference = (
    transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for _ in range(2)
  )
  model.model.norm.weight.data *= 1.5
  tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
  tokenizer.chat_template = chats.UNSPACED_TEMPLATE
  roles = {'prompt': 'user', 'chosen': 'assistant', 'rejected': 'assistant'}
  rows = [
    {key: [{'role': roles[key], 'content': text}] for key, text in pair.items()}
    for pair in chats.PAIRS
  ]
  trainer = trl.DPOTrainer(
    model,
    reference,
    args=trl.DPOConfig(folder, beta=0.1, use_cpu=True, bf16=False, report_to='none'),
    train_dataset=datasets.Dataset.from_list(rows),
    processing_class=tokenizer,
  )
  batch = trainer.data_collator(list(trainer.train_dataset))
  return trainer.compute_loss(trainer.model.eval(), batch).numpy()


def Main():
  arrays = {}
  with tempfile.TemporaryDirectory() as top, torch.no_grad():
    for name in _TINY:
      found = WriteTiny(name, folder := pathlib.Path(top, name)) | Record(
        str(folder), True
      )
      arrays |= {f'{name}:{key}': x for key, x in found.items()}
    arrays['llama:dpo'] = PreferenceLoss(f'{top}/llama', f'{top}/dpo')
    for source in _REAL:
      arrays |= {f'{source}:{key}': x for key, x in Record(source, False).items()}
  versions = ', '.join(
    f'{m.__name__} {m.__version__}' for m in (transformers, trl, torch)
  )
  np.savez_compressed(tiny_pretrained.FAMILIES_FILE, versions=versions, **arrays)


if __name__ == '__main__':
  Main()
