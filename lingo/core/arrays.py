"""Arrays in ordinary TensorFlow checkpoints."""

import contextlib
import dataclasses
import functools
import glob
import os
import pathlib
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lingo import errors, fs
from lingo.core import loading, tf_internals
from lingo.core.nested_map import NestedMap

PathLike = str | os.PathLike[str]

# TensorFlow reads no slices of these dtypes, so their pieces are saved in wider ones.
_WIDER = {tf.float16: tf.float32, tf.uint16: tf.int32, tf.uint32: tf.int64}


class DamagedError(errors.DataError):
  """A checkpoint whose files can be read, and do not hold what they should."""


class Piece(NamedTuple):
  """A `window` of a tensor of this `shape`. Merged bundles give the tensor back whole."""

  shape: tuple[int, ...]
  window: tuple[slice, ...]
  data: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stored(loading.Lazy):
  """A tensor in a bundle. Of one that was saved in pieces, a window is cheaper to read."""

  read_part: Callable[[tuple[slice, ...]], tf.Tensor]


def _SliceSpec(shape: Sequence[int], window: Sequence[slice]) -> str:
  if all(s.stop - s.start == n for s, n in zip(window, shape, strict=True)):
    return ''
  spans = ':'.join(f'{s.start},{s.stop - s.start}' for s in window)
  return ' '.join([*map(str, shape), spans])


def WriteBundle(prefix: PathLike, tensors: Mapping[str, Any]) -> None:
  WritePieces(prefix, [(k, Piece((), (), x)) for k, x in tensors.items()])


def WritePieces(prefix: PathLike, pieces: Sequence[tuple[str, Piece]]) -> None:
  with tf.init_scope(), tf.device('/CPU:0'), tf_internals.AsOsErrors():
    tf.raw_ops.SaveV2(
      prefix=os.fspath(prefix),
      tensor_names=[name for name, _ in pieces],
      shape_and_slices=[_SliceSpec(x.shape, x.window) for _, x in pieces],
      tensors=[_Saved(x) for _, x in pieces],
    )


def _Saved(piece: Piece) -> tf.Tensor:
  x = tf.convert_to_tensor(piece.data)
  is_widened = x.dtype in _WIDER and _SliceSpec(piece.shape, piece.window)
  return tf.cast(x, _WIDER[x.dtype]) if is_widened else x


def BundleFiles(prefix: PathLike) -> list[pathlib.Path]:
  """Its data files, and then its index."""
  path = pathlib.Path(prefix)
  name = glob.escape(path.name)
  return [
    *sorted(path.parent.glob(f'{name}.data-*')),
    *path.parent.glob(f'{name}.index'),
  ]


def AddToBundle(prefix: pathlib.Path, other: pathlib.Path) -> None:
  """Gives a bundle the tensors of another, by a hard link where the disk has those."""
  copy = prefix.with_name('other')
  for file in BundleFiles(other):
    fs.Link(file, copy.with_suffix(file.suffix))
  MoveIntoBundle(prefix, [copy])


def MoveIntoBundle(prefix: pathlib.Path, others: Sequence[pathlib.Path]) -> None:
  """Gives a bundle the data files of others, and one index for all."""
  own = prefix.with_name('own')
  for file in BundleFiles(prefix):
    file.rename(own.with_suffix(file.suffix))
  with tf.init_scope(), tf.device('/CPU:0'), tf_internals.AsOsErrors():
    tf.raw_ops.MergeV2Checkpoints(
      checkpoint_prefixes=list(map(str, [own, *others])),
      destination_prefix=str(prefix),
      delete_old_dirs=False,
    )


@contextlib.contextmanager
def WithoutWildcards(folder: PathLike) -> Iterator[str]:
  """Yields a name for `folder` that TensorFlow's readers will not take for a glob."""
  if not set(os.fspath(folder)) & set('[]*?\\'):
    yield os.fspath(folder)
    return
  with tempfile.TemporaryDirectory() as scratch:
    os.symlink(os.path.abspath(folder), link := os.path.join(scratch, 'folder'))
    yield link


