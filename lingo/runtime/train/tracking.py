"""Logs a run's config and metrics to MLflow or Weights & Biases.

Each goes where its own environment variables say. A tracker works on a thread, so one
that fails or hangs never holds up training.
"""

import collections
import functools
import logging
import math
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from lingo import errors
from lingo.core import selectors
from lingo.runtime.storage import history
from lingo.runtime.train.hook import Hook, Training

_CLOSING_SECONDS = 60.0
_RETRY_SECONDS = 30.0

_log = logging.getLogger(__name__)


class _Tracker(Hook):
  """A subclass talks to its library. Records wait in order until it has taken them."""

  MODULE = ''

  def __init__(self) -> None:
    super().__init__()
    self._library = errors.ImportExtra(self.MODULE, 'trackers')
    self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
    self._thread = threading.Thread(
      target=self._Work, name='lingo-tracker', daemon=True
    )

  def _Open(self, run_id: str, training: Training, settings: dict[str, Any]) -> None:
    raise NotImplementedError

  def _Log(self, step: int, values: dict[str, float]) -> None:
    raise NotImplementedError

  def _Close(self, is_finished: bool) -> None:
    raise NotImplementedError

  def Begin(self, training: Training) -> None:
    if training.is_chief:
      run_id = training._run.directory.ReadInfo().id
      settings = history.Hyperparameters(training._run.config)
      self._jobs.put(lambda: self._Open(run_id, training, settings))
      self._thread.start()

  def OnRecord(
    self, training: Training, dataset: str, values: dict[str, float]
  ) -> None:
    named = {f'{dataset}/{k}': x for k, x in values.items() if math.isfinite(x)}
    if training.is_chief:
      self._jobs.put(functools.partial(self._Log, training.step, named))

  def End(self, training: Training) -> None:
    if training.is_chief:
      self._jobs.put(lambda: self._Close(training.step >= training.last_step))
      self._jobs.put(None)
      self._thread.join(_CLOSING_SECONDS)
      if self._thread.is_alive():
        _log.warning(
          f'{self.MODULE} does not answer, so it lacks some of {history.FILE}.'
        )

  def _Work(self) -> None:
    waiting: collections.deque[Callable[[], None]] = collections.deque()
    retry_at, has_failed = 0.0, False
    while True:
      if job := self._jobs.get():
        waiting.append(job)
      try:
        while waiting and (job is None or time.monotonic() >= retry_at):
          waiting[0]()
          waiting.popleft()
      except Exception as e:
        if job is None or not has_failed:
          cause = str(e).strip().partition('\n')[0]
          outcome = 'Training goes on' if job else f'It lacks some of {history.FILE}'
          _log.warning(f'{self.MODULE} has failed: {cause:.300}. {outcome}.')
        retry_at, has_failed = time.monotonic() + _RETRY_SECONDS, True
      if job is None:
        return


class _Mlflow(_Tracker):
  """A resumed run finds its own by a tag. MLflow's parameters cannot change, so later
  values become tags."""

  MODULE = 'mlflow'

  def _Open(self, run_id: str, training: Training, settings: dict[str, Any]) -> None:
    self._client = client = self._library.MlflowClient()
    experiment = os.environ.get('MLFLOW_EXPERIMENT_ID')
    if not experiment:
      name = os.environ.get('MLFLOW_EXPERIMENT_NAME', 'lingo')
      known = client.get_experiment_by_name(name)
      experiment = known.experiment_id if known else client.create_experiment(name)
    earlier = client.search_runs([experiment], f"tags.lingo_run = '{_Key(run_id)}'")
    run = (
      earlier[0]
      if earlier
      else client.create_run(
        experiment, tags={'lingo_run': _Key(run_id)}, run_name=training.logdir.name
      )
    )
    self._id, kinds, before = run.info.run_id, self._library.entities, run.data.params
    texts = {_Key(key): str(value)[:500] for key, value in settings.items()}
    client.update_run(self._id, 'RUNNING')
    client.log_batch(
      self._id,
      params=[kinds.Param(k, x) for k, x in texts.items() if k not in before],
      tags=[
        kinds.RunTag(f'now.{k}', x) for k, x in texts.items() if before.get(k, x) != x
      ],
    )

  def _Log(self, step: int, values: dict[str, float]) -> None:
    now, metric = int(1000 * time.time()), self._library.entities.Metric
    self._client.log_batch(
      self._id, [metric(_Key(k), x, now, step) for k, x in values.items()]
    )

  def _Close(self, is_finished: bool) -> None:
    self._client.set_terminated(self._id, 'FINISHED' if is_finished else 'KILLED')


def _Key(name: str) -> str:
  """MLflow's names take few kinds of character."""
  return re.sub(r'[^\w./ -]', '_', re.sub(r'\[(\w+)\]', r'.\1', name))[:240]


class _Wandb(_Tracker):
  """Plots against `step`, since W&B's own step cannot go back to a checkpoint."""

  MODULE = 'wandb'

  def _Open(self, run_id: str, training: Training, settings: dict[str, Any]) -> None:
    self._tracked = self._library.init(
      id=run_id,
      resume='allow',
      name=os.environ.get('WANDB_NAME', training.logdir.name),
      dir=os.environ.get('WANDB_DIR', training.logdir),
      config=settings,
      allow_val_change=True,
      reinit='create_new',
      settings=self._library.Settings(console='off'),
    )
    self._tracked.define_metric('*', step_metric='step')

  def _Log(self, step: int, values: dict[str, float]) -> None:
    self._tracked.log(values | {'step': step})

  def _Close(self, is_finished: bool) -> None:
    self._tracked.finish()


def Trackers(names: str | Sequence[str]) -> list[Hook]:
  known = {cls.MODULE: cls for cls in (_Mlflow, _Wandb)}
  chosen = dict.fromkeys(name for name in selectors.AsList(names) if name != 'none')
  for name in chosen.keys() - known.keys():
    raise errors.ConfigError(
      f'There is no tracker {name!r}.{errors.Suggest(name, known)}'
    )
  return [known[name]() for name in chosen]
