"""Saves checkpoints in the background, and deletes those no longer wanted."""

import concurrent.futures
import math
import pathlib
from collections.abc import Collection

from lingo import config
from lingo.runtime import checkpoints


class Saver:
  """Writes one checkpoint at a time. A failure is raised by the next call."""

  def __init__(self, folder: pathlib.Path, train: config.Params) -> None:
    self._folder, self._train = folder, train
    self._writer = concurrent.futures.ThreadPoolExecutor(1, 'lingo-saver')
    self._pending: concurrent.futures.Future[None] | None = None

  def Save(self, checkpoint: checkpoints.Checkpoint, keep: Collection[int]) -> None:
    """Starts to save. Afterwards, old checkpoints go unless their step is in `keep`."""
    self.Wait()
    self._pending = self._writer.submit(self._Write, checkpoint, keep)

  def Poll(self) -> None:
    if self._pending and self._pending.done():
      self.Wait()

  def Wait(self) -> None:
    pending, self._pending = self._pending, None
    if pending:
      pending.result()

  def close(self) -> None:
    self._writer.shutdown()
    self.Wait()

  def _Write(self, checkpoint: checkpoints.Checkpoint, keep: Collection[int]) -> None:
    checkpoints.Write(checkpoints.Prefix(self._folder, checkpoint.step), checkpoint)
    checkpoints.WritePointer(self._folder)
    count = self._train.save_max_to_keep
    period = 3600 * (self._train.save_keep_checkpoint_every_n_hours or 0)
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
