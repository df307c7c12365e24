"""Arrays in ordinary TensorFlow checkpoints."""

import os
from collections.abc import Iterable, Mapping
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


def ListBundle(prefix: PathLike) -> dict[str, tf.TensorSpec]:
  """Returns the shape and dtype of each array, from the index alone."""
  if not tf.io.gfile.exists(f'{os.fspath(prefix)}.index'):
    raise errors.DataError(f'There is no checkpoint at {prefix} (no .index file).')
  try:
    reader = tf.train.load_checkpoint(os.fspath(prefix))
    shapes = reader.get_variable_to_shape_map()
    dtypes = reader.get_variable_to_dtype_map()
  except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as e:
    raise _Damaged(prefix, e) from None
  return {name: tf.TensorSpec(shapes[name], dtypes[name]) for name in sorted(shapes)}


def ReadBundle(prefix: PathLike, names: Iterable[str] | None = None) -> dict[str, Any]:
  """Returns the tensors called `names` (default: all), with their checksums verified."""
  specs = ListBundle(prefix)
  wanted = list(specs if names is None else names)
  for name in wanted:
    if name not in specs:
      raise errors.DataError(
        f'The checkpoint {prefix} holds no {name!r}.{errors.Suggest(name, specs)}'
      )
  if not wanted:
    return {}
  try:
    with tf.init_scope(), tf.device('/CPU:0'):
      tensors = tf.raw_ops.RestoreV2(
        prefix=os.fspath(prefix),
        tensor_names=wanted,
        shape_and_slices=[''] * len(wanted),
        dtypes=[specs[name].dtype for name in wanted],
      )
  except tf.errors.OpError as e:
    raise _Damaged(prefix, e) from None
  return dict(zip(wanted, tensors, strict=True))


def _Damaged(prefix: PathLike, error: Exception) -> errors.DataError:
  cause = getattr(error, 'message', str(error)).rpartition('}} ')[2].split(' [Op:')[0]
  return errors.DataError(f'The checkpoint {prefix} is damaged: {cause}')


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
