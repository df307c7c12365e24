"""Reads the lines of a text file however it was saved."""

import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from typing import Any

from lingo import errors

MAX_RECORD_SIZE = 16 << 20  # Characters in a line, or bytes in a binary record.
_HEAD = 1 << 20
_ZERO = 'holds a zero byte'
_MARKED = 'utf-32-le', 'utf-32-be', 'utf-8', 'utf-16-le', 'utf-16-be'  # Longest first.


class EncodingError(errors.DataError):
  """Bytes that are not text in the encoding that was named."""


@contextlib.contextmanager
def OpenBytes(path: str | os.PathLike, unzip: bool = True) -> Iterator[Any]:
  """Opens a local file, unzipping it if its content is gzip."""
  try:
    with open(path, 'rb') as file:
      is_zipped = unzip and file.peek(3).startswith(b'\x1f\x8b\x08')
      yield gzip.GzipFile(fileobj=file) if is_zipped else file
  except (EOFError, zlib.error, gzip.BadGzipFile) as e:
    kind = 'gzip' if unzip else 'compressed'
    raise errors.DataError(
      f'{path}: the {kind} data is cut short or damaged ({e}). Copy the file again.'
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
  with OpenBytes(path) as raw:
    file = io.BufferedReader(raw, _HEAD)
    if marked := [e for e in _MARKED if file.peek().startswith('\ufeff'.encode(e))]:
      encoding = marked[0]
      file.read(len('\ufeff'.encode(encoding)))
    number, end = 1, '\n'
    try:
      head = file.peek().decode(encoding, 'ignore').rstrip('\n')
      end = '\r' if '\r' in head and '\n' not in head else '\n'
      text = io.TextIOWrapper(file, encoding, newline=end)
      while read := text.readline(MAX_RECORD_SIZE + 2):
        line = read.lstrip('' if keep_marks else '\ufeff').strip('\r\n')
        if '\0' in line:
          raise UnicodeError(_ZERO)
        if len(line) > MAX_RECORD_SIZE:
          raise errors.DataError(
            f'{path}:{number}: the line is longer than the limit of '
            f'{MAX_RECORD_SIZE:,} characters. Break it into lines.'
          )
        if read[-1] == end or (line := line.rstrip('\r\n\x1a')):
          yield line
        number += 1
    except LookupError:
      raise errors.ConfigError(f'`encoding`: {encoding!r} is unknown.') from None
    except UnicodeError as e:
      cause = str(e)
      if isinstance(e, UnicodeDecodeError):
        before, zero, _ = e.object[: e.start].decode(encoding, 'ignore').partition('\0')
        number += before.count(end)
        cause = (
          _ZERO if zero else f'holds the byte {e.object[e.start : e.end].hex(" ")}'
        )
      raise EncodingError(
        f'{path}:{number}: {cause}, so it is not {encoding} text. Save it as UTF-8.'
      ) from e
