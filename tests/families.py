"""For each task family, made-up data and the settings of a tiny model."""

import dataclasses
import itertools
import json
import random
from collections.abc import Callable

import numpy as np
import soundfile
from PIL import Image

import lingo
import tiny_pretrained
import toys

_WORDS = {'red': 'rot', 'blue': 'blau', 'cat': 'Katze', 'dog': 'Hund', 'runs': 'rennt'}


def _Text(folder):
  toys.WriteCorpus(folder / 'train.txt', 60)
  return ['the cat']


def _Pairs(folder):
  rng = random.Random(0)
  rows = [rng.choices(list(_WORDS), k=rng.randint(2, 4)) for _ in range(80)]
  (folder / 'train.en').write_text(''.join(' '.join(r) + '\n' for r in rows))
  (folder / 'train.de').write_text(
    ''.join(' '.join(map(_WORDS.get, r)) + '\n' for r in rows)
  )
  return ['red cat runs']


def _Tones(folder):
  hertz = {'a': 500, 'b': 1200, 'c': 2500}
  words = [''.join(w) for w in itertools.permutations(hertz, 2)]
  for word in words:
    waves = [0.3 * np.sin(2 * np.pi * hertz[c] * np.arange(1600) / 16000) for c in word]
    soundfile.write(folder / f'{word}.wav', np.concatenate(waves), 16000)
  for split in 'train', 'dev':
    rows = ''.join(f'{w}.wav,{w}\n' for w in words)
    (folder / f'{split}.csv').write_text(f'path,transcript\n{rows}')
  return ['{data}/ab.wav']


def _Bars(folder):
  for i in range(42):
    pixels = np.full([8, 8], i, np.uint8)
    pixels[3 * (i % 3)] = 255
    file = folder / 'train' / ('top', 'middle', 'low')[i % 3] / f'{i:02}.png'
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file)
  return ['{data}/train/top/00.png']


def _Gpt2(folder):
  tiny_pretrained.WriteGpt2(folder / 'model')
  return _Text(folder)


def _Reviews(folder):
  tiny_pretrained.WriteBert(folder / 'model')
  rows = 'aaa a,good\n"zz, z",bad\nzzz,bad\na a,good\nab z,good\n' * 10
  (folder / 'train.csv').write_text(f'text,label\n{rows}')
  return ['aaa']


def _Masked(folder):
  tiny_pretrained.WriteBert(folder / 'model')
  toys.WriteCorpus(folder / 'train.txt', 60)
  return ['the [MASK]']


def _WriteLines(path, records):
  path.write_text(''.join(json.dumps(record) + '\n' for record in records))


def _Chats(folder):
  tiny_pretrained.WriteRecorded('llama', folder / 'model')
  rows = [{'prompt': a, 'completion': b} for a, b in _WORDS.items()]
  _WriteLines(folder / 'train.jsonl', rows * 4)
  _WriteLines(folder / 'dev.jsonl', rows)
  return ['red']


def _Preferences(folder):
  lines = _Chats(folder)
  rows = [{'prompt': a, 'chosen': b, 'rejected': a} for a, b in _WORDS.items()]
  _WriteLines(folder / 'train.jsonl', rows * 4)
  _WriteLines(folder / 'dev.jsonl', rows)
  return lines


def _T5(folder):
  tiny_pretrained.WriteRecorded('flan-t5', folder / 'model')
  rows = [{'source': a, 'target': b} for a, b in _WORDS.items()]
  _WriteLines(folder / 'train.jsonl', rows * 4)
  _WriteLines(folder / 'dev.jsonl', rows)
  return ['red']


def _Tagged(folder):
  tiny_pretrained.WriteBert(folder / 'model')
  rng = random.Random(0)
  rows = [
    {
      'tokens': words,
      'tags': ['B-C' if word in ('red', 'blue') else 'O' for word in words],
      'size': list(map(len, words)),
    }
    for words in (rng.choices(list(_WORDS), k=rng.randint(1, 4)) for _ in range(60))
  ]
  _WriteLines(folder / 'train.jsonl', rows)
  _WriteLines(folder / 'dev.jsonl', rows[:9])
  return ['red cat runs']


def _Whisper(folder):
  tiny_pretrained.WriteRecorded('whisper', folder / 'model')
  return _Tones(folder)


