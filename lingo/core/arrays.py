"""Arrays in ordinary TensorFlow checkpoints."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors
from lingo.core.nested_map import NestedMap

PathLike = str | os.PathLike[str]


def WriteBundle(prefix: PathLike, tensors: Mapping[str, Any]) -> None:
  with tf.init_scope(), tf.device('/CPU:0'):
    tf.raw_ops.SaveV2(
      prefix=os.fspath(prefix),
      tensor_names=list(tensors),
      shape_and_slices=[''] * len(tensors),
      tensors=[tf.convert_to_tensor(t) for t in tensors.values()],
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


@contextlib.contextmanager
def _Reader(prefix: PathLike) -> Iterator[Any]:
  if not os.path.isfile(f'{os.fspath(prefix)}.index'):
    raise errors.DataError(f'There is no checkpoint at {prefix} (no .index file).')
  folder, name = os.path.split(prefix)
  try:
    with WithoutWildcards(folder) as plain:
      yield tf.train.load_checkpoint(os.path.join(plain, name))
  except errors.DataError:
    raise
  except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as e:
    cause = getattr(e, 'message', str(e)).rstrip('.')
    raise errors.DataError(f'The checkpoint {prefix} is damaged: {cause}.') from None


def ListBundle(prefix: PathLike) -> dict[str, tf.TensorSpec]:
  """Returns the shape and dtype of each array, from the index alone."""
  with _Reader(prefix) as reader:
    shapes, dtypes = (
      reader.get_variable_to_shape_map(),
      reader.get_variable_to_dtype_map(),
    )
  return {name: tf.TensorSpec(shapes[name], dtypes[name]) for name in sorted(shapes)}


def ReadBundle(prefix: PathLike, names: Iterable[str] | None = None) -> dict[str, Any]:
  """Returns the tensors called `names` (default: all), with their checksums verified."""
  tensors = {}
  with _Reader(prefix) as reader, tf.init_scope(), tf.device('/CPU:0'):
    dtypes = reader.get_variable_to_dtype_map()
    for name in sorted(dtypes) if names is None else names:
      if name not in dtypes:
        raise errors.DataError(
          f'The checkpoint {prefix} holds no {name!r}.{errors.Suggest(name, dtypes)}'
        )
      tensors[name] = tf.constant(reader.get_tensor(name), dtypes[name])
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
