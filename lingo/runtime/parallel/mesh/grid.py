"""The devices of a mesh, and arrays that are spread over them."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import tensorflow as tf

from lingo import errors, startup
from lingo.core import arrays, context, placement
from lingo.runtime.parallel import devices
from lingo.runtime.parallel.mesh import jax_internals
from lingo.runtime.parallel.mesh.sharding import Splits
from lingo.runtime.parallel.workers import cluster

Window = tuple[slice, ...]


class TooFewDevices(errors.ConfigError):
  """The mesh is larger than this job."""


class Grid:
  """The devices of a mesh, laid out along its axes.

  Attributes:
    shape: The size of each axis.
    ambient: What layers see of it.
  """

  def __init__(
    self, shape: dict[str, int], team: cluster.Team, is_imagined: bool = False
  ) -> None:
    """An imagined grid is of CPU devices, however many, for compiling only."""
    self.shape, self.team, self.size = shape, team, math.prod(shape.values())
    if team.count == 1:
      jax_internals.SplitCpu(max(self.size, devices.LEAST_CPUS))
    found = jax.devices('cpu' if is_imagined else None)
    each, chosen = self.size // team.count, []
    for index in range(team.count):
      own = [device for device in found if device.process_index == index]
      if len(own) < each:
        raise TooFewDevices(
          f'The mesh needs {each} {found[0].platform.upper()}s in each process, and '
          f'process {index} has {len(own)}.'
        )
      chosen += own[:each]
    self.mesh = jax_internals.MakeMesh(shape, chosen)
    self.ambient = context.Mesh(shape, chosen[0].platform)

  def Describe(self) -> str:
    first = self.mesh.devices.flat[0]
    if first.platform == 'cpu':
      return f'{self.size} logical devices on {devices.Processor()}'
    return f'{self.size} x {first.device_kind}'

  def Spec(self, x: Any, splits: Splits = ()) -> jax.ShapeDtypeStruct:
    """Describes an array with the shape and dtype of `x`."""
    dtype = tf.as_dtype(x.dtype).as_numpy_dtype
    return jax.ShapeDtypeStruct(tuple(x.shape), dtype, sharding=self._Sharding(splits))

  def _Sharding(self, splits: Splits) -> jax.NamedSharding:
    return jax.NamedSharding(self.mesh, jax.sharding.PartitionSpec(*splits))

  def OfRows(self, rows: int) -> tuple[str, ...] | None:
    """Returns the axes that split so many rows: those of a batch, if they divide it."""
    axes = placement.BatchAxes(self.shape)
    return axes if axes and rows % self.row_shares == 0 else None

  @property
  def row_shares(self) -> int:
    return math.prod(self.shape[axis] for axis in placement.BatchAxes(self.shape))

  def Windows(self, shape: Sequence[int], splits: Splits) -> list[Window]:
    """Returns the part of an array that each device of this process holds."""
    found = self._Sharding(splits).addressable_devices_indices_map(tuple(shape))
    return [_Bounded(window, shape) for window in found.values()]

  def Make(
    self, shape: Sequence[int], splits: Splits, part: Callable[[Window], np.ndarray]
  ) -> jax.Array:
    """Returns the array of which `part` gives any window that this process holds."""
    return jax.make_array_from_callback(
      tuple(shape), self._Sharding(splits), lambda at: part(_Bounded(at, shape))
    )

  def Spread(self, value: Any, splits: Splits = (), dtype: Any = None) -> jax.Array:
    """Returns an array of `value`. Of a stored one, only this process's part is read."""
    shape = tuple(value.shape)
    spans = zip(*self.Windows(shape, splits), strict=True)
    hull = tuple(slice(min(s.start for s in x), max(s.stop for s in x)) for x in spans)
    if isinstance(value, arrays.Stored):
      held = np.asarray(value.read_part(hull))
    else:
      is_array = isinstance(value, np.ndarray | np.generic)
      held = np.asarray(value if is_array else tf.convert_to_tensor(value))[hull]

    def Part(window: Window) -> np.ndarray:
      pairs = zip(window, hull, strict=True)
      inside = tuple(slice(w.start - h.start, w.stop - h.start) for w, h in pairs)
      # A copy, since a view would keep the whole alive.
      return np.array(held[inside], dtype and dtype.as_numpy_dtype)

    return self.Make(shape, splits, Part)

  @contextlib.contextmanager
  def Exchange(self, is_new: bool) -> Iterator[None]:
    """A block that runs a program. At a new one, Gloo may greet on standard output."""
    greets = is_new and self.team.count > 1 and self.ambient.platform == 'cpu'
    with self.team.Exchange(), startup.Muted(1) if greets else contextlib.nullcontext():
      yield

  def Gather(self, x: jax.Array) -> np.ndarray:
    """Returns an array whole, on the host. All processes call it together."""
    if not (x.is_fully_addressable or x.is_fully_replicated):
      with self.Exchange(is_new=True):
        x = self._replicate(x).block_until_ready()
    if x.is_fully_replicated:
      return np.array(x.addressable_data(0))
    whole = np.empty(x.shape, x.dtype)  # `np.array(x)` would leave a copy with `x`.
    for shard in x.addressable_shards:
      whole[shard.index] = shard.data
    return whole

  @functools.cached_property
  def _replicate(self) -> Any:
    return jax.jit(lambda x: x, out_shardings=self._Sharding(()))


class Variable:
  """Holds an array on a grid. To convert it to a tensor is to gather it."""

  def __init__(self, grid: Grid, array: jax.Array) -> None:
    self.grid, self.array = grid, array
    self.shape, self.dtype = tf.TensorShape(array.shape), tf.as_dtype(array.dtype)

  def Copy(self) -> 'Variable':
    """Returns one that outlasts the next step."""
    x = self.array
    own = [
      jax.device_put(shard.data, may_alias=False) for shard in x.addressable_shards
    ]
    copy = jax.make_array_from_single_device_arrays(x.shape, x.sharding, own)
    return Variable(self.grid, copy)

  def Pieces(self) -> Iterator[arrays.Piece]:
    """Yields the parts that this process has to save. No two processes yield the same."""
    shape = self.array.shape
    for shard in self.array.addressable_shards:
      if shard.replica_id == 0:
        # By way of a copy, since JAX keeps on the host whatever it has once sent there.
        data = np.asarray(jax.device_put(shard.data, may_alias=False))
        yield arrays.Piece(shape, _Bounded(shard.index, shape), data)

  def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> tf.Tensor:
    return tf.constant(self.grid.Gather(self.array))


def _Bounded(window: Any, shape: Sequence[int]) -> Window:
  return tuple(slice(*s.indices(n)[:2]) for s, n in zip(window, shape, strict=True))
