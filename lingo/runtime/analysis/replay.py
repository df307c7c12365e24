"""Says what happened at a step: which examples, and which layers."""

import dataclasses
import json
import logging
import math
import secrets
import statistics
from typing import Any

from lingo import errors, fs
from lingo.runtime.analysis import dissection, spikes
from lingo.runtime.analysis import rerun as rerun_lib
from lingo.runtime.step import update
from lingo.runtime.storage import checkpoints, history, run_directory

_NEARBY = 20  # How far from a step an ordinary one is looked for.
_OUTLIER = 4.0  # The excess at which an example stands out from its batch.
_TOLERANCE = 0.02

_log = logging.getLogger(__name__)

Report = dict[str, Any]


def Step(rerun: rerun_lib.Rerun, step: int, out: fs.PathLike | None = None) -> Report:
  """`out` gets a branch that stands just before the step, for training to go on from."""
  to = run_directory.RunDirectory(out) if out else None
  if to and (
    fs.IsOccupied(to.path) or to.path.is_relative_to(rerun.lineage.directory.path)
  ):
    raise errors.ConfigError(
      f'{out} is not empty, or is in the run. Choose a new --out.'
    )
  start = rerun.Seek(step - 1, step)
  _log.info(f'Replaying steps {start + 1} to {step}.')
  examiner = _Examiner(rerun, step)

  def Observe(taken: rerun_lib.Taken) -> bool:
    examiner.Note(taken)
    if taken.step == step:
      examiner.Examine(taken)
    return taken.step >= step and not examiner.waiting

  if to:
    rerun.Advance(step - 1, Observe, step - _NEARBY)
    _SaveBranch(rerun, to)
  rerun.Advance(step, Observe, step - _NEARBY)
  if examiner.waiting:
    rerun.Advance(min(step + _NEARBY, rerun.lineage.last_step), Observe, step)
  return examiner.reports[step]


def Spikes(
  rerun: rerun_lib.Rerun, first: int, last: int, most: int
) -> tuple[dict[int, float], list[Report]]:
  """Returns the excess of each spike in these steps, and reports on the `most` largest."""
  records, steps = rerun.lineage.records, range(first, last + 1)
  if all(step in records for step in steps):
    starts = [stage.start for stage in rerun.SetupOf(last).run.stages]
    found = {k: x for k, x in spikes.Find(records, starts).items() if k in steps}
    return found, [Step(rerun, step) for step in sorted(_Largest(found, most))]
  start = rerun.Seek(first - 1, last)
  _log.info(
    f'Not every step has a record, so this replays steps {start + 1} to {last}.'
  )
  examiner, found = _Examiner(rerun, last), {}

  def Observe(taken: rerun_lib.Taken) -> None:
    if (score := examiner.Note(taken)) > spikes.SPIKE and taken.step in steps:
      found[taken.step] = score
      if taken.step in _Largest(found, most):
        examiner.Examine(taken)

  rerun.Advance(last, Observe, first - _NEARBY)
  return found, [examiner.reports[step] for step in sorted(_Largest(found, most))]


def _Largest(scores: dict[int, float], most: int) -> list[int]:
  return sorted(scores, key=lambda step: (-scores[step], step))[:most]


def _SaveBranch(rerun: rerun_lib.Rerun, to: run_directory.RunDirectory) -> None:
  lineage, step = rerun.lineage, rerun.position.step + 1
  span = lineage.SpanOf(step)
  info = dataclasses.replace(
    span.info,
    id=secrets.token_hex(8),
    parent={
      'run': lineage.directory.name,
      'id': lineage.info.id,
      'step': step - 1,
    },
    changes=[c for c in span.info.changes if c.get('step', 0) < step - 1],
  )
  records = history.ReadRecords(lineage.directory.metrics)
  with fs.Publishing(to.path) as folder:
    draft = run_directory.RunDirectory(folder)
    span.description.CopyDescription(draft)
    draft.WriteInfo(info)
    checkpoints.Add(draft.train, rerun.position.ToCheckpoint())
    lines = (json.dumps(r) + '\n' for r in records if r['step'] < step)
    draft.metrics.write_text(''.join(lines))
  with to.Locked():  # That uploads one at a URL.
    pass


