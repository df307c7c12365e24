import json

import pytest

from lingo.tools import build_vocab, encode_text, print_records


@pytest.fixture(autouse=True)
def _corpus(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  (tmp_path / 'en').write_text('a dog\n\na cat\n')
  (tmp_path / 'de').write_text('ein Hund\n\neine Katze\n')


@pytest.mark.parametrize(
  'kind, vocab', [('wpm', 'v.voc'), ('spm', 'v.model'), ('char', 'v.json')]
)
def test_builds_a_vocabulary_and_encodes_line_by_line(kind, vocab, capsys):
  assert build_vocab.Main(['en', 'de', f'--type={kind}', f'--out={vocab}']) == 0
  assert encode_text.Main(['en', f'--vocab={vocab}']) == 0
  lines = capsys.readouterr().out.replace(' ', '').replace('▁', ' ').splitlines()
  assert [line.strip() for line in lines] == ['a dog', '', 'a cat']


def test_writes_counts_and_prints_tfrecords(capsys):
  build_vocab.Main(['en|de', '--out=v'])
  encode_text.Main(['de', '--vocab=v', '--format=ids'])
  ids = [int(i) for i in capsys.readouterr().out.splitlines()[2].split()]
  encode_text.Main(['en|de', '--vocab=v', '--format=tfrecord', '--out=r.tfrecord.gz'])
  print_records.Main(['r.tfrecord.gz', 'en', '--count'])
  assert capsys.readouterr().out == '4\n'
  print_records.Main(['tfrecord:r.*', '--skip=1', '--limit=1'])
  record = json.loads(capsys.readouterr().out)
  assert (record['source'], record['target_ids']) == (['a cat'], ids)


def test_a_failure_leaves_the_old_output(tmp_path, capsys):
  (tmp_path / 'v').write_text('old')
  assert build_vocab.Main(['en', 'fr', '--out=v']) == 2
  assert "No file matches 'fr'" in capsys.readouterr().err
  assert (tmp_path / 'v').read_text() == 'old'
  assert {path.name for path in tmp_path.iterdir()} == {'en', 'de', 'v'}
