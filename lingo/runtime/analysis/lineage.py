"""What a run's files say of its past: how each step was set up, and where it was saved."""

import contextlib
import dataclasses
import functools

from lingo import errors, fs
from lingo.runtime.storage import checkpoints, history, run_directory


@dataclasses.dataclass(frozen=True)
class Span:
  """The steps after `start`, up to `stop`, which `description` describes."""

  start: int
  stop: int
  description: run_directory.RunDirectory

  @functools.cached_property
  def info(self) -> run_directory.RunInfo:
    return self.description.ReadInfo()


class Lineage:
  """A run and, for the steps before it branched, its parent. It imports no code.

  Attributes:
    records: Those of training, by step.
    homes: The directory of each checkpoint, by step.
    spans: In order. Steps that none covers cannot be taken again.
  """

  def __init__(self, logdir: fs.PathLike) -> None:
    self.directory = directory = run_directory.RunDirectory(logdir)
    self.info = info = directory.ReadInfo()
    records = history.ReadRecords(directory.metrics)
    self.records = {r['step']: r for r in records if r['dataset'] == 'train'}
    self.homes = dict.fromkeys(checkpoints.Steps(directory.train), directory)
    self.last_step = max([0, *self.records, *self.homes])
    self.spans: list[Span] = []
    start = info.parent.get('step', 0)
    if parent := self._Parent():
      self.homes = {k: x for k, x in parent.homes.items() if k <= start} | self.homes
      self.spans = [
        dataclasses.replace(x, stop=min(x.stop, start))
        for x in parent.spans
        if x.start < start or not start
      ]
    earlier = directory.Earlier()
    # Before runs kept their earlier descriptions, a change replaced the only one.
    changed = (change.get('step', 0) for change in info.changes)
    start = max([start, *(x for x in changed if not any(k <= x for k in earlier))])
    for stop, description in [*earlier.items(), (self.last_step, directory)]:
      if stop > start or description is directory:
        self.spans.append(Span(start, stop, description))
        start = stop

  def _Parent(self) -> 'Lineage | None':
    """It is found where it was, or beside this run, if the two have moved together."""
    if not (path := self.info.parent.get('run')):
      return None
    folder, name = self.directory.name.rpartition('/')[0], path.rpartition('/')[2]
    for place in f'{folder}/{name}', path:
      with contextlib.suppress(errors.UserError):  # It is gone, or its store is closed.
        found = run_directory.RunDirectory(place)
        is_other = found.path != self.directory.path
        if is_other and found.ReadInfo().id == self.info.parent.get('id'):
          return Lineage(found.path)
    return None

  def Has(self, step: int) -> bool:
    """Whether a step can be taken again. Step 0 stands for the initial weights."""
    return any(x.start < step <= x.stop or x.start == step == 0 for x in self.spans)

  def SpanOf(self, step: int) -> Span:
    if step > self.last_step:
      raise errors.ConfigError(
        f'{self.directory.name} has taken {self.last_step} steps, so it has no step {step}.'
      )
    for span in self.spans:
      if span.start < step <= span.stop or span.start == step == 0:
        return span
    if step <= self.info.parent.get('step', -1):
      raise errors.ConfigError(
        f'Step {step} was taken by {self.info.parent["run"]}, of which {self.directory.name} '
        'is a branch. That run is no longer there, or cannot take the step again.'
      )
    raise errors.ConfigError(
      f'{self.directory.name} was changed on resuming, by a lingo that did not keep the '
      f'config from before, so step {step} cannot be taken again.'
    )

  def CheckpointAt(self, step: int) -> int | None:
    """Returns the newest checkpoint up to `step`; None for the initial weights."""
    return max((saved for saved in self.homes if saved <= step), default=None)

  def Open(self, step: int) -> checkpoints.Checkpoint:
    return self.homes[step].OpenCheckpoint(step)