class _Examiner:
  """Reports on steps as they pass, each beside the last calm one of the same model and task.

  Attributes:
    waiting: The reports that had no such step before them, and take the next.
  """

  def __init__(self, rerun: rerun_lib.Rerun, last: int) -> None:
    self._rerun = rerun
    self._detector = spikes.Detector(x.start for x in rerun.SetupOf(last).run.stages)
    self._calm: dict[Any, rerun_lib.Taken] = {}
    self.reports: dict[int, Report] = {}
    self.waiting: list[tuple[Any, Report]] = []

  def Note(self, taken: rerun_lib.Taken) -> float:
    """Returns the step's excess."""
    score, kind = self._detector.Score(taken.step, taken.metrics), _Kind(taken)
    self._before = self._calm.get(kind)
    if taken.before and score < spikes.CALM and not taken.metrics[update.SKIPPED]:
      self._calm[kind] = taken
      for _, report in (x for x in self.waiting if x[0] == kind):
        _AddOrdinary(report, taken)
      self.waiting = [x for x in self.waiting if x[0] != kind]
    return score

  def Examine(self, taken: rerun_lib.Taken) -> None:
    _log.info(f'Examining step {taken.step}.')
    inside = dissection.Dissection(taken)
    classes = {x.path: type(x).__name__ for x in inside.model.task.Layers()}
    layers = [
      {'path': path, 'class': classes[path], **sizes._asdict(), 'ordinary': None}
      for path, sizes in inside.Layers().items()
    ]
    is_skipped = taken.metrics[update.SKIPPED]
    self.reports[taken.step] = report = {
      'step': taken.step,
      'from_step': self._rerun.lineage.CheckpointAt(taken.step - 1),
      'loss': (loss := taken.metrics.get(inside.loss_name)),
      'metrics': taken.metrics,
      'not_finite': inside.WhyNotFinite() if is_skipped else None,
      'ordinary': None,
      'examples': self._Examples(inside, taken.step, loss),
      'layers': layers,
    }
    if self._before:
      _AddOrdinary(report, self._before)
    else:
      self.waiting.append((_Kind(taken), report))

  def _Examples(
    self, inside: dissection.Dissection, step: int, loss: float | None
  ) -> list[dict[str, Any]]:
    try:
      examples = inside.Examples()
    except errors.ConfigError as e:
      self._rerun.Caveat(
        f'This task cannot run on one row, so examples have no loss. {e}'
      )
      return []
    counted = [x for x in examples if x['loss'] is not None]
    finite = [x['loss'] for x in counted if math.isfinite(x['loss'])]
    usual = statistics.median(x['weight'] for x in counted) if counted else 1
    for x in examples:
      x['stands_out'] = x['loss'] is not None and not math.isfinite(x['loss'])
      if x['loss'] is not None and not x['stands_out']:
        excess = spikes.Excess(x['loss'], finite, 0.02 * abs(x['loss']))
        # A mean over few tokens varies more.
        x['stands_out'] = excess * min(1, abs(x['weight'] / usual)) ** 0.5 > _OUTLIER
    if loss is not None and counted and len(finite) == len(counted):
      total = sum(x['weight'] for x in counted)
      mean = sum(x['loss'] * x['weight'] for x in counted) / total
      if not math.isclose(mean, loss, rel_tol=_TOLERANCE, abs_tol=1e-6):
        self._rerun.Caveat(
          f'The examples of step {step}, each alone, have a mean loss of {mean:.4g}, and the '
          f'step has {loss:.4g}: the loss is no mean over examples, or they affect each other.'
        )
    return examples


def _Kind(taken: rerun_lib.Taken) -> Any:
  return taken.model.stage.index, *taken.delivery.batch


def _AddOrdinary(report: Report, taken: rerun_lib.Taken) -> None:
  inside = dissection.Dissection(taken)
  sizes, loss = inside.Layers(), taken.metrics.get(inside.loss_name)
  report['ordinary'] = {'step': taken.step, 'loss': loss, 'metrics': taken.metrics}
  for layer in (x for x in report['layers'] if x['path'] in sizes):
    layer['ordinary'] = sizes[layer['path']]._asdict()
