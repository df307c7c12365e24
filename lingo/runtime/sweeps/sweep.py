"""Runs a sweep: each trial in its own process and run directory."""

import contextlib
import dataclasses
import logging
import pathlib
import subprocess
import sys
import time
import typing
from collections.abc import Sequence
from typing import Any

from lingo import errors, fs
from lingo.runtime import interrupts
from lingo.runtime.analysis import comparison
from lingo.runtime.storage import run_directory, versioned
from lingo.runtime.sweeps.search_space import SearchSpace, Trial

FORMAT_VERSION = 1
_POLL_SECONDS = 0.5

_log = logging.getLogger(__name__)


class Sweep:
  """Keeps its state in `sweep.json`, so running it again goes on where it stopped."""

  def __init__(
    self,
    logdir: str,
    train_flags: Sequence[str],
    grids: Sequence[str],
    ranges: Sequence[str],
    trials: int | None,
    metric: str | None,
  ) -> None:
    self._directory = run_directory.RunDirectory(
      fs.LocalPath(logdir, "A sweep's folder")
    )
    self._file = self._directory.path / 'sweep.json'
    self._flags, self._metric = list(train_flags), metric
    self._definition = {
      'flags': self._flags,
      'grid': list(grids),
      'range': list(ranges),
      'metric': metric,
    }
    self.space = SearchSpace(grids, ranges, trials)
    self.trials: list[Trial] = []

  def Folder(self, index: int) -> pathlib.Path:
    return self._directory.path / f'trial-{index:03d}'

  def Flags(self, trial: Trial) -> list[str]:
    return [*self._flags, *(f'--set={k}={v}' for k, v in trial.settings.items())]

  def Run(self) -> None:
    with self._directory.Locked(), interrupts.Deferred() as signals:
      self._Load()
      for index in range(self.space.size):
        if index == len(self.trials):
          self.trials.append(Trial(self.space.Next(self.trials)))
          self._Save()
        if self.trials[index].status in ('running', 'failed'):
          self._RunTrial(index, signals)
          self._Save()
        if signals:
          _log.info('Interrupted. Run the same command again to go on.')
          break

  def Ranking(self) -> list[dict[str, Any]]:
    """Returns a summary of each trial: those that finished first, the best at the top."""
    order = sorted(
      enumerate(self.trials), key=lambda item: (item[1].status != 'done', item[1].best)
    )
    return [
      {'trial': self.Folder(i).name, 'status': trial.status, 'settings': trial.settings}
      | (curve.Summary() if (curve := self._Curve(i)) else {})
      for i, trial in order
    ]

  def _Load(self) -> None:
    if self._directory.exists:
      raise errors.ConfigError(
        f'{self._directory.path} holds a run. Choose another --logdir.'
      )
    if self._file.exists():
      saved = versioned.ReadJson(
        self._file, FORMAT_VERSION, definition=dict, trials=list
      )
      if saved['definition'] != self._definition:
        raise errors.ConfigError(
          f'{self._directory.path} holds another sweep: {saved["definition"]}. Repeat that '
          'command (only --trials may change), or choose another --logdir.'
        )
      kinds = typing.get_type_hints(Trial)
      for trial in saved['trials']:
        is_whole = isinstance(trial, dict) and trial.keys() == kinds.keys()
        if not (is_whole and all(versioned.IsA(trial[k], kinds[k]) for k in kinds)):
          raise errors.DataError(f'{self._file} is damaged: a trial is {trial!r:.80}.')
      self.trials = [Trial(**trial) for trial in saved['trials']]

  def _Save(self) -> None:
    trials = list(map(dataclasses.asdict, self.trials))
    versioned.WriteJson(
      self._file, FORMAT_VERSION, {'definition': self._definition, 'trials': trials}
    )

  def _Curve(self, index: int) -> comparison.Curve | None:
    with contextlib.suppress(errors.UserError):  # It has not got that far.
      return comparison.Curve.Read(self.Folder(index), self._metric)
    return None

  def _Score(self, index: int) -> bool:
    """Reads a trial's scores, and returns whether there are new ones."""
    trial, curve = self.trials[index], self._Curve(index)
    before = trial.scores
    # Until the first evaluation, a curve falls back on the training loss.
    if curve and (curve.dataset != 'train' or trial.status != 'running'):
      sign = -1 if curve.higher_is_better else 1
      trial.scores = [[r['step'], sign * r[curve.metric]] for r in curve.records]
    return trial.scores != before

  def _RunTrial(self, index: int, signals: list[int]) -> None:
    trial, folder = self.trials[index], self.Folder(index)
    shown = ' '.join(f'{k}={v}' for k, v in trial.settings.items())
    _log.info(f'Trial {index + 1} of {self.space.size}: {shown}')
    trial.status = 'running'
    _WaitForOrphan(folder, signals)
    log_path = folder.with_suffix('.log')
    command = [
      sys.executable,
      '-m',
      'lingo',
      'train',
      f'--logdir={folder}',
      *self.Flags(trial),
    ]
    with (
      log_path.open('a') as log,
      subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
      ) as process,
    ):
      while process.poll() is None and not signals and trial.status == 'running':
        time.sleep(_POLL_SECONDS)
        if self._Score(index) and self.space.ShouldPrune(trial, self.trials[:index]):
          trial.status = 'pruned'
      process.terminate()
    if process.returncode == 0:
      trial.status = 'done'
    elif trial.status == 'running' and not signals:
      trial.status = 'failed'
      last_line = log_path.read_text(errors='replace').strip().rpartition('\n')[2]
      _log.warning(f'It failed; see {log_path}. {last_line}')
    self._Score(index)


def _WaitForOrphan(folder: pathlib.Path, signals: list[int]) -> None:
  """A trial outlives a sweep that is killed outright. Lets it finish."""
  while (
    folder.exists() and not signals and run_directory.RunDirectory(folder).is_locked
  ):
    time.sleep(_POLL_SECONDS)
