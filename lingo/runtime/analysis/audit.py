"""Checks that a run's checkpoints follow from its config and data."""

import dataclasses
import itertools
import logging
import random

from lingo import errors
from lingo.core import arrays
from lingo.runtime.analysis import bits
from lingo.runtime.analysis import lineage as lineage_lib
from lingo.runtime.analysis import rerun as rerun_lib

# From a checkpoint, or from the initial weights, to the next checkpoint.
Interval = tuple[int | None, int]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Finding:
  """Attributes:

  first: Of the `differing` tensors: the replay's values, then the checkpoint's.
  damage: Why a checkpoint could not be read.
  """

  start: int | None
  step: int
  tensors: int = 0
  differing: int = 0
  first: bits.Difference | None = None
  damage: str | None = None

  @property
  def ok(self) -> bool:
    return not (self.first or self.damage)


def Intervals(rerun: rerun_lib.Rerun) -> list[Interval]:
  """Returns those that end in the run's own directory, and can be replayed."""
  lineage, found = rerun.lineage, []
  for start, stop in itertools.pairwise([None, *sorted(lineage.homes)]):
    assert stop is not None
    if lineage.homes[stop] is lineage.directory:
      if _IsCovered(lineage, start, stop):
        found.append((start, stop))
      else:
        rerun.Caveat(f'Checkpoint {stop} is not audited: how it was trained is lost.')
  if not found:
    raise errors.ConfigError(f'{lineage.directory.name} has no checkpoint to audit.')
  return found


def _IsCovered(lineage: lineage_lib.Lineage, start: int | None, stop: int) -> bool:
  ends = (x.stop + 1 for x in lineage.spans if (start or 0) < x.stop < stop)
  return all(map(lineage.Has, [min((start or 0) + 1, stop), *ends, stop]))


def Sample(intervals: list[Interval], count: int) -> list[Interval]:
  """Returns the newest, and others at random."""
  *older, newest = intervals
  chosen = random.sample(older, min(count - 1, len(older)))
  return [*(x for x in older if x in chosen), newest]


def Check(rerun: rerun_lib.Rerun, interval: Interval) -> Finding:
  start, stop = interval
  origin = 'the initial weights' if start is None else f'checkpoint {start}'
  _log.info(f'Replaying from {origin} to step {stop}.')
  try:
    rerun.Load(start, stop)
    saved = rerun.lineage.Open(stop).tensors
    rerun.Advance(stop)
    replayed = rerun.position.ToCheckpoint().tensors
    if not stop:  # Initial weights may be saved without the state of training.
      replayed = {k: x for k, x in replayed.items() if k in saved or '/' not in k}
    found = list(bits.Differences(replayed, saved))
  except arrays.DamagedError as e:
    return Finding(start, stop, damage=str(e))
  return Finding(start, stop, len(saved), len(found), found[0] if found else None)
