"""Loads exports in transformers, and saves what they give beside each.

test_exporting.py runs it, in the environment that `make test-peers` makes.
"""

import json
import pathlib
import sys

import numpy as np
import peft
import sentence_transformers
import torch
import transformers

_ADAPTED = {
  'CAUSAL_LM': peft.AutoPeftModelForCausalLM,
  'SEQ_2_SEQ_LM': peft.AutoPeftModelForSeq2SeqLM,
  'SEQ_CLS': peft.AutoPeftModelForSequenceClassification,
  None: peft.AutoPeftModel,
}


def Load(folder):
  if (folder / 'adapter_config.json').exists():
    settings = json.loads((folder / 'adapter_config.json').read_text())
    return _ADAPTED[settings['task_type']].from_pretrained(folder, dtype=torch.float32)
  (kind,) = transformers.AutoConfig.from_pretrained(folder).architectures
  model, report = getattr(transformers, kind).from_pretrained(
    folder, dtype=torch.float32, output_loading_info=True
  )
  # A sentence encoder has no use for the pooler that a BertModel always has.
  problems = [x for xs in report.values() for x in xs if not x.startswith('pooler.')]
  assert not problems, report
  return model


def Outputs(folder, asked):
  if (folder / 'modules.json').exists():
    encoder = sentence_transformers.SentenceTransformer(str(folder))
    return {'embedding': encoder.encode(asked['texts'])}
  model = Load(folder).eval()
  tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
  feeds = {name: torch.tensor(x) for name, x in asked['feeds'].items()}
  found = {'ids': json.dumps(tokenizer(asked['texts']).input_ids)}
  if 'samples' in feeds:
    features = transformers.AutoProcessor.from_pretrained(folder).feature_extractor
    samples = feeds.pop('samples').numpy()
    feeds |= features(samples, sampling_rate=16000, return_tensors='pt')
    ids = model.generate(input_features=feeds['input_features'])
    found['answer'] = tokenizer.decode(ids[0], skip_special_tokens=True)
  elif 'messages' in asked:
    prompt = tokenizer.apply_chat_template(
      asked['messages'], add_generation_prompt=True, return_tensors='pt'
    )
    ids = model.generate(**prompt, max_new_tokens=20, do_sample=False)
    new = ids[0, prompt.input_ids.shape[1] :]
    found['answer'] = tokenizer.decode(new, skip_special_tokens=True)
  elif 'decoder_input_ids' in feeds:
    prompt = tokenizer(asked['texts'][1], return_tensors='pt')
    ids = model.generate(**prompt, max_new_tokens=20)
    found['answer'] = tokenizer.decode(ids[0], skip_special_tokens=True)
  return found | {'logits': model(**feeds).logits.numpy()}


if __name__ == '__main__':
  torch.set_grad_enabled(False)
  for line in sys.stdin:
    folder, asked = json.loads(line)
    try:
      np.savez(f'{folder}.npz', **Outputs(pathlib.Path(folder), asked))
      print(json.dumps(None), flush=True)
    except Exception as e:
      print(json.dumps(repr(e)), flush=True)
