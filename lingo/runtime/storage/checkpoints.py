"""Checkpoint files: finding, opening and writing them.

A checkpoint is an ordinary TensorFlow bundle of named tensors, with a step and JSON notes.
"""

import dataclasses
import json
import logging
import os
import pathlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from lingo import errors, fs
from lingo.core import arrays
from lingo.runtime.storage import mirror, versioned

FORMAT_VERSION = 1
_STEP, _NOTES, _POINTER = 'global_step', 'run/state', 'checkpoint'
_NAME = re.compile(r'ckpt-(\d+)\.(index|data-.*)')
_PART_BYTES = 64 << 20  # About how much of its share a process copies at a time.
_NOTE_TYPES = {
  'stage': int | None,
  'names': dict[str, str] | None,
  'assets': dict[str, str] | None,
  'data': dict | None,
  'early_stop': dict[str, int | float] | None,
  'hooks': dict | None,
}

_Result = TypeVar('_Result')

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Checkpoint:
  """What a checkpoint holds. Opening one reads no tensor until it is converted.

  Attributes:
    notes: JSON data: the stage, the data position, the state of hooks, and more.
    prefix: Where it was read from.
    parts: Bundles from `WriteParts`, which hold more of it until it is written.
  """

  step: int
  tensors: Mapping[str, Any]
  notes: dict[str, Any]
  prefix: pathlib.Path | None = None
  parts: Sequence[pathlib.Path] = ()

  @property
  def stage(self) -> int:
    return self.notes.get('stage') or 0


def Prefix(folder: pathlib.Path, step: int) -> pathlib.Path:
  return folder / f'ckpt-{step:08d}'


def Steps(folder: pathlib.Path, committed: bool = True) -> list[int]:
  """The steps that have a checkpoint (or, unless `committed`, a part of one)."""
  names = os.listdir(folder) if folder.is_dir() else []
  matches = filter(None, map(_NAME.fullmatch, names))
  return sorted({int(m[1]) for m in matches if m[2] == 'index' or not committed})


def WereSaved(folder: pathlib.Path) -> bool:
  """Whether a checkpoint was ever committed here, even if it has since been lost."""
  return bool(Steps(folder)) or (folder / _POINTER).exists()


def Open(prefix: fs.PathLike) -> Checkpoint:
  """Opens a checkpoint, or any other TensorFlow bundle."""
  if store := mirror.Around(pathlib.Path(prefix)):
    store.Fetch(arrays.BundleFiles(prefix))
  tensors, notes = arrays.OpenBundle(prefix), {}
  if _NOTES in tensors:
    try:
      notes = json.loads(tensors.pop(_NOTES).read().numpy())
    except json.JSONDecodeError:
      notes = {}
    versioned.Check(notes, FORMAT_VERSION, prefix, _NOTE_TYPES)
  step = int(tensors.pop(_STEP).read()) if _STEP in tensors else 0
  return Checkpoint(step, tensors, notes, pathlib.Path(prefix))


def Latest(
  folder: pathlib.Path, read: Callable[[Checkpoint], _Result], repair: bool = False
) -> _Result | None:
  """Returns `read` of the newest checkpoint in which that finds no damage.

  Args:
    folder: A run's `train` folder. If nothing was ever saved there, the result is None.
    read: Takes from a checkpoint what is needed.
    repair: Whether to move the damaged ones after it aside. Only the lock's holder may.
  """
  if repair:
    fs.RemoveDrafts(folder)
  damaged = {}
  for step in reversed(Steps(folder, committed=not repair)):
    try:
      found = Open(Prefix(folder, step))
      if found.step != step or not found.notes:
        raise arrays.DamagedError(f'{found.prefix} holds no lingo run at that step.')
      result = read(found)
    except arrays.DamagedError as e:
      if not repair and step not in Steps(folder):  # A live trainer has deleted it.
        return Latest(folder, read)
      damaged[step] = e
    else:
      break
  else:
    result = None
    if WereSaved(folder):
      causes = ''.join(f'\n  {e}' for e in damaged.values())
      raise errors.DataError(
        f'No checkpoint in {folder} is whole.{causes}\nNothing was changed. Restore one '
        'from a copy; or, to start again from step 0, delete that folder.'
      )
  for step, cause in damaged.items():
    if repair:
      _log.warning(f'{cause} It is set aside in {_SetAside(folder, step)}.')
    else:
      _log.warning(f'{cause} Using the one before it.')
  if repair and result is not None:
    WritePointer(folder)
  return result


