"""A DTensor mesh over the devices of all workers, and variables that live on it."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.experimental import dtensor

from lingo.runtime.parallel import devices
from lingo.runtime.parallel.mesh import sharding
from lingo.runtime.parallel.workers import cluster

# DTensor compiles the value of a small argument of these dtypes into the program, and
# compiles again when it changes. Such values travel in dtypes that it leaves alone.
_SMALL = 20
_STORED_AS = {tf.int32: tf.uint32, tf.int64: tf.uint64, tf.float32: tf.float64}


def StorageDtype(x: Any, splits: sharding.Splits) -> tf.DType:
  """Returns the dtype in which a mesh holds `x`."""
  dtype, is_small = tf.as_dtype(x.dtype), math.prod(x.shape) <= _SMALL
  return _STORED_AS.get(dtype, dtype) if is_small and not any(splits) else dtype


class Mesh:
  """Devices fill the shape in row-major order, one worker's after another's."""

  def __init__(self, shape: dict[str, int], team: cluster.Team) -> None:
    self.shape, self.team = shape, team
    ids = np.arange(math.prod(shape.values())).reshape(list(shape.values()))
    mine = ids.reshape(team.count, -1)[team.index].tolist()
    self.devices = [
      team.task + name[name.index('/device:') :] for name in devices.Names(len(mine))
    ]
    specs = [tf.DeviceSpec.from_string(name) for name in self.devices]
    self.dtensor = dtensor.Mesh(list(shape), ids, mine, specs)
    self._places = [self._Place(i) for i in mine]
    self._others = [self._Place(i) for i in range(mine[0])]

  def _Place(self, index: int) -> dict[str, int]:
    found = np.unravel_index(index, list(self.shape.values()))
    return dict(zip(self.shape, map(int, found), strict=True))

  def Layout(self, splits: sharding.Splits) -> Any:
    return dtensor.Layout([by or dtensor.UNSHARDED for by in splits], self.dtensor)

  def _Window(self, shape: Any, splits: sharding.Splits, place: dict[str, int]) -> Any:
    share = sharding.Share(shape, splits, self.shape)
    return tuple(
      slice(n * place[by], n * (place[by] + 1)) if by else slice(None)
      for n, by in zip(share, splits, strict=True)
    )

  def Scatter(self, value: Any, splits: sharding.Splits) -> tf.Tensor:
    """Returns a DTensor of `value`, which every worker gives whole."""
    whole, parts = np.asarray(value), []
    whole = whole.astype(StorageDtype(whole, splits).as_numpy_dtype, copy=False)
    for device, place in zip(self.devices, self._places, strict=True):
      with tf.device(device):  # A view would keep the whole alive.
        parts.append(
          tf.identity(np.array(whole[self._Window(whole.shape, splits, place)]))
        )
    return dtensor.pack(parts, self.Layout(splits))

  def Gather(self, x: tf.Tensor, splits: sharding.Splits, dtype: tf.DType) -> tf.Tensor:
    """Returns a DTensor whole, in the host's memory. All workers call it together."""
    whole = np.zeros(x.shape, dtype.as_numpy_dtype)
    windows = [self._Window(x.shape, splits, place) for place in self._places]
    for window, part in zip(windows, dtensor.unpack(x), strict=True):
      whole[window] = part.numpy()
    if self.team.count > 1 and any(splits):
      for place in self._others:  # The first worker that has a part supplies it.
        whole[self._Window(x.shape, splits, place)] = 0
      # Integers, since a sum of floats would lose the sign of a zero.
      words = np.pad(whole.reshape(-1).view(np.uint8), (0, -whole.nbytes % 8))
      total = self.team.Sum(tf.constant(words.view(np.int64))).numpy().view(np.uint8)
      whole = total[: whole.nbytes].view(whole.dtype).reshape(whole.shape)
    with tf.device('CPU:0'):
      return tf.constant(whole)


class Variable:
  """Holds a DTensor. DTensor's own variables give stale values after an assignment."""

  def __init__(self, mesh: Mesh, splits: sharding.Splits, value: Any) -> None:
    self.mesh, self.splits = mesh, splits
    self.shape, self.dtype = value.shape, value.dtype
    self.assign(value)

  def assign(self, value: Any) -> None:
    self.value = self.mesh.Scatter(value, self.splits)

  def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> tf.Tensor:
    return self.mesh.Gather(self.value, self.splits, self.dtype)
