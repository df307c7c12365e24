"""Tiny random models in Hugging Face's format, and the inputs that they are tried on."""

import json
import pathlib

import numpy as np
import safetensors.numpy

TEXTS = [
  'The quick brown fox jumps over the lazy dog, and then it sleeps.',
  'Paris is nice.',
  'Naïve café: 42 ways!',
]
D, HIDDEN, POSITIONS = 8, 32, 80


def _Write(folder, config, shapes, tokenizer):
  folder.mkdir(parents=True)
  rng = np.random.RandomState(0)
  tensors = {k: rng.normal(0, 0.3, s).astype(np.float32) for k, s in shapes.items()}
  for name, x in tensors.items():
    x += name.endswith('.weight') and x.ndim == 1  # The scale of a norm.
  safetensors.numpy.save_file(tensors, folder / 'model.safetensors', {'format': 'pt'})
  (folder / 'config.json').write_text(json.dumps(config))
  (folder / 'tokenizer.json').write_text(json.dumps(tokenizer))
  return str(folder)


def _Tokenizer(pieces, specials, model, **parts):
  vocab = {piece: i for i, piece in enumerate(pieces)}
  flags = dict.fromkeys(('single_word', 'lstrip', 'rstrip', 'normalized'), False)
  added = [{'id': vocab[s], 'content': s, 'special': True, **flags} for s in specials]
  model = model | {'vocab': vocab}
  return {'version': '1.0', 'added_tokens': added, 'model': model, **parts}


def _Affine(name, *shape, width=D):
  return {f'{name}.weight': shape, f'{name}.bias': (width,)}


def WriteGpt2(folder):
  byte_codes = [*range(33, 127), *range(161, 173), *range(174, 324)]
  pieces = [*map(chr, byte_codes), '<|endoftext|>']
  level = {'type': 'ByteLevel', 'add_prefix_space': False, 'trim_offsets': True}
  model = {'type': 'BPE', 'merges': []}
  tokenizer = _Tokenizer(pieces, pieces[-1:], model, pre_tokenizer=level, decoder=level)
  shapes = {'wte.weight': (len(pieces), D), 'wpe.weight': (POSITIONS, D)}
  shapes |= _Affine('ln_f', D)
  for h in ('h.0', 'h.1'):
    shapes |= _Affine(f'{h}.ln_1', D) | _Affine(f'{h}.ln_2', D)
    shapes |= _Affine(f'{h}.attn.c_attn', D, 3 * D, width=3 * D)
    shapes |= _Affine(f'{h}.attn.c_proj', D, D)
    shapes |= _Affine(f'{h}.mlp.c_fc', D, HIDDEN, width=HIDDEN)
    shapes |= _Affine(f'{h}.mlp.c_proj', HIDDEN, D)
  config = {
    'model_type': 'gpt2',
    'vocab_size': len(pieces),
    'n_positions': POSITIONS,
    'n_embd': D,
    'n_layer': 2,
    'n_head': 2,
    'bos_token_id': 256,
    'eos_token_id': 256,
  }
  shapes = {f'transformer.{name}': shape for name, shape in shapes.items()}
  return _Write(folder, config, shapes, tokenizer)


def WriteBert(folder):
  letters = 'abcdefghijklmnopqrstuvwxyz'
  pieces = ['[PAD]', '[UNK]', '[CLS]', '[SEP]', '[MASK]', *'.,[]', *letters]
  pieces += [f'##{letter}' for letter in letters]
  steps = dict.fromkeys(('clean_text', 'handle_chinese_chars', 'lowercase'), True)
  model = {'type': 'WordPiece', 'unk_token': '[UNK]', 'max_input_chars_per_word': 100}
  tokenizer = _Tokenizer(
    pieces,
    pieces[:5],
    model | {'continuing_subword_prefix': '##'},
    normalizer={'type': 'BertNormalizer', 'strip_accents': None, **steps},
    pre_tokenizer={'type': 'BertPreTokenizer'},
    decoder={'type': 'WordPiece', 'prefix': '##', 'cleanup': True},
  )
  shapes = {
    f'bert.embeddings.{name}_embeddings.weight': (rows, D)
    for name, rows in (
      ('word', len(pieces)),
      ('position', POSITIONS),
      ('token_type', 2),
    )
  }
  shapes |= _Affine('bert.embeddings.LayerNorm', D) | _Affine('bert.pooler.dense', D, D)
  for h in ('bert.encoder.layer.0', 'bert.encoder.layer.1'):
    for name in ('self.query', 'self.key', 'self.value', 'output.dense'):
      shapes |= _Affine(f'{h}.attention.{name}', D, D)
    shapes |= _Affine(f'{h}.attention.output.LayerNorm', D)
    shapes |= _Affine(f'{h}.intermediate.dense', HIDDEN, D, width=HIDDEN)
    shapes |= _Affine(f'{h}.output.dense', D, HIDDEN)
    shapes |= _Affine(f'{h}.output.LayerNorm', D)
  shapes |= _Affine('cls.predictions.transform.dense', D, D)
  shapes |= _Affine('cls.predictions.transform.LayerNorm', D)
  shapes['cls.predictions.bias'] = (len(pieces),)
  config = {
    'model_type': 'bert',
    'vocab_size': len(pieces),
    'max_position_embeddings': POSITIONS,
    'hidden_size': D,
    'intermediate_size': HIDDEN,
    'num_hidden_layers': 2,
    'num_attention_heads': 2,
  }
  return _Write(folder, config, shapes, tokenizer)