@dataclasses.dataclass(frozen=True)
class Family:
  """`write(folder)` makes the data, and returns lines to predict. `{data}` is that folder."""

  model: str
  write: Callable
  settings: str
  options: dict = dataclasses.field(default_factory=dict)

  def Overrides(self, folder):
    common = 'task.train.plan.xla=False task.train.summary_interval_steps=1'
    return [s.format(data=folder) for s in f'{self.settings} {common}'.split()]


_SMALL = 'NUM_LAYERS=1 MODEL_DIM=8 NUM_HEADS=2 WARMUP_STEPS=2'
_TAGGING = f'{_SMALL} VOCAB_SIZE=40 MAX_LENGTH=16 TOKEN_BUDGET=128'
_GREEDY = {'temperature': 0, 'max_length': 6}

FAMILIES = {
  'lm': Family(
    'lm.text.Tiny',
    _Text,
    f'{_SMALL} VOCAB_SIZE=48 SEQ_LEN=12 BATCH_SIZE=4 task.train.ema_decay=0.9',
    _GREEDY,
  ),
  'mt': Family(
    'mt.text.Tiny',
    _Pairs,
    f'{_SMALL} HIDDEN_DIM=16 VOCAB_SIZE=40 MAX_LENGTH=16 BATCH_TOKENS=64',
    {'max_length': 6},
  ),
  'asr': Family(
    'asr.audio.Conformer',
    _Tones,
    f'{_SMALL} NUM_BINS=10 KERNEL_SIZE=3 BATCH_FRAMES=100 input.num_buckets=1',
  ),
  'image': Family(
    'image.mnist.LeNet5',
    _Bars,
    'IMAGE_SHAPE=(8,8,1) BATCH_SIZE=8 task.hidden.hidden_layer_dims=[4] '
    'task.stack[0].filter_shape=(3,3,1,2) task.stack[2].filter_shape=(3,3,2,2) '
    '--precision=fp16-o2',
  ),
  'gpt2': Family(
    'lm.gpt2.FineTune', _Gpt2, 'PRETRAINED={data}/model SEQ_LEN=16 LORA_RANK=2', _GREEDY
  ),
  'classifier': Family(
    'bert.text.Classifier',
    _Reviews,
    'PRETRAINED={data}/model MAX_LENGTH=8 TOKEN_BUDGET=64',
  ),
  'masked': Family(
    'bert.text.MaskedLm',
    _Masked,
    'PRETRAINED={data}/model MAX_LENGTH=48 TOKEN_BUDGET=192',
  ),
}

# These have no stored runs of a release. Most start from models that transformers wrote.
RECORDED = {
  'tagger': Family(
    'bert.text.Tagger', _Tagged, 'PRETRAINED={data}/model MAX_LENGTH=16'
  ),
  'tagging': Family('tagging.text.Tiny', _Tagged, _TAGGING),
  'joint': Family(
    'tagging.text.Joint',
    _Tagged,
    f"{_TAGGING} TAG_COLUMNS=('tags','size')",
    {'task': 'tags'},
  ),
  'chat': Family(
    'lm.chat.FineTune', _Chats, 'PRETRAINED={data}/model SEQ_LEN=48', _GREEDY
  ),
  'preferences': Family(
    'lm.chat.Preferences',
    _Preferences,
    'PRETRAINED={data}/model SEQ_LEN=24 BATCH_TOKENS=96 LORA_RANK=2 input.num_buckets=1',
    _GREEDY,
  ),
  't5': Family(
    'mt.t5.FineTune',
    _T5,
    'PRETRAINED={data}/model MAX_LENGTH=16 BATCH_TOKENS=64 PREFIX=de: input.num_buckets=1',
  ),
  'whisper': Family('asr.whisper.FineTune', _Whisper, 'PRETRAINED={data}/model'),
}


def Perturbed(folder, key, *changes, model=None, write=True):
  """A run whose trainable weights, adapters included, have left their initial values."""
  family = (FAMILIES | RECORDED)[key]
  if write:
    family.write(folder)
  settings = [x for x in family.Overrides(folder) if 'ema_decay' not in x]
  session = lingo.Session(
    model or family.model,
    folder / 'run',
    datadir=folder,
    overrides=[*settings, *changes],
  )
  rng = np.random.RandomState(0)
  for weight in session.task.Weights():
    if weight.trainable:
      weight.variable.assign_add(
        rng.normal(0, 0.1, weight.shape).astype(weight.dtype.as_numpy_dtype)
      )
  session.Save()
  return session
