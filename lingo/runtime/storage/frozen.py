"""Writes tensors that do not change once, for each checkpoint to link to."""

import dataclasses
import pathlib
from collections.abc import Collection
from typing import Any

import numpy as np

from lingo import fs
from lingo.core import arrays
from lingo.runtime.storage import checkpoints

_LEAST_BYTES = 1 << 20
_NAME = 'frozen'


class FrozenTensors:
  """Keeps a bundle in a run's `train` folder until it is closed.

  Its data file is hard-linked as a shard of each checkpoint, so that each stays an
  ordinary one, which can be copied or deleted alone.
  """

  def __init__(self, folder: pathlib.Path) -> None:
    self._prefix = fs.ScratchFolder(folder, _NAME) / _NAME
    self._written: dict[str, Any] = {}
    self._moving: set[str] = set()

  def Split(
    self, checkpoint: checkpoints.Checkpoint, candidates: Collection[str]
  ) -> tuple[checkpoints.Checkpoint, pathlib.Path | None]:
    """Returns the part of a checkpoint that is left to write, and a bundle of the rest."""
    tensors = checkpoint.tensors
    self._moving |= {
      k for k, x in self._written.items() if not _SameBits(x, tensors.get(k))
    }
    still = {k: tensors[k] for k in candidates if k not in self._moving}
    if (
      sum(x.shape.num_elements() * x.dtype.size for x in still.values()) < _LEAST_BYTES
    ):
      return checkpoint, None
    if still.keys() != self._written.keys():
      with fs.Publishing(self._prefix) as draft:
        arrays.WriteBundle(draft, still)
      self._written = still
    rest = {k: x for k, x in tensors.items() if k not in still}
    return dataclasses.replace(checkpoint, tensors=rest), self._prefix

  def close(self) -> None:
    if self._written:
      fs.RemoveDrafts(self._prefix.parents[1], _NAME)


def _SameBits(a: Any, b: Any) -> bool:
  if b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
    return False
  a, b = (np.asarray(x).reshape(-1).view(np.uint8) for x in (a, b))
  return np.array_equal(a, b)
