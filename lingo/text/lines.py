"""Reads the lines of a text file however it was saved."""

import codecs
import contextlib
import gzip
import io
import itertools
import os
import zlib
from collections.abc import Iterator

from lingo import errors

MAX_RECORD_SIZE = 16 << 20  # Characters in a line, or bytes in a binary record.
_CHUNK = 1 << 20
_MARKS = (  # UTF-32's little-endian mark begins with UTF-16's.
  (codecs.BOM_UTF32_LE, 'utf-32'),
  (codecs.BOM_UTF32_BE, 'utf-32'),
  (codecs.BOM_UTF8, 'utf-8-sig'),
  (codecs.BOM_UTF16_LE, 'utf-16'),
  (codecs.BOM_UTF16_BE, 'utf-16'),
)
_ENCODING_FIX = (
  "Save it as UTF-8, or name its encoding in the data source's `encoding` field "
  "(such as 'cp1252' or 'utf-16-le')."
)


@contextlib.contextmanager
def OpenBytes(path: str | os.PathLike) -> Iterator[io.BufferedIOBase]:
  """Opens a local file, unzipping it if its content is gzip."""
  try:
    with open(path, 'rb') as file:
      if file.peek(3)[:3] == b'\x1f\x8b\x08':
        with gzip.GzipFile(fileobj=file) as unzipped:
          yield unzipped
      else:
        yield file
  except (EOFError, zlib.error, gzip.BadGzipFile) as e:
    raise errors.DataError(
      f'{path}: the gzip data is cut short or damaged ({e}). Copy the file again.'
    ) from e
  except OSError as e:
    raise errors.DataError(f'{path}: cannot be read ({e.strerror}).') from e


def ReadLines(
  path: str | os.PathLike, encoding: str = 'utf-8', *, keep_marks: bool = False
) -> Iterator[str]:
  """Yields every line, blank ones too, without its line end.

  A byte-order mark overrides `encoding`. Lines end at LF or CRLF; a lone CR ends
  one only in a file that uses nothing else. Files that were joined have marks at the
  start of later lines too; `keep_marks` is for a vocabulary, where one can be a piece.
  """
  count, rest, line_end = 0, '', ''
  mark = '' if keep_marks else '\ufeff'
  try:
    for text in _Decode(path, encoding):
      text = rest + text
      if not line_end and ('\n' in text or '\r' in text[:-1]):
        line_end = '\n' if '\n' in text.rstrip('\n') or '\r' not in text else '\r'
      if line_end == '\r':
        text = text.replace('\r\n', '\r')
      *lines, rest = text.split(line_end or '\n')
      if '\0' in text:
        line = count + text[: text.index('\0')].count(line_end or '\n') + 1
        raise errors.DataError(
          f'{path}:{line}: holds a zero byte, so it is not {encoding} text. '
          + _ENCODING_FIX
        )
      if len(lines[0] if lines else rest) > MAX_RECORD_SIZE:
        raise errors.DataError(
          f'{path}:{count + 1}: the line is longer than the limit of '
          f'{MAX_RECORD_SIZE:,} characters. Break it into lines.'
        )
      count += len(lines)
      if '\r' in text or '\ufeff' in text:
        lines = [line.lstrip(mark).strip('\r\n') for line in lines]
      yield from lines
  except UnicodeError as e:
    raise errors.DataError(
      f'{path}:{count + 1}: cannot be decoded ({e}). {_ENCODING_FIX}'
    ) from e
  if rest := rest.lstrip(mark).rstrip('\r\n\x1a'):
    yield rest


def _Decode(path: str | os.PathLike, encoding: str) -> Iterator[str]:
  """Yields the text in chunks, up to the very character that is undecodable."""
  with OpenBytes(path) as file:
    head = file.read(_CHUNK)
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), encoding)
    try:
      'a'.encode(encoding)  # Also refuses codecs that are not for text.
    except LookupError:
      raise errors.ConfigError(f'`encoding`: {encoding!r} is unknown.') from None
    decoder = codecs.getincrementaldecoder(encoding)()
    for chunk in itertools.chain([head], iter(lambda: file.read(_CHUNK), b'')):
      state = decoder.getstate()
      try:
        yield decoder.decode(chunk)
      except UnicodeDecodeError as e:
        decoder.setstate(state)
        yield decoder.decode(chunk[: max(0, len(chunk) - len(e.object) + e.start)])
        bad = e.object[e.start : e.end].hex(' ')
        raise UnicodeError(f'byte {bad} is not {encoding}') from e
    yield decoder.decode(b'', final=True)
