"""Starts a run from another's checkpoint, with its optimizer and its place in the data."""

import dataclasses
import json
import secrets
import shutil
from collections.abc import Sequence
from typing import Any

from lingo import errors, fs
from lingo.config import overrides as overrides_lib
from lingo.core import arrays
from lingo.runtime.run import Run
from lingo.runtime.storage import checkpoints, history, run_directory


class Branch:
  """Nothing is written until `Create`.

  Attributes:
    run: Until then it reads the parent's directory, under the branch's config.
  """

  def __init__(
    self,
    parent: fs.PathLike,
    logdir: fs.PathLike,
    model: Any,
    overrides: Sequence[overrides_lib.Override],
    datadir: fs.PathLike | None,
  ) -> None:
    path, choice = run_directory.SplitRun(parent)
    self.directory = directory = run_directory.RunDirectory(logdir)
    if directory.exists:  # The same command again, which resumes the branch.
      self.run = Run(logdir, model, overrides, datadir)
      was = self.run.info.parent
      is_same = was.get('run') == run_directory.RunDirectory(path).name and choice in (
        'latest',
        'best',
        str(was.get('step')),
      )
      if not is_same:
        raise errors.ConfigError(
          f'{directory.name} holds a run that is no branch of {parent}. Choose a new '
          '--logdir; or, to resume it, leave out --from.'
        )
      return
    if fs.IsOccupied(directory.path):
      raise errors.ConfigError(f'{directory.name} is not empty. Choose a new --logdir.')
    self.run = Run(path, model, overrides, datadir)
    self._checkpoint = self.run.directory.OpenCheckpoint(choice)
    self.run.RequireOwnAssets(self._checkpoint)

  @property
  def is_new(self) -> bool:
    """Whether it has taken no step of its own, so that its changes are those asked for."""
    if not self.directory.exists:
      return True
    return checkpoints.Steps(self.directory.train) == [self.run.info.parent['step']]

  def Create(self) -> None:
    """Copies the parent as it stood. Training then resumes that, with the changes."""
    run, parent = self.run, self.run.directory
    if parent.path == self.directory.path:
      return
    start = self._checkpoint
    assert start.prefix
    run.Checked(start)  # A config that does not fit leaves nothing behind.
    run.Exclusion()
    lineage = {'run': parent.name, 'id': run.info.id, 'step': start.step}
    inherited = [c for c in run.info.changes if c.get('step', 0) < start.step]
    own: dict[str, Any] = {
      'id': secrets.token_hex(8),
      'parent': lineage,
      'changes': inherited,
    }
    records = (
      r for r in history.ReadRecords(parent.metrics) if r['step'] <= start.step
    )
    with fs.Publishing(self.directory.path) as folder:
      draft = run_directory.RunDirectory(folder)
      parent.CopyDescription(draft)
      draft.WriteInfo(dataclasses.replace(parent.ReadInfo(), **own))
      draft.train.mkdir()
      for file in arrays.BundleFiles(start.prefix):
        shutil.copyfile(file, draft.train / file.name)
      checkpoints.WritePointer(draft.train)
      draft.metrics.write_text(''.join(json.dumps(r) + '\n' for r in records))
    run.directory, run.info = self.directory, dataclasses.replace(run.info, **own)
    run.ForgetInputs()
