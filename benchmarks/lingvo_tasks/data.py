"""Writes Multi30k and the spoken digits in the formats that Lingvo's tasks read."""

import collections
import gzip
import shutil

import tensorflow as tf

from lingo import text
from lingo.tools import create_asr_features

_SPLITS = {'train': 'train', 'val': 'val', 'test': 'test_2016_flickr'}


def _Lines(path):
  with gzip.open(path, 'rt', encoding='utf-8') as file:
    return [' '.join(line.split()) for line in file]


def _Pair(source, target):
  example = tf.train.Example()
  feature = example.features.feature
  feature['source_id'].int64_list.value.extend([*source, 2])
  feature['source_padding'].float_list.value.extend([0] * (len(source) + 1))
  feature['target_id'].int64_list.value.extend([1, *target])
  feature['target_label'].int64_list.value.extend([*target, 2])
  feature['target_padding'].float_list.value.extend([0] * (len(target) + 1))
  feature['target_weight'].float_list.value.extend([1] * (len(target) + 1))
  return example.SerializeToString()


def Write(shared, out):
  out.mkdir(parents=True)
  vocab = shutil.copy(shared / 'lingvo/wpm-ende-2k.voc', out)
  pieces = text.WpmTokenizer.Params().Set(vocab_filepath=vocab).Instantiate()
  for split, name in _SPLITS.items():
    sides = [_Lines(shared / f'multi30k/{name}.{side}.gz') for side in ('en', 'de')]
    (out / f'{split}.txt').write_text('\n'.join(sides[0]) + '\n')
    with tf.io.TFRecordWriter(f'{out}/{split}.tfrecords') as writer:
      for pair in zip(*sides, strict=True):
        writer.write(_Pair(*map(pieces.Encode, pair)))
  counts = collections.Counter((out / 'train.txt').read_text().split())
  words = ['<epsilon>', '<S>', '</S>', '<UNK>', *dict(counts.most_common(4092))]
  (out / 'words.txt').write_text(''.join(f'{x}\t{i}\n' for i, x in enumerate(words)))
  for split in 'train', 'test':
    transcripts = f'--transcripts={shared}/fsdd/{split}.csv'
    create_asr_features.Main(
      [f'{shared}/fsdd/recordings.tar.gz', transcripts, f'--out={out}/{split}.digits']
    )
