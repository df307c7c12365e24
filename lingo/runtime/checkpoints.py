"""Checkpoints: finding, reading and writing them.

A checkpoint is one TensorFlow bundle. Weights are keyed by their theta paths, and every
other key but `global_step` has a slash in it.
"""

import dataclasses
import json
import logging
import os
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from lingo import errors
from lingo.core import arrays
from lingo.runtime import files

FORMAT_VERSION = 1
_STEP, _STATE = 'global_step', 'run/state'
_SUFFIXES = ('.data-00000-of-00001', '.index')  # In the order of publishing.
_NAME = re.compile(r'ckpt-(\d+)\.(index|data-.*)')

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Checkpoint:
  """Attributes:

  tensors: Weights, `optimizer/<learner>/<path>/<slot>`, `ema/<path>` and `loss_scale/*`.
  state: JSON data: the stage, the data position, early stopping, Lingvo-style names.
  """

  step: int
  tensors: dict[str, Any]
  state: dict[str, Any]

  @property
  def stage(self) -> int:
    return self.state.get('stage', 0)

  def Weights(self, averaged: bool = False) -> dict[str, Any]:
    """Returns each weight by path, from its float32 master copy where it has one."""
    weights = {k: v for k, v in self.tensors.items() if '/' not in k}
    for key, value in self.tensors.items():
      if key.startswith('optimizer/') and key.endswith('/master'):
        weights[key.split('/')[-2]] = value
    if averaged:
      weights |= {k[4:]: v for k, v in self.tensors.items() if k.startswith('ema/')}
    return weights


def Prefix(folder: pathlib.Path, step: int) -> pathlib.Path:
  return folder / f'ckpt-{step:08d}'


def Steps(folder: pathlib.Path, committed: bool = True) -> list[int]:
  """The steps that have a checkpoint (or, unless `committed`, a part of one)."""
  names = os.listdir(folder) if folder.is_dir() else []
  matches = filter(None, map(_NAME.fullmatch, names))
  return sorted({int(m[1]) for m in matches if m[2] == 'index' or not committed})


def Read(prefix: str | os.PathLike[str]) -> Checkpoint:
  """Reads and verifies a checkpoint, or any other TensorFlow bundle."""
  tensors = arrays.ReadBundle(prefix)
  state = {}
  if _STATE in tensors:
    state = json.loads(tensors.pop(_STATE).numpy())
    files.CheckVersion(state, FORMAT_VERSION, prefix)
  return Checkpoint(int(tensors.pop(_STEP, 0)), tensors, state)


def ReadFrom(path: str | os.PathLike[str]) -> Checkpoint:
  """Reads a checkpoint by its prefix, or the newest good one in a (run) directory."""
  local = files.LocalPath(path, 'A checkpoint')
  if not local.is_dir():
    return Read(str(local).removesuffix('.index'))
  found = ReadLatest(local / 'train' if (local / 'train').is_dir() else local)
  if found is None:
    raise errors.DataError(f'There is no checkpoint in {local}.')
  return found


def ReadLatest(folder: pathlib.Path, repair: bool = False) -> Checkpoint | None:
  """Reads the newest checkpoint that is whole.

  Args:
    folder: A run's `train` folder.
    repair: Whether to move damaged ones aside. Only the holder of the lock may.
  """
  if repair:
    for partial in folder.glob('.partial-*'):
      partial.unlink()
  for step in reversed(Steps(folder, committed=not repair)):
    try:
      found = Read(Prefix(folder, step))
      if found.step != step or not found.state:
        raise errors.DataError(
          f'{Prefix(folder, step)} holds no lingo run at that step.'
        )
    except errors.DataError as e:
      if repair:
        _log.warning(f'{e} It is set aside in {_SetAside(folder, step)}.')
      elif step not in Steps(folder):  # A live trainer has just deleted it.
        return ReadLatest(folder)
      else:
        _log.warning(f'{e} Trying the one before it.')
    else:
      if repair:
        WritePointer(folder)
      return found
  return None


def _Files(prefix: pathlib.Path) -> Iterator[pathlib.Path]:
  return (prefix.with_name(prefix.name + suffix) for suffix in _SUFFIXES)


def _SetAside(folder: pathlib.Path, step: int) -> pathlib.Path:
  aside = folder / 'damaged' / str(step)
  while aside.exists():
    aside = aside.with_name(aside.name + '_')
  aside.mkdir(parents=True)
  for file in folder.glob(f'{Prefix(folder, step).name}.*'):
    file.rename(aside / file.name)
  return aside


def Write(prefix: pathlib.Path, checkpoint: Checkpoint) -> None:
  """Publishes a checkpoint whole or not at all: renaming its index is the commit."""
  state = json.dumps(
    checkpoint.state | {'format_version': FORMAT_VERSION}, sort_keys=True
  )
  extras = {_STEP: tf.constant(checkpoint.step, tf.int64), _STATE: state}
  partial = prefix.with_name(f'.partial-{prefix.name}')
  try:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    arrays.WriteBundle(partial, checkpoint.tensors | extras)
    for written, published in zip(_Files(partial), _Files(prefix), strict=True):
      files.Flush(written)
      written.replace(published)
      files.Flush(prefix.parent)
  except (OSError, tf.errors.OpError) as e:
    for leftover in prefix.parent.glob('.partial-*'):
      leftover.unlink()
    cause = e.strerror if isinstance(e, OSError) else e.message.rpartition('; ')[2]
    raise errors.CannotWrite(
      prefix, OSError(28, str(cause).split(' [Op:')[0])
    ) from None


def WritePointer(folder: pathlib.Path) -> None:
  """Writes the file that `tf.train.latest_checkpoint` reads, with relative paths."""
  names = [Prefix(folder, step).name for step in Steps(folder)]
  lines = [f'model_checkpoint_path: "{names[-1]}"\n']
  lines += [f'all_model_checkpoint_paths: "{name}"\n' for name in names]
  files.WriteAtomically(folder / 'checkpoint', ''.join(lines))


def Delete(folder: pathlib.Path, step: int) -> None:
  for file in reversed(list(_Files(Prefix(folder, step)))):
    file.unlink(missing_ok=True)