def _SetAside(folder: pathlib.Path, step: int) -> pathlib.Path:
  aside = folder / 'damaged' / str(step)
  while aside.exists():
    aside = aside.with_name(aside.name + '_')
  aside.mkdir(parents=True)
  for file in arrays.BundleFiles(Prefix(folder, step)):
    file.rename(aside / file.name)
  return aside


def Write(
  prefix: pathlib.Path, checkpoint: Checkpoint, base: pathlib.Path | None = None
) -> None:
  """Publishes a checkpoint whole or not at all. It also holds the bundle `base`."""
  notes = json.dumps(
    checkpoint.notes | {'format_version': FORMAT_VERSION}, sort_keys=True
  )
  extras = {_STEP: tf.constant(checkpoint.step, tf.int64), _NOTES: notes}
  before = arrays.BundleFiles(prefix)
  with fs.Publishing(prefix) as draft:
    arrays.WriteBundle(draft, {**checkpoint.tensors, **extras})
    if checkpoint.parts:
      arrays.MoveIntoBundle(draft, checkpoint.parts)
    if base:
      arrays.AddToBundle(draft, base)
    written = {file.name for file in arrays.BundleFiles(draft)}
  for file in before:
    if file.name not in written:
      file.unlink()


def WriteParts(
  scratch: pathlib.Path, writer: int, pieces: Iterable[tuple[str, arrays.Piece]]
) -> list[str]:
  """Writes one process's share of a checkpoint as bundles, and returns their names."""
  names: list[str] = []
  waiting: list[tuple[str, arrays.Piece]] = []

  def Flush() -> None:
    names.append(f'{writer}-{len(names)}')
    arrays.WritePieces(scratch / names[-1], waiting)
    waiting.clear()
    for file in arrays.BundleFiles(scratch / names[-1]):
      fs.Flush(file)

  try:
    scratch.mkdir(parents=True, exist_ok=True)
    size = 0
    for name, piece in pieces:
      waiting.append((name, piece))
      if (size := size + piece.data.nbytes) >= _PART_BYTES:
        size = 0
        Flush()
    if waiting:
      Flush()
  except OSError as e:
    raise errors.CannotWrite(scratch.parent, e) from None
  return names


def Verified(checkpoint: Checkpoint, names: Iterable[str] | None = None) -> Checkpoint:
  """Reads these tensors, or all, and keeps none: damage shows while there is a choice."""
  for name in checkpoint.tensors if names is None else names:
    tf.convert_to_tensor(checkpoint.tensors[name])
  return checkpoint


def Add(
  folder: pathlib.Path, checkpoint: Checkpoint, base: pathlib.Path | None = None
) -> pathlib.Path:
  """Writes a checkpoint among those of a run, and returns its prefix."""
  Write(prefix := Prefix(folder, checkpoint.step), checkpoint, base)
  WritePointer(folder)
  return prefix


def WritePointer(folder: pathlib.Path) -> None:
  """Writes the file that `tf.train.latest_checkpoint` reads, with relative paths."""
  names = [Prefix(folder, step).name for step in Steps(folder)]
  lines = [f'model_checkpoint_path: "{names[-1]}"\n']
  lines += [f'all_model_checkpoint_paths: "{name}"\n' for name in names]
  fs.WriteText(folder / _POINTER, ''.join(lines))


def Delete(folder: pathlib.Path, step: int) -> None:
  for file in reversed(arrays.BundleFiles(Prefix(folder, step))):  # The index first.
    file.unlink(missing_ok=True)
