"""TFRecord files, plain or compressed."""

import contextlib
import io
import itertools
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from lingo import errors, stores
from lingo.text import lines

_HEADER = 12  # A record's length, and the checksum of that.


def Read(path: str) -> Iterator[bytes]:
  with lines.OpenBytes(path, unzip=False) as file:
    compression = _Compression(file.read(_HEADER))
  # TensorFlow checks the checksums, but first allocates whatever a header asks for.
  with lines.OpenBytes(path, unzip=compression not in ('', 'ZLIB')) as file:
    is_zlib = compression == 'ZLIB'
    _CheckLengths(path, io.BufferedReader(_Inflated(file)) if is_zlib else file)
  options = tf.io.TFRecordOptions(compression or '')
  number = 1
  try:
    with _Unpacked(path) if compression is None else stores.Local(path) as local:
      for record in tf.compat.v1.io.tf_record_iterator(os.path.abspath(local), options):
        yield record
        number += 1
  except tf.errors.DataLossError as e:
    raise errors.DataError(
      f'{path}: record {number} fails its checksum. Write or copy the file again.'
    ) from e


@contextlib.contextmanager
def _Unpacked(path: str) -> Iterator[str]:
  with lines.OpenBytes(path) as file, tempfile.NamedTemporaryFile() as plain:
    shutil.copyfileobj(file, plain)
    plain.flush()
    yield plain.name


def _Compression(head: bytes) -> str | None:
  """Returns None for one that TensorFlow lacks.

  A length can look like any signature, so its checksum has the first word.
  """
  if len(head) < 2 or head[8:] == _MaskedCrc(head[:8]):
    return ''
  if head.startswith(b'\x1f\x8b\x08'):
    return 'GZIP'
  if lines.Decompressor(head):
    return None
  return 'ZLIB' if head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0 else ''


def _MaskedCrc(content: bytes) -> bytes:
  crc = 0xFFFFFFFF
  for byte in content:
    crc ^= byte
    for _ in range(8):
      crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
  crc ^= 0xFFFFFFFF
  return struct.pack('<I', ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _CheckLengths(path: str, file: Any) -> None:
  for number in itertools.count(1):
    if not (header := file.read(_HEADER)):
      return
    size = int.from_bytes(header[:8], 'little')
    if size > lines.MAX_RECORD_SIZE:
      raise errors.DataError(
        f'{path}: record {number} claims {size:,} bytes, past the limit of '
        f'{lines.MAX_RECORD_SIZE:,}. The file is damaged or is not a TFRecord file.'
      )
    if len(file.read(size + 4)) < size + 4:
      raise errors.DataError(
        f'{path}: record {number} is cut short. Write or copy the file again.'
      )


class _Inflated(io.RawIOBase):
  """A zlib stream as a file, which the standard library has only for gzip."""

  def __init__(self, file: Any) -> None:
    self._file, self._stream = file, zlib.decompressobj()

  def readable(self) -> bool:
    return True

  def readinto(self, buffer: Any) -> int:
    while not self._stream.eof:
      packed = self._stream.unconsumed_tail or self._file.read(1 << 16)
      if content := self._stream.decompress(packed, len(buffer)):
        buffer[: len(content)] = content
        return len(content)
      if not packed:
        raise EOFError('the stream has no end')
    if self._stream.unused_data or self._file.read(1):
      raise zlib.error('bytes follow the end of the stream')
    return 0
