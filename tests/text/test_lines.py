import codecs
import gzip

import pytest

from lingo import errors, text
from lingo.text import lines

LINES = ['één', '', 'a\u2028b\fc\x85d\x1ce', '  indented', 'last']
CLEAN = '\n'.join(LINES) + '\n'


@pytest.fixture
def read(tmp_path):
  def Read(content, *args):
    (tmp_path / 'f.txt').write_bytes(content)
    return list(text.ReadLines(tmp_path / 'f.txt', *args))

  return Read


@pytest.mark.parametrize(
  'content',
  [
    CLEAN.encode(),
    CLEAN[:-1].encode(),
    CLEAN.encode('utf-8-sig'),
    CLEAN.encode('utf-16'),
    codecs.BOM_UTF16_BE + CLEAN.encode('utf-16-be'),
    CLEAN.encode('utf-32'),
    CLEAN.replace('\n', '\r\n').encode(),
    CLEAN.replace('\n', '\r').encode(),
    CLEAN.replace('last', '\ufefflast').encode(),
    gzip.compress(CLEAN.replace('\n', '\r\n').encode('utf-16'), mtime=0),
  ],
  ids=range(10),
)
def test_every_way_of_saving_gives_the_same_lines(read, content):
  assert read(content) == LINES


def test_a_stray_carriage_return_ends_no_line(read):
  assert read(b'a\rb\nc\n') == ['a\rb', 'c']


@pytest.mark.parametrize('before', [0, 2, 300_000])
def test_undecodable_bytes_name_the_line(read, before):
  content = ('one\n' * before + 'café au lait\n').encode('cp1252')
  with pytest.raises(errors.DataError, match=rf'f.txt:{before + 1}: .*byte e9'):
    read(content)
  assert read(content, 'cp1252')[before] == 'café au lait'


def test_refuses_what_it_cannot_read(read, monkeypatch):
  with pytest.raises(errors.DataError, match=r'f.txt:1: holds a zero byte'):
    read('no mark\n'.encode('utf-16-le'))
  with pytest.raises(errors.DataError, match='gzip data is cut short'):
    read(gzip.compress(CLEAN.encode())[:-9])
  with pytest.raises(errors.ConfigError, match="'klingon' is unknown"):
    read(b'a', 'klingon')
  with pytest.raises(errors.DataError, match=r'f.txt:2: the line is longer'):
    read(b'a\n' + b'x' * (lines.MAX_RECORD_SIZE + 1))
