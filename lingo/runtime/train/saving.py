"""Saves checkpoints in the background, and deletes those no longer wanted."""

import concurrent.futures
import dataclasses
import math
import pathlib
import sys
import time
from collections.abc import Collection

from lingo import fs
from lingo.runtime.storage import checkpoints, frozen, history
from lingo.runtime.train.hook import Hook, IsDue, Training


class Saving(Hook):
  """Writes one checkpoint at a time. A failure is raised after a later step."""

  def __init__(self, log: history.History) -> None:
    super().__init__()
    self._log = log
    self._writer = concurrent.futures.ThreadPoolExecutor(1, 'lingo-saver')
    self._pending: concurrent.futures.Future[None] | None = None

  def Begin(self, training: Training) -> None:
    self._folder, self._p = (
      training._run.directory.train,
      training._run.config.task.train,
    )
    self._frozen = frozen.FrozenTensors(self._folder)
    self._saved_step = max(checkpoints.Steps(self._folder), default=None)
    self._saved_at, self._first_step = time.monotonic(), training.step
    self._outer_error = sys.exception()

  def _NeedsState(self, training: Training, step: int) -> bool:
    return self._IsOverdue() or IsDue(step, self._p.save_interval_steps)

  def _IsOverdue(self) -> bool:
    return 0 < (self._p.save_interval_seconds or 0) < time.monotonic() - self._saved_at

  def _Agreed(self, training: Training, wants_to: bool) -> bool:
    return wants_to

  def AfterStep(self, training: Training) -> None:
    training._run.directory.RequireLease()
    model, step = training._position.model, training.step
    wants_to, training._wants_save = training._wants_save, False
    wants_to = self._Agreed(
      training, wants_to or (self._IsOverdue() and not training._is_ahead)
    )
    is_end = step in (model.stage.end, training.last_step)
    is_best = training._best_step == step
    if wants_to or is_best or is_end or IsDue(step, self._p.save_interval_steps):
      self._Save(training)
    if self._pending and self._pending.done():
      self._Wait()

  def End(self, training: Training) -> None:
    """Also saves the steps before an error, if one process can vouch for them."""
    error = None if sys.exception() is self._outer_error else sys.exception()
    is_worth_it = isinstance(error, Exception) and training.step > self._first_step
    try:
      if not error or (
        is_worth_it and training._is_whole and training._team.count == 1
      ):
        with training._team.WithoutDeadline():
          self._Wait()
        self._Save(training)
        with training._team.WithoutDeadline():
          self._Wait()
    finally:
      self._writer.shutdown()
      self._frozen.close()

  def _Wait(self) -> None:
    pending, self._pending = self._pending, None
    if pending:
      pending.result()

  def _Save(self, training: Training) -> None:
    if self._saved_step != training.step:
      self._Start(training)
      self._saved_step, self._saved_at = training.step, time.monotonic()

  def _Start(self, training: Training) -> None:
    if training.is_chief:
      model, checkpoint = training._position.model, training._position.ToCheckpoint()
      trained = {w.path for learner in model.learners for w in learner.weights}
      keep = self._StepsToKeep(training)
      self._Wait()
      self._pending = self._writer.submit(
        self._Write, checkpoint, model.weights.keys() - trained, keep
      )

  def _StepsToKeep(self, training: Training) -> set[int]:
    """It also puts the records on the disk, which a checkpoint must not get ahead of."""
    run = training._run
    ranked = run.ranking.Scores(self._log.records)
    self._log.Sync()
    return {
      *(s.end for s in run.stages[:-1]),
      *sorted(ranked, key=ranked.__getitem__)[:1],
    }

  def _Write(
    self,
    checkpoint: checkpoints.Checkpoint,
    untrained: Collection[str],
    keep: Collection[int],
  ) -> None:
    """Afterwards, old checkpoints go unless their step is in `keep`."""
    checkpoints.Add(self._folder, *self._frozen.Split(checkpoint, untrained))
    count = self._p.save_max_to_keep
    period = 3600 * (self._p.save_keep_checkpoint_every_n_hours or 0)
    last_kept = -math.inf
    for step in checkpoints.Steps(self._folder)[:-count] if count else ():
      saved = (
        pathlib.Path(f'{checkpoints.Prefix(self._folder, step)}.index').stat().st_mtime
      )
      if period and saved - last_kept >= period:
        last_kept = saved
      elif step not in keep:
        checkpoints.Delete(self._folder, step)
    checkpoints.WritePointer(self._folder)


class SavingInPieces(Saving):
  """For a mesh. Each process writes its own pieces, and the chief then joins the indices.

  Training waits meanwhile, since a copy of the state might not fit.
  """

  def _Agreed(self, training: Training, wants_to: bool) -> bool:
    return training._team.Saves(wants_to)  # Their clocks and hooks may differ.

  def _Start(self, training: Training) -> None:
    team, checkpoint = training._team, training._position.ToCheckpoint()
    directory = training._run.directory
    scratch = fs.ScratchFolder(self._folder, f'pieces-{training.step}')
    pieces = ((k, piece) for k, x in checkpoint.tensors.items() for piece in x.Pieces())
    with team.WithoutDeadline():
      mine = checkpoints.WriteParts(scratch, team.index, pieces)
      if not team.is_chief:
        directory.Share(scratch, is_chief=False)
    parts = [scratch / name for names in team.Gather(mine) for name in names]
    with team.WithoutDeadline():
      if team.is_chief:
        directory.Share(scratch, is_chief=True)
        whole = dataclasses.replace(checkpoint, tensors={}, parts=parts)
        self._Write(whole, (), self._StepsToKeep(training))
        fs.RemoveDrafts(self._folder, 'pieces-')
