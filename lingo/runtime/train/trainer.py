"""Resumes a run, and gives its loop the hooks that the config asks for."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from lingo import config, errors, hub
from lingo.config import stored
from lingo.model import stages
from lingo.runtime.parallel import plan
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.run import Position, Run
from lingo.runtime.state import live_model
from lingo.runtime.storage import assets, checkpoints, history
from lingo.runtime.train import (
  compiling,
  early_stopping,
  epochs,
  excluding,
  hook_states,
  loop,
  nonfinite,
  profiling,
  progress,
  recording,
  saving,
  scoring,
  summarizing,
  tracking,
)
from lingo.runtime.train.hook import Hook

_SHARED_DISK_SECONDS = 60

_log = logging.getLogger(__name__)


def UsersHooks(run: Run, given: Sequence[Any] = ()) -> list[Hook]:
  """Returns those of the config, then those `given`, which may be Params too."""
  listed = run.config.task.train.hooks
  hooks = [
    x.Instantiate() if isinstance(x, config.InstantiableParams) else x
    for x in [*(listed if isinstance(listed, list | tuple) else [listed]), *given]
  ]
  for hook in hooks:
    if not isinstance(hook, Hook):
      raise errors.ConfigError(
        f'A hook must be a lingo.runtime.Hook, or its Params: {hook!r}.'
      )
    if not hasattr(hook, '_params'):
      raise errors.ConfigError(
        f'{type(hook).__name__}.__init__ must call super().__init__().'
      )
  return [*hooks, *tracking.Trackers(run.config.task.train.track)]


class Trainer:
  """A run at its newest whole checkpoint, or at its start. The caller holds the lock."""

  def __init__(self, run: Run, team: cluster.Team) -> None:
    self._run, self._team = run, team
    with team.WithoutDeadline():
      newest = (
        checkpoints.Latest(run.directory.train, checkpoints.Verified, True)
        if team.is_chief
        else None
      )
    step, name, fitted = team.Gather(
      [newest and newest.step, run.info.id, run.epoch_steps]
    )[0]
    if fitted and not team.is_chief:
      epochs.Apply(run, fitted)
    if step is not None:
      _log.info(f'Resuming from step {step}.')
    with team.WithoutDeadline():
      if not team.is_chief:
        run.directory.Await(_SHARED_DISK_SECONDS, step, name)
        newest = None if step is None else run.directory.OpenCheckpoint(step)
      self.loop = loop.Loop(run, run.Load(newest, True, self._Build), team)
      self.position.notes['assets'] = assets.Digests(run.directory.assets)
    if team.is_chief:
      run.directory.RewindEarlier(step or 0)
      self._RecordDevices(is_resuming=step is not None)
    if team.is_chief and hub.Revisions().keys() - run.info.revisions.keys():
      named = json.dumps(stored.ToJson(run.config))
      used = {k: commit for k, commit in hub.Revisions().items() if k in named}
      run.info.revisions = used | run.info.revisions
      run.directory.WriteInfo(run.info)
    self.scoring = scoring.Scoring()

  @property
  def position(self) -> Position:
    return self.loop.position

  def _Build(self, stage: stages.ResolvedStage) -> live_model.LiveModel:
    is_eager = tf.config.functions_run_eagerly()
    return plan.Build(stage.Plain() if is_eager else stage, self._team)

  def _RecordDevices(self, is_resuming: bool) -> None:
    info, now = self._run.info, plan.Devices(self.position.model)
    _log.info(f'Running on {now}.')
    if is_resuming and info.devices not in ('', now):
      _log.warning(
        f'This run was on {info.devices}, so rounding may differ from that of an unbroken run.'
      )
      self._run.directory.KeepAsEarlier(self.position.step)
    if info.devices != now:
      info.devices = now
      self._run.directory.WriteInfo(info)

  def Train(
    self, hooks: Sequence[Hook], profile: tuple[int, int] | None = None
  ) -> dict[str, dict[str, float]]:
    """Returns the newest metrics of each data set."""
    log = history.History(self._run.directory.path, writes=self._team.is_chief)
    self.scoring.log = log
    built_in = [
      *([profiling.Profiling(profile)] if profile else []),
      compiling.Compiling(self.loop),
      *([excluding.Excluding()] if self._run.config.task.train.without else []),
      nonfinite.Guard(),
      recording.Recording(log),
      progress.Progress(self.loop),
      summarizing.Summarizing(log),
      self.scoring,
      early_stopping.EarlyStopping(log),
    ]
    hooks = [*self.position.model.task.Hooks(), *hooks]
    restoring, keeping = hook_states.Around(hooks)
    has_mesh = plan.HasMesh(self._run.config.task.train.plan)
    saver = saving.SavingInPieces(log) if has_mesh else saving.Saving(log)
    return self.loop.Run([*built_in, restoring, *hooks, keeping, saver]).latest
