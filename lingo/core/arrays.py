"""Arrays in ordinary TensorFlow checkpoints."""

import contextlib
import functools
import glob
import os
import pathlib
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors
from lingo.core import loading, tf_internals
from lingo.core.nested_map import NestedMap

PathLike = str | os.PathLike[str]


class DamagedError(errors.DataError):
  """A checkpoint whose files can be read, and do not hold what they should."""


def WriteBundle(prefix: PathLike, tensors: Mapping[str, Any]) -> None:
  with tf.init_scope(), tf.device('/CPU:0'), tf_internals.AsOsErrors():
    tf.raw_ops.SaveV2(
      prefix=os.fspath(prefix),
      tensor_names=list(tensors),
      shape_and_slices=[''] * len(tensors),
      tensors=[tf.convert_to_tensor(t) for t in tensors.values()],
    )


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
  parts = [prefix.with_name(name) for name in ('own', 'other')]
  for file in BundleFiles(prefix):
    file.rename(parts[0].with_suffix(file.suffix))
  for file in BundleFiles(other):
    try:
      os.link(file, parts[1].with_suffix(file.suffix))
    except OSError:
      shutil.copyfile(file, parts[1].with_suffix(file.suffix))
  with tf.init_scope(), tf.device('/CPU:0'), tf_internals.AsOsErrors():
    tf.raw_ops.MergeV2Checkpoints(
      checkpoint_prefixes=list(map(str, parts)),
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
    for is_proof in False, True:
      try:
        self._reader = self._reader or tf.train.load_checkpoint(self._path)
        return getattr(self._reader, method)(*args)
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
        raise errors.DataError(f'Cannot read {file} ({e.strerror}).') from None

  def Read(self, name: str, dtype: tf.DType) -> tf.Tensor:
    with tf.init_scope(), tf.device('/CPU:0'):
      return tf.constant(self.Call('get_tensor', name), dtype)


def OpenBundle(prefix: PathLike) -> dict[str, loading.Lazy]:
  """Reads the index alone. A tensor's checksum is verified when it is read."""
  if not pathlib.Path(f'{os.fspath(prefix)}.index').is_file():
    raise DamagedError(f'There is no checkpoint at {prefix} (no .index file).')
  reader = _Reader(prefix)
  shapes = reader.Call('get_variable_to_shape_map')
  return {
    name: loading.Lazy(
      tuple(shapes[name]), dtype, functools.partial(reader.Read, name, dtype)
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
