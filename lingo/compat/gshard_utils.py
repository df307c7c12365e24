"""`lingvo.core.gshard_utils`. A layout is not written in the model: `--mesh` sets it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lingo import errors
from lingo.compat import _refusals

__all__ = ['GetNonPod2dMesh', 'MeshSplit', 'Replicate', 'Split']
__getattr__ = _refusals.ForModule(__name__, __all__)


def GetNonPod2dMesh(
  device_mesh_shape: Sequence[int], physical_mesh_shape: Sequence[int]
) -> np.ndarray:
  """Numbers the devices in order, since lingo does not follow a TPU's wiring."""
  return np.arange(math.prod(physical_mesh_shape)).reshape(device_mesh_shape)


def Split(x: Any, *args: Any, **kwargs: Any) -> Any:
  errors.NoticeOnce(
    'The annotations of gshard_utils are ignored: --mesh shards a model.'
  )
  return x


MeshSplit = Replicate = Split
