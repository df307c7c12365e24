"""Which files are read, as what, and what is said about it."""

import gzip
import os
import zlib

import pytest
import tensorflow as tf

from lingo import data, errors
from lingo.config import stored
from lingo.data import records, tally


def Write(folder, contents):
  for name, content in contents.items():
    content = content.encode() if isinstance(content, str) else content
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(gzip.compress(content) if '.gz' in name else content)


def Read(folder, source, **fields):
  if isinstance(source, str):
    source = data.SimpleDataSource.Params().Set(file_pattern=source, **fields)
  (feed,) = source.Instantiate().Feeds()
  return [r.value for r in records.ReadRecords(feed.Under(folder).parts[0])]


def Released(source):
  """The source as the first release stored it."""
  fields = stored.ToJson(source)
  del fields['params']['legacy_reading'], fields['params']['holdout_in_runs']
  return stored.FromJson(fields)


def test_each_file_has_its_own_format(tmp_path):
  Write(tmp_path, {'a.txt': 'a\n', 'b.csv': 'text\nb\n', 'c.json.gz': '{"text": "c"}'})
  want = ['a', {'text': 'b'}, {'text': 'c'}]
  assert Read(tmp_path, '*') == Read(tmp_path, 'a.txt,b.csv,c*') == want
  old = Released(data.SimpleDataSource.Params().Set(file_pattern='*'))
  assert Read(tmp_path, old) == ['a', 'text', 'b', '{"text": "c"}']


def test_sides_pair_by_what_the_wildcards_match(tmp_path):
  Write(tmp_path, {n: n for n in ('n.en', 'n.fr', 'n.extra.en', 'n.extra.fr')})
  assert Read(tmp_path, '*.en|*.fr') == [('n.en', 'n.fr'), ('n.extra.en', 'n.extra.fr')]
  Write(tmp_path, {'x.en': 'x', 'y.fr': 'y'})
  with pytest.raises(errors.DataError, match=r'no partner: x\.en; y\.fr'):
    Read(tmp_path, '*.en|*.fr')


@pytest.mark.parametrize('name', ['a, b', 'a|b', 'csv:a', ' a[1],*', 'a[1]', '~'])
def test_a_name_that_was_found_is_no_pattern(tmp_path, name):
  folder = tmp_path / 'x,y|z[0]'
  Write(folder, {f'{name}.txt': 'right\n', 'dev.txt': 'wrong\n', '~$lock.txt': 'no'})
  source = data.FindSplit(str(folder), 'train', ['.txt'], any_name=True)
  assert Read(folder, source) == ['right']


def test_files_that_are_passed_over_are_named(tmp_path, caplog):
  Write(tmp_path, dict.fromkeys(['train.csv', 'train.tsv', 'dev.json'], ''))
  for split in 'train', 'dev':
    data.FindSplit(str(tmp_path), split, ['.csv', '.tsv'])
  assert (
    'train.tsv is not read' in caplog.text and 'dev.json is not read' in caplog.text
  )


def test_lines_above_a_header_are_counted_or_refused(tmp_path):
  Write(
    tmp_path, {'t.csv': 'Title\nA note\na,b\n1,2\n', 'r.csv': '1,2\n3,4\na,b\n5,6\n'}
  )
  with tally.Collecting() as counted:
    assert Read(tmp_path, 't.csv', columns='a,b') == [{'a': '1', 'b': '2'}]
  assert counted.Describe().startswith('skipped 2 (above the header')
  with pytest.raises(errors.DataError, match=r'r\.csv:3: .* after 2 rows'):
    Read(tmp_path, 'r.csv', columns='a,b')


@pytest.mark.parametrize('label', [lambda i: i // 125, lambda i: i % 80])
def test_a_holdout_covers_the_classes_of_a_sorted_or_cyclic_table(tmp_path, label):
  Write(tmp_path, {'t.csv': 'c\n' + ''.join(f'{label(i)}\n' for i in range(10_000))})
  held = Read(tmp_path, 't.csv', holdout=0.05, read_holdout=True)
  assert len(held) == 500 and len({row['c'] for row in held}) >= 76


def test_running_text_and_stored_runs_hold_out_neighbours(tmp_path):
  lines = ''.join(f'{i}\n' for i in range(1000))
  Write(tmp_path, {'t.txt': lines, 't.csv': 'c\n' + lines})
  source = data.SimpleDataSource.Params().Set(holdout=0.05, read_holdout=True)
  text = Read(tmp_path, source.Set(file_pattern='t.txt'))
  assert text[:6] == ['47', '48', '49', '50', '51', '147']
  table = Read(tmp_path, Released(source.Set(file_pattern='t.csv')))
  assert [row['c'] for row in table] == text


@pytest.mark.parametrize('compression', ['', 'GZIP', 'ZLIB'])
@pytest.mark.parametrize('size', [3, 0x088B1F, 0x9C78])  # The two signatures.
def test_tfrecords_of_any_compression_and_length(tmp_path, compression, size):
  with tf.io.TFRecordWriter(str(tmp_path / 'r.tfrecord'), compression) as writer:
    writer.write(b'x' * size)
    writer.write(b'last')
  assert Read(tmp_path, 'r.tfrecord') == [b'x' * size, b'last']
  Write(tmp_path, {'r.tfrecord': (tmp_path / 'r.tfrecord').read_bytes()[:-5]})
  with pytest.raises(errors.DataError, match='cut short'):
    Read(tmp_path, 'r.tfrecord')


def test_other_formats_are_not_taken_for_an_encoding(tmp_path):
  Write(tmp_path, {'t.zip': zlib.compress(b'text')})
  with pytest.raises(errors.DataError, match='does not read this format'):
    Read(tmp_path, 't.zip')


def test_a_folder_that_may_not_be_listed(tmp_path, monkeypatch):
  def Refuse(_):
    raise PermissionError(13, 'Permission denied')

  monkeypatch.setattr(os, 'listdir', Refuse)
  with pytest.raises(errors.DataError, match=r'cannot be read \(Permission denied'):
    data.FindSplit(str(tmp_path), 'train', ['.txt'])


@pytest.mark.parametrize(
  'damage',
  [
    lambda b: bytes(len(b) // 2) + b[len(b) // 2 :],
    lambda b: b[:-8],
    lambda b: b'',
    lambda b: b.replace(b'[100, ', b'[101, '),
  ],
)
def test_a_damaged_cache_is_made_again(numbers, tmp_path, monkeypatch, caplog, damage):
  def Ids():
    batches = numbers('a', batch_size=50).Instantiate().EvalBatches()
    return [batch.ids.tolist() for batch in batches]

  monkeypatch.setenv('LINGO_CACHE', str(tmp_path))
  clean = Ids()
  (file,) = tmp_path.glob('examples-*/*/head')
  file.write_bytes(damage(file.read_bytes()))
  assert Ids() == clean and 'fails its checksum' in caplog.text
