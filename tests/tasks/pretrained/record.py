"""Records transformers.npz. It needs torch and transformers, which the tests do not.

PYTHONPATH=tests python tests/tasks/pretrained/record.py
"""

import pathlib
import tempfile

import numpy as np
import torch
import transformers

import tiny_pretrained


def Record(source):
  tokenizer = transformers.AutoTokenizer.from_pretrained(source)
  is_bert = 'bert-' in source.rpartition('/')[2]
  tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
  texts = tiny_pretrained.TEXTS
  pairs = [['Yes.', 'It is in France.', 'No']] if is_bert else []
  batch = tokenizer(texts, *pairs, padding=True, return_tensors='pt')
  auto = (
    transformers.AutoModelForMaskedLM if is_bert else transformers.AutoModelForCausalLM
  )
  model = auto.from_pretrained(source).eval()
  found = {name: x.numpy().astype(np.int32) for name, x in batch.items()}
  logits = model(**batch).logits[batch.attention_mask.bool()]
  found['logits'] = tiny_pretrained.Summary(logits).astype(np.float32)
  if is_bert:
    encoder = transformers.AutoModel.from_pretrained(source).eval()
    found['pooled'] = encoder(**batch).pooler_output[:, :8].numpy()
  else:
    model.generation_config.eos_token_id = None
    prompt = tokenizer(texts[1], return_tensors='pt')
    found['greedy'] = model.generate(
      **prompt, max_new_tokens=20, do_sample=False
    ).numpy()
  return found


def Main():
  with tempfile.TemporaryDirectory() as folder, torch.no_grad():
    sources = [
      tiny_pretrained.WriteBert(pathlib.Path(folder, 'bert-tiny')),
      tiny_pretrained.WriteGpt2(pathlib.Path(folder, 'gpt2-tiny')),
      'google-bert/bert-base-uncased',
      'distilbert/distilgpt2',
      'openai-community/gpt2',
    ]
    arrays = {
      f'{source.rpartition("/")[2]}:{name}': x
      for source in sources
      for name, x in Record(source).items()
    }
  versions = f'transformers {transformers.__version__}, torch {torch.__version__}'
  path = pathlib.Path(__file__).with_name('transformers.npz')
  np.savez_compressed(path, versions=versions, **arrays)


if __name__ == '__main__':
  Main()
