"""The tensors of a model's safetensors files."""

import contextlib
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from lingo import errors, hub

_OLD_NORM_NAMES = {'gamma': 'weight', 'beta': 'bias'}


class Tensors:
  """Reads one tensor at a time. Names lose `prefix`, which only some files have."""

  def __init__(self, source: str, prefix: str) -> None:
    self._places: dict[str, tuple[pathlib.Path, str]] = {}
    for path in _Files(source):
      with _Open(path) as file:
        stored = file.keys()
      for name in stored:
        stem, dot, last = name.removeprefix(prefix).rpartition('.')
        self._places[stem + dot + _OLD_NORM_NAMES.get(last, last)] = path, name
    self.names = set(self._places)

  def Shape(self, name: str) -> list[int]:
    path, stored = self._places[name]
    with _Open(path) as file:
      return file.get_slice(stored).get_shape()

  def Read(self, name: str) -> np.ndarray:
    path, stored = self._places[name]
    with _Open(path) as file:
      kind = file.get_slice(stored).get_dtype()
      if kind not in ('F64', 'F32', 'F16', 'BF16'):
        raise errors.DataError(
          f'{path}: {stored} is {kind}. Quantized weights cannot be imported.'
        )
      return file.get_tensor(stored).astype(np.float32, copy=False)


def _Files(source: str) -> list[pathlib.Path]:
  index = hub.FindFile(source, 'model.safetensors', 'model.safetensors.index.json')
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
