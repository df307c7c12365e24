"""Scores a checkpoint on its run's mesh, so that no process holds the whole model."""

import dataclasses
import functools
import json
import logging
import math
import pathlib
import tempfile

from lingo.model import settings
from lingo.runtime.evaluation import evaluator, reports
from lingo.runtime.parallel import devices, plan
from lingo.runtime.parallel.workers import cluster, launcher
from lingo.runtime.run import Position, Run
from lingo.runtime.storage import checkpoints, run_directory

_SCORES = 'scores.json'

_log = logging.getLogger(__name__)


def IsPossible(run: Run) -> bool:
  """Whether the run has a mesh, which this job or machine can provide."""
  p = run.config.task.train.plan
  if not plan.HasMesh(p) or plan.Join(p.mesh).count > 1:
    return plan.HasMesh(p)
  size = math.prod(settings.MeshShape(p.mesh).values())
  if 0 < devices.GpuCount() < size or p.workers > launcher.MostWorkers():
    _log.warning(
      f'This machine is too small for --mesh={p.mesh}, so it uses one device.'
    )
    return False
  return True


class Scorer:
  """Scores one checkpoint, or the initial weights for None. A team does so together."""

  def __init__(self, run: Run, checkpoint: checkpoints.Checkpoint | None) -> None:
    self._run, self._checkpoint = run, checkpoint
    self._plan = run.config.task.train.plan
    self._loaded: tuple[Position, evaluator.Evaluator] | None = None

  def __call__(self, dataset: str, decoding: bool) -> dict[str, float]:
    team = plan.Join(self._plan.mesh)
    if self._plan.workers > 1 and team.count == 1:
      return self._InWorkers(dataset, decoding)
    with team.Watching(self._plan.stall_seconds):
      position, scorer = self._Loaded(team)
      score = scorer.Decode if decoding else scorer.Evaluate
      result = score(dataset, position.step, team)
      with team.WithoutDeadline():
        if team.is_chief:
          reports.WriteOnRequest(self._run, position, dataset, result)
    return result.scores

  def _Loaded(self, team: cluster.Team) -> tuple[Position, evaluator.Evaluator]:
    if not self._loaded:
      # A trainer may have saved again since another worker looked.
      prefix = team.Gather(self._checkpoint and str(self._checkpoint.prefix))[0]
      with team.WithoutDeadline():
        position = self._run.Load(
          prefix and checkpoints.Open(prefix),
          False,
          functools.partial(plan.Build, team=team),
        )
      self._loaded = position, evaluator.Evaluator(self._run, position.model)
    return self._loaded

  def _InWorkers(self, dataset: str, decoding: bool) -> dict[str, float]:
    """They get the config, which may differ from the stored one, through a folder."""
    run, prefix = self._run, self._checkpoint.prefix if self._checkpoint else ''
    with tempfile.TemporaryDirectory(prefix='lingo-') as folder:
      run_directory.RunDirectory(folder).Write(
        run.config, dataclasses.replace(run.info)
      )
      launcher.RunOnce(
        self._plan, 'score', run.directory.path, folder, prefix, dataset, decoding or ''
      )
      return json.loads(pathlib.Path(folder, _SCORES).read_text())


def Work(
  team: cluster.Team, logdir: str, folder: str, prefix: str, dataset: str, decoding: str
) -> None:
  """What each of a `Scorer`'s workers does."""
  run = Run(folder)
  run.directory = run_directory.RunDirectory(logdir)
  scores = Scorer(run, checkpoints.Open(prefix) if prefix else None)(
    dataset, bool(decoding)
  )
  if team.is_chief:
    pathlib.Path(folder, _SCORES).write_text(json.dumps(scores, default=float))
