"""Saves checkpoints in the background, and deletes those no longer wanted."""

import concurrent.futures
import contextlib
import math
import pathlib
import sys
import time
from collections.abc import Collection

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

  def AfterStep(self, training: Training) -> None:
    model, step = training._position.model, training.step
    is_overdue = (
      0 < (self._p.save_interval_seconds or 0) < time.monotonic() - self._saved_at
    )
    wants_to, training._wants_save = training._wants_save, False
    wants_to |= is_overdue
    if model.shard:  # All take part, and their clocks and hooks may differ.
      wants_to = training._team.Saves(wants_to)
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
    model, run = training._position.model, training._run
    if self._saved_step == training.step:
      return
    if (
      training.is_chief or model.shard
    ):  # All take part in gathering a mesh's variables.
      checkpoint = training._position.ToCheckpoint()
    if training.is_chief:
      ranked = run.ranking.Scores(self._log.records)
      keep = {
        *(s.end for s in run.stages[:-1]),
        *sorted(ranked, key=ranked.__getitem__)[:1],
      }
      trained = {w.path for learner in model.learners for w in learner.weights}
      self._log.Sync()
    with training._team.WithoutDeadline() if model.shard else contextlib.nullcontext():
      if training.is_chief:
        self._Wait()
        self._pending = self._writer.submit(
          self._Write, checkpoint, model.weights.keys() - trained, keep
        )
    self._saved_step, self._saved_at = training.step, time.monotonic()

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
