"""The tensors of a model's safetensors files."""

import contextlib
import json
import math
import pathlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors, hub

_OLD_NORM_NAMES = {'gamma': 'weight', 'beta': 'bias'}
_DTYPES = {'F64': tf.float64, 'F32': tf.float32, 'F16': tf.float16, 'BF16': tf.bfloat16}
_WEIGHTS, _INDEX = 'model.safetensors', 'model.safetensors.index.json'
_PIECE_BYTES = 1 << 23
_SHARD_BYTES = 1 << 31
_ALIGNMENT = 64  # TensorFlow's.


class Tensors:
  """Reads one tensor at a time. Names lose `prefix`, which only some files have."""

  def __init__(self, source: str, prefix: str) -> None:
    self._places: dict[str, tuple[pathlib.Path, str]] = {}
    self._specs: dict[str, tuple[list[int], str]] = {}
    for path in _Files(source):
      with _Open(path) as file:
        for stored in file.keys():  # noqa: SIM118
          stem, dot, last = stored.removeprefix(prefix).rpartition('.')
          name, part = (
            stem + dot + _OLD_NORM_NAMES.get(last, last),
            file.get_slice(stored),
          )
          self._places[name] = path, stored
          self._specs[name] = part.get_shape(), part.get_dtype()
    self.names = set(self._places)

  def Shape(self, name: str) -> list[int]:
    return self._specs[name][0]

  def Dtype(self, name: str) -> tf.DType:
    if (kind := self._specs[name][1]) not in _DTYPES:
      raise errors.DataError(
        '{}: {} is '.format(*self._places[name])
        + f'{kind}. Quantized weights cannot be imported.'
      )
    return _DTYPES[kind]

  def ReadInto(self, name: str, out: np.ndarray, columns: slice = slice(None)) -> None:
    """Fills `out` a few rows at a time, since an open file's pages count as memory."""
    (path, stored), (rows, *rest) = self._places[name], self.Shape(name)
    step = (
      max(1, _PIECE_BYTES // (self.Dtype(name).size * math.prod(rest)))
      if rest
      else rows
    )
    for start in range(0, rows, step):
      with _Open(path) as file:
        piece = file.get_slice(stored)[start : min(rows, start + step)]
        out[start : start + step] = piece[..., columns]

  def Read(self, name: str) -> np.ndarray:
    self.ReadInto(name, out := np.empty(self.Shape(name), np.float32))
    return out


def Empty(shape: Iterable[int], dtype: tf.DType) -> tuple[tf.Tensor, np.ndarray]:
  """Returns a tensor, and an array through which to fill it without a copy."""
  shape = list(shape)
  size = math.prod(shape) * dtype.size
  memory = np.empty(size + _ALIGNMENT, np.uint8)
  memory = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
  words = memory.view(f'i{dtype.size}').reshape(shape)
  with tf.device('CPU:0'):
    tensor = tf.bitcast(tf.experimental.dlpack.from_dlpack(words.__dlpack__()), dtype)
  return tensor, words.view(dtype.as_numpy_dtype)


def Save(path: pathlib.Path, tensors: dict[str, np.ndarray]) -> None:
  writer = errors.ImportExtra('safetensors.numpy', 'pretrained')
  whole = {name: np.ascontiguousarray(x) for name, x in tensors.items()}
  path.write_bytes(writer.save(whole, {'format': 'pt'}))


def SaveModel(folder: pathlib.Path, tensors: Iterable[tuple[str, np.ndarray]]) -> None:
  """Writes one file or, for a large model, shards and their index."""
  places: dict[str, str] = {}
  shard: dict[str, np.ndarray] = {}

  def Flush() -> None:
    file = f'model-{len(set(places.values())) + 1:05}.safetensors'
    Save(folder / file, shard)
    places.update(dict.fromkeys(shard, file))
    shard.clear()

  total = 0
  for name, x in tensors:
    if shard and sum(y.nbytes for y in [x, *shard.values()]) > _SHARD_BYTES:
      Flush()
    shard[name], total = x, total + x.nbytes
  if not places:
    return Save(folder / _WEIGHTS, shard)
  Flush()
  index = {'metadata': {'total_size': total}, 'weight_map': places}
  (folder / _INDEX).write_text(json.dumps(index, indent=2))


def _Files(source: str) -> list[pathlib.Path]:
  index = hub.FindFile(source, _WEIGHTS, _INDEX)
  if index and index.suffix == '.safetensors':
    return [index]
  if not index:
    raise errors.DataError(
      f'{source} has no model.safetensors. lingo reads no other format, since loading '
      'a pytorch_model.bin can run code.'
    )
  shards = hub.ReadJson(index).get('weight_map')
  names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
  if not names or not all(re.fullmatch(r'[\w.-]+\.safetensors', n) for n in names):
    raise errors.DataError(
      f'{index}: `weight_map` must name safetensors files beside it.'
    )
  return [hub.File(source, name) for name in names]


@contextlib.contextmanager
def _Open(path: pathlib.Path) -> Iterator[Any]:
  safetensors = errors.ImportExtra('safetensors', 'pretrained')
  try:
    with safetensors.safe_open(path, 'np') as file:
      yield file
  except (OSError, safetensors.SafetensorError) as e:
    raise errors.DataError(
      f'{path} is damaged, or is a Git LFS pointer: {e}. Download it again.'
    ) from None
