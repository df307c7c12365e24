import pathlib

import pytest

from lingo import errors
from lingo.data import records
from lingo.tasks.lm import python_docs


def Lines(kind, **fields):
  p = python_docs.PythonDocsSource.Params().Set(file_pattern=kind, **fields)
  (feed,) = p.Instantiate().Feeds()
  return [record.value for record in records.ReadRecords(feed.parts[0])]


def test_gives_prose_and_code_with_a_dev_split():
  train, dev = (
    Lines('prose', holdout=0.03, read_holdout=side) for side in (False, True)
  )
  assert len(train) > 2000 and len(dev) > 50 and not set(train) & set(dev)
  assert any(line.startswith('Assignment statements are used') for line in train + dev)
  assert sum(line.startswith('    def ') for line in Lines('code')) > 300


def test_the_same_python_gives_the_same_files(tmp_path):
  python_docs._Write(tmp_path)
  assert pathlib.Path(tmp_path, 'prose').read_text('utf-8').split('\n')[:-1] == Lines(
    'prose'
  )


def test_a_zero_byte_in_a_docstring_is_spelled_out():
  (line,) = python_docs._Paragraphs('The input is padded with \0 to a whole word.')
  assert line == r'The input is padded with \0 to a whole word.'


def test_names_its_files():
  with pytest.raises(errors.ConfigError, match="Did you mean 'code'"):
    Lines('cod')
