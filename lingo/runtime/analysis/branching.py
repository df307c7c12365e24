"""Starts a run from another's checkpoint, with its optimizer and its place in the data."""

import contextlib
import dataclasses
import json
import logging
import pathlib
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from lingo import errors, fs, stores
from lingo.config import overrides as overrides_lib
from lingo.core import arrays
from lingo.runtime.analysis import lineage, rerun
from lingo.runtime.parallel.workers import membership
from lingo.runtime.run import Run
from lingo.runtime.storage import checkpoints, history, run_directory

_log = logging.getLogger(__name__)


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
    self._start: checkpoints.Checkpoint | int
    if _MustReplay(self.run.directory, choice):
      self._start = int(choice)
    else:
      self._start = self.run.directory.OpenCheckpoint(choice)
      self.run.RequireOwnAssets(self._start)

  @property
  def is_new(self) -> bool:
    """Whether it has taken no step of its own, so that its changes are those asked for."""
    if not self.directory.exists:
      return True
    return checkpoints.Steps(self.directory.train) == [self.run.info.parent['step']]

  def Create(self) -> None:
    """Copies the parent as it stood. Training then resumes that, with the changes."""
    if self.run.directory.path != self.directory.path:
      self.run.Exclusion()  # A config that does not fit leaves nothing behind.
      with self._Start() as start:
        self._CopyFrom(self.run.Checked(start))

  @contextlib.contextmanager
  def _Start(self) -> Iterator[checkpoints.Checkpoint]:
    if not isinstance(step := self._start, int):
      yield step
      return
    parent = self.run.directory
    has_moved = not stores.IsFolder(parent.ReadInfo().datadir)
    datadir = self.run.info.datadir if has_moved else None
    with tempfile.TemporaryDirectory() as folder:
      with rerun.Rerun(parent.path, datadir=datadir) as again:
        if again.SetupOf(step).has_other_data:
          raise errors.ConfigError(
            f'{parent.name} has no checkpoint of step {step}, and without its own data it '
            'cannot be replayed to there. Put that back, or choose a step that is saved.'
          )
        _log.info(
          f'Step {step} has no checkpoint: replaying from step {again.Seek(step, step)}.'
        )
        again.Advance(step)
        prefix = checkpoints.Add(pathlib.Path(folder), again.position.ToCheckpoint())
      self.run.RequireOwnAssets(start := checkpoints.Open(prefix))
      yield start

  def _CopyFrom(self, start: checkpoints.Checkpoint) -> None:
    run, parent = self.run, self.run.directory
    assert start.prefix
    for later in (x for x in run.info.changes if x.get('step', 0) > start.step):
      _log.warning(
        f'{parent.name} was changed at step {later["step"]}, and the branch has that change '
        f'from its start: {"; ".join(later.get("changes", []))}'
      )
    origin = {'run': parent.name, 'id': run.info.id, 'step': start.step}
    inherited = [c for c in run.info.changes if c.get('step', 0) < start.step]
    own: dict[str, Any] = {
      'id': secrets.token_hex(8),
      'parent': origin,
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


def _MustReplay(directory: run_directory.RunDirectory, choice: str) -> bool:
  """Whether it names a step that was taken and not saved. A cluster cannot take it again."""
  if not choice.isdecimal() or int(choice) in checkpoints.Steps(directory.train):
    return False
  return membership.Find().count == 1 and lineage.Lineage(directory.path).Has(
    int(choice)
  )
