import gzip
import struct

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

from lingo import core, errors
from lingo.data import files, records


@pytest.fixture
def read(tmp_path):
  def Read(pattern, *contents, **options):
    for name, content in zip(pattern.split('|'), contents, strict=False):
      content = content.encode() if isinstance(content, str) else content
      (tmp_path / name).write_bytes(
        gzip.compress(content) if name.endswith('.gz') else content
      )
    file_set = files.FileSet((pattern,), files.ReadOptions(**options), str(tmp_path))
    return [record.value for record in records.ReadRecords(file_set)]

  return Read


ROWS = [{'text': 'a, "b"; c', 'label': '1'}, {'text': 'd', 'label': '0'}]


@pytest.mark.parametrize('columns', [(), ('text', 'label')])
@pytest.mark.parametrize(
  'name, content',
  [
    ('t.csv', 'text,label\n"a, ""b""; c",1\nd,0\n'),
    ('t.csv.gz', '\ufeffText; LABEL \r\n"a, ""b""; c";1\r\n;\r\n\r\nd;0'),
    ('t.csv', 'sep=;\nMy "data, v2\n\nlabel;text\n1;"a, ""b""; c"\n0;d\n'),
    ('t.csv', 'Title,,\ntext,label,\n"a, ""b""; c",1,\ntext,label,\nd,0,\n'),
    ('t.csv', 'text\tlabel\n"a, ""b""; c"\t1\nd\t0\n'),
    ('t.tsv', 'text\tlabel\na, "b"; c\t1\nd\t0\n'),
    ('t.tsv', '"text"\t"label"\n"a, ""b""; c"\t1\n"d"\t"0"\n'),
    (
      't.jsonl.gz',
      '{"text": "a, \\"b\\"; c", "label": "1"}\n\n{"text": "d", "label": "0"}',
    ),
  ],
)
def test_tables_as_people_save_them(read, name, content, columns):
  assert read(name, content, columns=columns) == ROWS


def test_table_corners(read):
  assert read('t.csv', 'text\n"two\n\nlines"\n') == [{'text': 'two\n\nlines'}]
  assert read('t.tsv', 'a\tb\n"open\tx\n"whole"\ty\n') == [
    {'a': '"open', 'b': 'x'},
    {'a': '"whole"', 'b': 'y'},
  ]
  assert read('t.tsv', 'a\tb\n"1\t2"\tx\ny\t"3\n4"\n"5\t6\n7"\t8') == [
    {'a': '1\t2', 'b': 'x'},
    {'a': 'y', 'b': '3\n4'},
    {'a': '"5', 'b': '6'},
    {'a': '7"', 'b': '8'},
  ]
  assert read('t.csv', 'text\na;b\nc;d\n', columns=('text',))[0] == {'text': 'a;b'}
  for has_header, content in [
    (False, 'x\ty\n'),
    (None, 'x\ty\n'),
    (None, 'B\tA\ny\tx\n'),
  ]:
    got = read('t.tsv', content, columns=('a', 'b'), has_header=has_header)
    assert got == [{'a': 'x', 'b': 'y'}]
  assert read('t.jsonl', '{"Text": "a", "n": 1}', columns=('text',)) == [{'text': 'a'}]


@pytest.mark.parametrize(
  'name, content, message',
  [
    (
      't.csv',
      'txt,label\na,1\n',
      r"t.csv:1: there is no column 'text'. Did you mean 'txt'",
    ),
    ('t.csv', 'text,label\na,1\nb,c,1\n', 't.csv:3: has 3 columns, not 2'),
    ('t.csv', 'text,label\na,1\n"b,1\nc,1\n', 't.csv:3: a quoted value is not closed'),
    ('t.csv', 'text,Text\na,b\n', 'two columns'),
    ('t.jsonl', '{"text": "a"}\n{"text": \n', 't.jsonl:2: not JSON'),
    ('t.jsonl', '{"text": "\\ud800"}', 't.jsonl:1: not JSON'),
    ('t.jsonl', '[1]', 't.jsonl:1: .*one object'),
    ('t.jsonl', '{"body": "a"}', "t.jsonl:1: there is no key 'text'"),
  ],
)
def test_bad_tables(read, name, content, message):
  with pytest.raises(errors.DataError, match=message):
    read(name, content, columns=('text',))


