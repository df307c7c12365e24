"""The IDX format of MNIST: a type, a shape, and big-endian values."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from lingo import errors
from lingo.text import lines

_DTYPES = {8: 'u1', 9: 'i1', 11: '>i2', 12: '>i4', 13: '>f4', 14: '>f8'}
_CHUNK = 1 << 24


def Read(path: str) -> np.ndarray:
  """Returns the array in a file, which may be gzipped."""
  with lines.OpenBytes(path) as file:
    zero, code, rank = struct.unpack('>HBB', file.read(4).ljust(4, b'\0'))
    header = file.read(4 * rank)
    if zero or code not in _DTYPES or not 0 < rank <= 32 or len(header) < 4 * rank:
      raise errors.DataError(f'{path} is not an IDX file: its header is wrong.')
    shape, dtype = struct.unpack(f'>{rank}I', header), np.dtype(_DTYPES[code])
    size = math.prod(shape) * dtype.itemsize
    # In pieces, so that a damaged header cannot ask for more memory than the file holds.
    content = bytearray()
    while len(content) <= size and (piece := file.read(_CHUNK)):
      content += piece
  if len(content) != size:
    raise errors.DataError(
      f'{path} is {"cut short" if len(content) < size else "too long"} for the shape '
      f'{list(shape)} in its header. Download or copy the file again.'
    )
  array = np.frombuffer(content, dtype).reshape(shape)
  return array.astype(dtype.newbyteorder('='), copy=False)


def ReadAligned(paths: Sequence[str]) -> list[np.ndarray]:
  """Returns arrays whose rows belong together, such as images and their labels."""
  arrays = [Read(path) for path in paths]
  if len({len(array) for array in arrays}) > 1:
    sizes = (f'{p} has {len(a):,}' for p, a in zip(paths, arrays, strict=True))
    raise errors.DataError(f'IDX files need as many rows, but {" and ".join(sizes)}.')
  return arrays
