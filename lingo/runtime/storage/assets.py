"""Keeps weights with the vocabularies and statistics that they were trained with."""

import hashlib
import pathlib
from collections.abc import Mapping

from lingo import errors
from lingo.runtime.storage import checkpoints, run_directory


def Digests(folder: pathlib.Path) -> dict[str, str]:
  return {
    str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).hexdigest()
    for file in sorted(folder.rglob('[!.]*'))
    if file.is_file() and not file.parent.name.startswith('.partial-')
  }


def HomeOf(checkpoint: checkpoints.Checkpoint) -> run_directory.RunDirectory | None:
  """The run whose folder holds a checkpoint, directly or under `train`."""
  folders = checkpoint.prefix.absolute().parents[:2] if checkpoint.prefix else ()
  runs = map(run_directory.RunDirectory, folders if checkpoint.notes else ())
  return next((run for run in runs if run.exists), None)


def TrainedWith(checkpoint: checkpoints.Checkpoint) -> dict[str, str]:
  """The digests of a checkpoint's assets. An older one leaves them to its run.json."""
  if (recorded := checkpoint.notes.get('assets')) is not None:
    return recorded
  home = HomeOf(checkpoint)
  return home.ReadInfo().assets if home else {}


def Lacking(wanted: Mapping[str, str], folder: pathlib.Path) -> list[str]:
  """Returns the names of those digests that `folder` lacks, under that name if it has it."""
  present = Digests(folder) if wanted else {}
  return [
    name
    for name, digest in wanted.items()
    if digest not in ([present[name]] if name in present else present.values())
  ]


def Require(wanted: Mapping[str, str], folder: pathlib.Path, weights: object) -> None:
  if lacking := Lacking(wanted, folder):
    raise errors.DataError(
      f'The weights of {weights} were trained with another vocabulary or other statistics '
      f'than {folder} holds ({", ".join(lacking)}), so the results would be wrong. Put '
      'the original back, or use weights that belong with these.'
    )