CHAT_TEMPLATE = (
  "{% for m in messages %}<|im_start|>{{ m['role'][0] }}\n{{ m['content'] | trim }}"
  '<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>a\n{% endif %}'
)
FAMILIES_FILE = pathlib.Path(__file__).parent / 'tasks/pretrained/families.npz'
_WHISPER = 'endoftext startoftranscript en de translate transcribe notimestamps'


def WriteTokenizer(name, folder):
  """One id a byte, and the special tokens of the family in `name`. Returns their count."""
  folder.mkdir(parents=True, exist_ok=True)
  pieces = [*map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])]
  settings, before, after = {'tokenizer_class': 'PreTrainedTokenizerFast'}, [], []
  if 'bert' in name:
    specials = ['<s>', '<pad>', '</s>', '<unk>', '<mask>']
    keys = ['cls_token', 'pad_token', 'sep_token', 'unk_token', 'mask_token']
    settings |= zip(keys, specials, strict=True)
    before, after = ['<s>'], ['</s>']
  elif 't5' in name:
    specials, after = ['<pad>', '</s>', '<unk>'], ['</s>']
    settings |= zip(['pad_token', 'eos_token', 'unk_token'], specials, strict=True)
  elif 'whisper' in name:
    specials = [f'<|{word}|>' for word in _WHISPER.split()]
    settings['eos_token'] = specials[0]
    generation = {
      'decoder_start_token_id': 257,
      'eos_token_id': 256,
      'pad_token_id': 256,
      'is_multilingual': True,
      'lang_to_id': {'<|en|>': 258, '<|de|>': 259},
      'task_to_id': {'translate': 260, 'transcribe': 261},
      'no_timestamps_token_id': 262,
      'suppress_tokens': [*range(94, 220), *range(221, 256), *range(257, 263)],
      'begin_suppress_tokens': [220, 256],
      'max_length': 32,
    }
    (folder / 'generation_config.json').write_text(json.dumps(generation))
  else:
    specials = ['<|endoftext|>', '<|im_start|>', '<|im_end|>']
    settings |= {'eos_token': '<|im_end|>', 'chat_template': CHAT_TEMPLATE}
  pieces = pieces + specials if 'whisper' in name else specials + pieces
  level = {'type': 'ByteLevel', 'add_prefix_space': False, 'trim_offsets': True}
  model = {'type': 'BPE', 'merges': []}
  tokenizer = _Tokenizer(pieces, specials, model, pre_tokenizer=level, decoder=level)
  single = [{'SpecialToken': {'id': s, 'type_id': 0}} for s in before + after]
  single.insert(len(before), {'Sequence': {'id': 'A', 'type_id': 0}})
  tokenizer['post_processor'] = {
    'type': 'TemplateProcessing',
    'single': single,
    'pair': [*single, {'Sequence': {'id': 'B', 'type_id': 0}}],
    'special_tokens': {
      s: {'id': s, 'ids': [pieces.index(s)], 'tokens': [s]} for s in before + after
    },
  }
  (folder / 'tokenizer.json').write_text(json.dumps(tokenizer))
  (folder / 'tokenizer_config.json').write_text(json.dumps(settings))
  return len(pieces)


def WriteRecorded(name, folder):
  """Writes a tiny model again as transformers wrote it for record_families.py."""
  WriteTokenizer(name, folder)
  with np.load(FAMILIES_FILE) as recorded:
    for file in 'config.json', 'model.safetensors':
      (folder / file).write_bytes(recorded[f'{name}:{file}'].tobytes())
  return str(folder)


def Chirp(seconds=0.8):
  time = np.arange(int(16000 * seconds)) / 16000
  return (0.3 * np.sin(2 * np.pi * (200 + 2000 * time) * time)).astype(np.float32)


def Summary(logits):
  """Twelve evenly spaced logits of each position, the largest, and their log-sum-exp."""
  logits = np.asarray(logits, np.float64)
  columns = np.linspace(0, logits.shape[-1] - 1, 12).astype(int)
  whole = [logits.max(-1), np.logaddexp.reduce(logits, -1)]
  return np.concatenate([logits[..., columns], np.stack(whole, -1)], -1)