class _Reader:
  """Keeps a bundle open, and tells damage from a failure to read."""

  def __init__(self, prefix: PathLike) -> None:
    self._prefix = prefix
    folder, name = os.path.split(prefix)
    stack = contextlib.ExitStack()
    weakref.finalize(self, stack.close)
    self._path = os.path.join(stack.enter_context(WithoutWildcards(folder)), name)
    self._reader: Any = None

  def Call(self, method: str, *args: Any) -> Any:
    return self._Checked(lambda: getattr(self._reader, method)(*args))

  def _Checked(self, read: Callable[[], Any]) -> Any:
    for is_proof in False, True:
      try:
        self._reader = self._reader or tf.train.load_checkpoint(self._path)
        return read()
      except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as e:
        if tf_internals.IsOutOfMemory(e):
          raise MemoryError from None
        if is_proof:
          cause = tf_internals.Cause(e).rstrip('.')
          raise DamagedError(
            f'The checkpoint {self._prefix} is damaged: {cause}.'
          ) from None
        self._reader = None
        self._RequireReadable()

  def _RequireReadable(self) -> None:
    for file in BundleFiles(self._prefix):
      try:
        with contextlib.suppress(FileNotFoundError), file.open('rb') as stream:
          while stream.read(1 << 24):
            pass
      except OSError as e:
        raise errors.CannotRead(file, e) from None

  def Read(self, name: str, dtype: tf.DType) -> tf.Tensor:
    with tf.init_scope(), tf.device('/CPU:0'):
      return tf.constant(self.Call('get_tensor', name), dtype)

  def ReadPart(
    self, name: str, dtype: tf.DType, shape: Sequence[int], window: Sequence[slice]
  ) -> tf.Tensor:
    if not (spec := _SliceSpec(shape, window)):
      return self.Read(name, dtype)
    if dtype in _WIDER:
      return self.Read(name, dtype)[tuple(window)]
    with tf.init_scope(), tf.device('/CPU:0'):
      return self._Checked(
        lambda: tf.raw_ops.RestoreV2(
          prefix=self._path,
          tensor_names=[name],
          shape_and_slices=[spec],
          dtypes=[dtype],
        )[0]
      )


def OpenBundle(prefix: PathLike) -> dict[str, loading.Lazy]:
  """Reads the index alone. A tensor's checksum is verified when it is read."""
  if not pathlib.Path(f'{os.fspath(prefix)}.index').is_file():
    raise DamagedError(f'There is no checkpoint at {prefix} (no .index file).')
  reader = _Reader(prefix)
  shapes = reader.Call('get_variable_to_shape_map')
  return {
    name: Stored(
      tuple(shapes[name]),
      dtype,
      functools.partial(reader.Read, name, dtype),
      read_part=functools.partial(reader.ReadPart, name, dtype, shapes[name]),
    )
    for name, dtype in sorted(reader.Call('get_variable_to_dtype_map').items())
  }


def ListBundle(prefix: PathLike) -> dict[str, tf.TensorSpec]:
  return {k: tf.TensorSpec(x.shape, x.dtype) for k, x in OpenBundle(prefix).items()}


def ReadBundle(prefix: PathLike, names: Iterable[str] | None = None) -> dict[str, Any]:
  """Returns the tensors called `names`; by default, all."""
  found, tensors = OpenBundle(prefix), {}
  for name in found if names is None else names:
    if name not in found:
      raise errors.DataError(
        f'The checkpoint {prefix} holds no {name!r}.{errors.Suggest(name, found)}'
      )
    tensors[name] = found[name].read()
  return tensors


def WriteNpArrays(file_prefix: PathLike, nmap: NestedMap) -> None:
  """Writes the arrays of `nmap` as a checkpoint, keyed by their paths."""
  WriteBundle(file_prefix, {k: np.asarray(v) for k, v in nmap.FlattenItems()})


def ReadNpArrays(file_prefix: PathLike, nmap: NestedMap) -> NestedMap:
  """Reads arrays from a checkpoint; `nmap` holds the dtype expected at each path."""
  tensors = ReadBundle(file_prefix, nmap.Keys())

  def Checked(key: str, dtype: Any) -> np.ndarray:
    if tensors[key].dtype != tf.as_dtype(dtype):
      raise errors.DataError(
        f'{key!r} in {file_prefix} is {tensors[key].dtype.name}, '
        f'not {tf.as_dtype(dtype).name}.'
      )
    is_text = tensors[key].dtype == tf.string
    return np.asarray(tensors[key].numpy(), object if is_text else None)

  return nmap.TransformWithKey(Checked)
