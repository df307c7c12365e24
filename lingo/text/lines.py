"""Reads the lines of a text file however it was saved."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lingo import errors, stores

if sys.version_info >= (3, 14):
  from compression import zstd
else:
  from backports import zstd

COMPRESSED = '.gz', '.zst', '.zstd', '.xz', '.bz2'
PIECE_BYTES = 8 << 20
MAX_RECORD_SIZE = 16 << 20  # Characters in a line, or bytes in a binary record.
_HEAD = 1 << 20
_ZERO = 'holds a zero byte'
_MARKED = 'utf-32-le', 'utf-32-be', 'utf-8', 'utf-16-le', 'utf-16-be'  # Longest first.
_ANY_WINDOW: Any = {
  zstd.DecompressionParameter.window_log_max: 31
}  # As `zstd --long` needs.
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
  rb'\x1f\x8b\x08': gzip.open,
  rb'\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18': lambda x: zstd.open(x, options=_ANY_WINDOW),
  rb'\xfd7zXZ\0': lzma.open,
  rb'BZh[1-9](1AY&SY|\x17rE8P\x90)': bz2.open,
}


class EncodingError(errors.DataError):
  """Bytes that are not text in the encoding that was named."""


class Piece(NamedTuple):
  """Part of a file, in its format's own units, and the number of its first record."""

  start: int
  stop: int
  first: int


def Decompressor(head: bytes) -> Callable[[Any], Any] | None:
  return next((fn for x, fn in _DECOMPRESSORS.items() if re.match(x, head)), None)


@contextlib.contextmanager
def OpenBytes(path: str | os.PathLike, unzip: bool = True) -> Iterator[Any]:
  """Opens a file or URL, decompressing it if its content is gzip, zstd, xz or bzip2."""
  decompress = None
  try:
    with stores.Open(path) as file:
      decompress = Decompressor(file.peek(10)) if unzip else None
      yield decompress(file) if decompress else file
  except (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, OSError) as e:
    if isinstance(e, OSError) and (e.strerror or not decompress):
      cause = e.strerror or 'No such file'
      raise errors.DataError(f'{path}: cannot be read ({cause}).') from e
    raise errors.DataError(
      f'{path}: the {"gzip" if decompress is gzip.open else "compressed"} data is cut '
      f'short or damaged ({e}). Copy the file again.'
    ) from e


def _Marked(head: bytes) -> str | None:
  return next((e for e in _MARKED if head.startswith('\ufeff'.encode(e))), None)


def _Known(encoding: str) -> str:
  try:
    'a'.encode(encoding)
  except LookupError:
    raise errors.ConfigError(f'`encoding`: {encoding!r} is unknown.') from None
  return codecs.lookup(encoding).name


def Head(path: str, encoding: str) -> str:
  """Returns how a file begins, less what cannot be decoded."""
  with OpenBytes(path) as file:
    head = file.read(1 << 12)
  with contextlib.suppress(UnicodeError):
    return head.decode(_Marked(head) or _Known(encoding), 'ignore').lstrip('\ufeff')
  return ''


def Split(path: str, encoding: str) -> list[Piece]:
  """Cuts a large file of plain UTF-8 into ranges of bytes, at line ends."""
  pieces: list[Piece] = []
  with OpenBytes(path, unzip=False) as file:
    head = file.read(_HEAD)
    is_plain = (_Marked(head) or _Known(encoding)) == 'utf-8' and not Decompressor(head)
    size, start, first = file.seek(0, os.SEEK_END), file.seek(0), 1
    if not is_plain or size <= 2 * PIECE_BYTES or b'\n' not in head:
      return []
    while block := file.read(PIECE_BYTES):
      block += file.readline(4 * MAX_RECORD_SIZE + 8)  # A longer line is an error.
      pieces.append(Piece(start, start := start + len(block), first))
      first += block.count(b'\n')
  return pieces


def ReadLines(
  path: str | os.PathLike, encoding: str = 'utf-8', *, keep_marks: bool = False
) -> Iterator[str]:
  """Yields every line, blank ones too, without its line end.

  A byte-order mark overrides `encoding`. Lines end at LF or CRLF; a lone CR ends
  one only in a file that uses nothing else. Files that were joined have marks at the
  start of later lines too; `keep_marks` is for a vocabulary, where one can be a piece.
  """
  return Read(path, encoding, keep_marks=keep_marks)


def Read(
  path: str | os.PathLike,
  encoding: str,
  piece: Piece | None = None,
  keep_marks: bool = False,
  longest: int | None = MAX_RECORD_SIZE,
) -> Iterator[str]:
  """`ReadLines`, also for one of `Split`'s pieces, or for lines of any length."""
  number, end, longest = 1, '\n', longest or sys.maxsize - 2
  marks = '' if keep_marks else '\ufeff'
  with OpenBytes(path) as raw:
    if piece:
      raw.seek(piece.start)
      raw, number = io.BytesIO(raw.read(piece.stop - piece.start)), piece.first
      encoding = 'utf-8'
    file = io.BufferedReader(raw, _HEAD)
    if not piece and (marked := _Marked(file.peek())):
      encoding = marked
      file.read(len('\ufeff'.encode(encoding)))
    try:
      head = file.peek().decode(_Known(encoding), 'ignore').rstrip('\n')
      end = '\r' if '\r' in head and '\n' not in head and not piece else '\n'
      text = io.TextIOWrapper(file, encoding, newline=end)
      while read := text.readline(longest + 2):
        line = read.lstrip(marks).strip('\r\n')
        if '\0' in line:
          raise UnicodeError(_ZERO)
        if len(line) > longest:
          raise errors.DataError(
            f'{path}:{number}: the line is longer than the limit of '
            f'{longest:,} characters. Break it into lines.'
          )
        if read[-1] == end or (line := line.rstrip('\r\n\x1a')):
          yield line
        number += 1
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
