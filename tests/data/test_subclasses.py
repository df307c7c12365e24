"""Inputs of other fields, each a short subclass of RecordInput."""

import numpy as np
import pytest

import pages
from lingo import data, errors, text
from lingo.data import report


def Source(pattern, **fields):
  return data.SimpleDataSource.Params().Set(file_pattern=pattern, **fields)


def test_the_example_in_the_docs(tmp_path):
  (tmp_path / 'train.csv').write_text('Stars;Text\n5;very good\n1;bad\n')
  p = pages.RunSection('extending.md', 'An input', tmp_path)['p']
  p.datadir = str(tmp_path)
  examples = report.Describe(p.Instantiate(), 0, 1)['examples']
  assert {e['origin']: e['features'] for e in examples} == {
    'train.csv:2': {'ids': 'very good', 'label': 4},
    'train.csv:3': {'ids': 'bad', 'label': 0},
  }


class Pairs(data.RecordInput):
  def _Features(self):
    return dict.fromkeys(
      ['src', 'tgt'], data.Feature(np.int32, (None,), is_tokens=True)
    )

  def _Examples(self, record):
    src, tgt = ([*self.tokenizer.Encode(side), 2] for side in record.value)
    yield {'src': src, 'tgt': tgt}


def test_translation_pairs_waste_little(shared_data):
  p = Pairs.Params().Set(
    datadir=str(shared_data / 'multi30k'),
    file_datasource=Source('train.en.gz|train.de.gz'),
    tokenizer=text.WpmTokenizer.Params(),
    token_budget=2048,
  )
  generator = p.Instantiate()
  figures = report.Describe(generator, 0, 300)
  print(figures | {'examples': 0})
  assert figures['padding_waste'] < 0.17 and figures['unknown_rate'] == 0
  delivery = next(generator.TrainBatches())
  assert delivery.num_tokens == (delivery.batch.tgt_paddings == 0).sum()


class Clips(data.RecordInput):
  def _Features(self):
    return {
      'frames': data.Feature(np.float32, (None, 2)),
      'labels': data.Feature(np.int32, (None,), pad_to=3),
      'name': data.Feature(bytes),
    }

  def _Examples(self, record):
    frames = np.frombuffer(record.value, np.uint8).reshape(-1, 2)
    yield {'frames': frames, 'labels': [7], 'name': record.file}


def test_frames_strings_and_a_sequence_of_its_own_width(tmp_path):
  (tmp_path / 'é.raw').write_bytes(bytes(range(4)))
  p = Clips.Params().Set(
    datadir=str(tmp_path), file_datasource=Source('bytes:*.raw'), batch_size=2
  )
  (batch,) = p.Instantiate().EvalBatches()
  assert batch.name.tolist() == ['é.raw'.encode(), b'']
  assert batch.frames.tolist() == [[[0, 1], [2, 3]], [[0, 0], [0, 0]]]
  assert batch.labels_paddings.tolist() == [[0, 1, 1], [1, 1, 1]]
  (tmp_path / 'odd.raw').write_bytes(b'abc')
  with pytest.raises(errors.DataError, match=r'odd.raw:1: cannot reshape'):
    p.Instantiate().Fit()