@pytest.mark.parametrize(
  'left, right',
  [
    ('a\u2028\nb\n', 'A\nB'),
    ('a\u2028\n\nb\n\n\n', 'A\n \nB\n'),
    ('\na\u2028\n\nb\n', 'A\r\nB\r\n'),
    ('a\u2028\nuntranslated\nb\n', 'A\n\nB\n'),
  ],
)
def test_parallel_files_stay_aligned(read, left, right):
  assert read('en|de.gz', left, right) == [('a\u2028', 'A'), ('b', 'B')]


def test_parallel_files_that_cannot_be_aligned(read):
  with pytest.raises(errors.DataError, match=r'en has 3 lines, .*de has 2 lines'):
    read('en|de', 'a\nb\nc\n', 'A\nB\n\n')
  with pytest.raises(errors.DataError, match=r'en:2: .*aligned in two ways'):
    read('en|de', 'a\n\nb\nc\n', 'A\nB\n\nC\n')


def test_tfrecords(read, tmp_path):
  with tf.io.TFRecordWriter(str(tmp_path / 'made')) as writer:
    writer.write(b'first')
    writer.write(b'second')
  good = (tmp_path / 'made').read_bytes()
  for name in ('r.tfrecord', 'r.tfrecords-00000-of-00001', 'r.tfrecord.gz'):
    assert read(name, good) == [b'first', b'second']
  for content, message in [
    (good[:-3], 'record 2 is cut short'),
    (good[:25], 'record 2 is cut short'),
    (good.replace(b'second', b'secomd'), 'record 2 fails its checksum'),
    (struct.pack('<Q', 1 << 40) + good[8:], 'record 1 claims .* past the limit'),
  ]:
    with pytest.raises(errors.DataError, match=message):
      read('r.tfrecord', content)


def test_arrays(read, tmp_path):
  arrays = core.NestedMap(x=np.eye(2), y=np.array([3, 4]), other=np.zeros(5))
  core.WriteNpArrays(str(tmp_path / 'ckpt'), arrays)
  np.savez(tmp_path / 'a.npz', **arrays)
  for name in ('ckpt', 'a.npz'):
    rows = read(name, file_type='arrays', columns=('x', 'y'))
    np.testing.assert_equal(rows, [{'x': [1, 0], 'y': 3}, {'x': [0, 1], 'y': 4}])
    with pytest.raises(errors.DataError, match='differ in length'):
      read(name, file_type='arrays')
    with pytest.raises(errors.DataError, match="no array 'z'"):
      read(name, file_type='arrays', columns=('z',))
  with pytest.raises(errors.DataError, match='cannot be read'):
    read('a.npz', b'junk')


def test_whole_files_and_literal_brackets(read):
  assert read('b[1].png', b'\0\1', file_type='bytes') == [b'\0\1']


@hypothesis.given(st.integers(2, 700), st.sampled_from([0.001, 0.05, 0.5, 0.99]))
def test_holdout_splits_without_loss_or_overlap(tmp_path_factory, count, share):
  path = tmp_path_factory.mktemp('holdout') / 'f'
  path.write_text(''.join(f'{n}\n\n' for n in range(count)))
  kept, held = (
    [
      int(record.value)
      for record in records.ReadRecords(
        files.FileSet((str(path),), files.ReadOptions(holdout=share, read_holdout=side))
      )
    ]
    for side in (False, True)
  )
  assert sorted(kept + held) == list(range(count))
  assert kept and held and abs(len(held) - count * share) <= 1


def test_span_counts_characters_of_text_and_rows_of_tables(read):
  assert read('f', 'ééé\nbbbbb\n', span=(0, 0.6)) == ['ééé', 'bb']
  assert read('f', span=(0.6, 1)) == ['bbb']
  assert read('f.csv', 'a\n1\n22222222\n3\n4\n', span=(0.5, 1)) == [
    {'a': '3'},
    {'a': '4'},
  ]
