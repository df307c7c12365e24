"""The training loop."""

import contextlib
import gc
import logging
import signal
import time

from lingo import data, errors
from lingo.runtime import (
  checkpoints,
  diagnosis,
  evaluation,
  growth,
  history,
  interrupts,
  live_model,
  prefetch,
  profiling,
  progress,
  saver,
  update,
)
from lingo.runtime.parallel import cluster, plan
from lingo.runtime.run import Position, Run
from lingo.runtime.step import TrainStep

_log = logging.getLogger(__name__)


def _IsDue(step: int, interval: int | None) -> bool:
  return bool(interval) and step % (interval or 1) == 0


def Resume(run: Run, team: cluster.Team) -> 'Trainer':
  """Returns a trainer at the newest whole checkpoint, or at the start."""
  folder = run.directory.train
  with team.Patiently():
    saved = checkpoints.ReadLatest(folder, repair=True) if team.is_chief else None
  step = team.Gather(saved and saved.step)[0]
  if step is not None:
    _log.info(f'Resuming from step {step}.')
  with team.Patiently():
    if not team.is_chief:
      run.directory.ReadInfo()  # Fails unless this worker sees the chief's directory.
      saved = None if step is None else run.ReadCheckpoint(step)
    position = run.Load(saved, True, lambda model: plan.PlaceVariables(model, team))
    return Trainer(run, position, team)


class Trainer:
  """Takes a run from a position to its last step. The caller holds the lock.

  Every worker of a team runs one, and only the chief's writes.

  Attributes:
    position: Where the run stands. A new stage replaces its model.
    latest: The newest metrics of each data set, `train` included.
    input_wait: The seconds that steps have waited for their batches.
  """

  def __init__(self, run: Run, position: Position, team: cluster.Team) -> None:
    self._run, self._team = run, team
    self.latest: dict[str, dict[str, float]] = {}
    self.input_wait = 0.0
    self._Adopt(position)

  def _Adopt(self, position: Position) -> None:
    self.position = position
    self._step = TrainStep(position.model, self._team)
    self.evaluator = evaluation.Evaluator(self._run, position.model)

  def Train(self, profile: tuple[int, int] | None = None) -> None:
    run, train = self._run, self._run.config.task.train
    self._last_step = run.last_step
    model = self.position.model
    model.stage = run.stages[model.stage.index]  # Its end follows `max_steps`.
    steps = range(self.position.step, self._last_step)
    is_chief = self._team.is_chief
    with self._team.Patiently():
      span = profile if is_chief else None
      self._profiler = profiling.Profiler(run.directory.train, span, steps)
      self._history = (history.History if is_chief else history.Unwritten)(
        run.directory
      )
      self._history.Rewind(self.position.step)
      self._history.SetHyperparameters(run.config)
    self._saver = saver.Saver(run.directory.train, train)
    self._saved_step = max(checkpoints.Steps(run.directory.train), default=None)
    self._saved_at = time.monotonic()
    earlier = max((r.get('seconds', 0) for r in self._history.records), default=0)
    self._started = time.monotonic() - earlier
    self._progress = progress.Progress(self.position.step, self._last_step)
    with interrupts.Deferred() as self._signals, contextlib.ExitStack() as stack:
      for part in (self._history, self._saver, self._progress, self._profiler):
        stack.callback(part.close)
      while self.position.step < self._last_step and not self._ShouldStop():
        if self.position.step >= self.position.model.stage.end:
          self._Grow()
        self._TrainStage()
      self._AwaitSaver()
      self._Save()
      self._AwaitSaver()
      if self._IsInterrupted():
        self._signals.append(signal.SIGTERM)  # In case only another worker had one.
        _log.info(
          f'Interrupted. Step {self.position.step} is saved; run again to resume.'
        )
      elif self._HasStoppedEarly():
        _log.info(f'Stopped early, at step {self.position.step}: no more improvement.')

  def _TrainStage(self) -> None:
    position, train = self.position, self._run.config.task.train
    source = self._run.TrainInput(position.model.stage)
    deliveries = prefetch.Prefetcher(
      source.TrainBatches(position.step, position.state.get('data')),
      train.input_stall_seconds,
    )
    end = min(position.model.stage.end, self._last_step)
    with contextlib.closing(deliveries):
      while position.step < end and not self._ShouldStop():
        self._profiler.Before(position.step)
        start = time.monotonic()
        delivery = deliveries.Next(give_up=self._IsInterrupted)
        if delivery is None:
          break
        metrics = self._step(position.step, delivery.batch, delivery.variable_filter)
        self._CheckFinite(metrics, delivery)
        position.step += 1
        position.state['data'] = delivery.state
        if self._step.compiled:
          self._RecordPlan()
        else:
          self._progress.Count(
            time.monotonic() - start, delivery.num_tokens, self._step.flops
          )
        self._LogStep(metrics)
        is_best = self._Score(is_end=position.step == end)
        overdue = (
          0 < (train.save_interval_seconds or 0) < time.monotonic() - self._saved_at
        )
        if position.model.shard:  # All take part, and their clocks differ.
          overdue = self._team.Saves(overdue)
        if (
          is_best
          or overdue
          or position.step == end
          or _IsDue(position.step, train.save_interval_steps)
        ):
          self._Save()
        self._saver.Poll()
    self.input_wait += deliveries.waited

  def _Grow(self) -> None:
    old, saved = self.position.model, self.position.ToCheckpoint()
    new = self._run.Build(self._run.stages[old.stage.index + 1])
    plan.PlaceVariables(new, self._team)
    new.Load(growth.Grow(old, saved, new), training=True)
    state = {k: v for k, v in saved.state.items() if k != 'early_stop'}
    if new.stage.task.input.file_datasource != old.stage.task.input.file_datasource:
      state['data'] = None
    self._Adopt(Position(new, saved.step, state, can_train=True))
    del old, saved
    gc.collect()  # A model's parts refer to each other.
    size = sum(w.size for w in new.weights.values())
    _log.info(f'Stage {new.stage.index} begins, with {size:,} parameters.')

  def _CheckFinite(self, metrics: dict[str, float], delivery: data.Delivery) -> None:
    position = self.position
    if not metrics[update.SKIPPED]:
      position.state['nonfinite_steps'] = 0
      return
    if metrics.get('loss_scale', 1) > 1:  # It is still finding its level.
      return
    _log.warning(f'Step {position.step + 1} is not finite, so it changes nothing.')
    count = position.state.get('nonfinite_steps', 0) + 1
    position.state['nonfinite_steps'] = count
    if count >= self._run.config.task.train.max_nonfinite_steps:
      plain = self._run.Build(position.model.stage.Plain())
      cause = diagnosis.Diagnose(
        plain, position.model.Snapshot(), position.step, delivery.batch
      )
      origins = live_model.Listed(delivery.origins(), 16)
      raise errors.RunError(
        f'{count} steps in a row were not finite, up to step {position.step + 1}. {cause}'
        + (f' The batch came from {origins}.' if origins else '')
      )

  def _RecordPlan(self) -> None:
    if self._team.is_chief and self._run.info.plan['xla'] != self._step.xla:
      self._run.info.plan['xla'] = self._step.xla
      self._run.directory.WriteInfo(self._run.info)

  def _LogStep(self, metrics: dict[str, float]) -> None:
    step, model = self.position.step, self.position.model
    is_logged = (
      step in (1, self._last_step)
      or _IsDue(step, self._run.config.task.train.summary_interval_steps)
      or bool(metrics[update.SKIPPED])
    )
    self._unlogged = None if is_logged else metrics
    if is_logged:
      self._Record('train', metrics)
    self._progress.Show(step, metrics[model.learners[0].loss_name], is_logged)

  def _Record(self, dataset: str, values: dict[str, float]) -> None:
    step = self.position.step
    if dataset == 'train':
      values = values | self.position.model.task.DerivedMetrics(values)
      self._history.AddScalars('train', step, values)
    self.latest[dataset] = values
    seconds = round(time.monotonic() - self._started, 2)
    self._history.Add(step, dataset, values | {'seconds': seconds})

  def _Score(self, is_end: bool) -> bool:
    """Evaluates and decodes, if either is due. Returns whether this step is the best."""
    step, p = self.position.step, self._run.config.task.eval
    jobs = [
      (self.evaluator.Evaluate, p.interval_steps, p.start_eval_after),
      (self.evaluator.Decode, p.decode_interval_steps, p.start_decoder_after),
    ]
    due = [
      job
      for job, n, first in jobs
      if n and step >= first and (is_end or _IsDue(step, n))
    ]
    datasets = self._run.PeriodicDatasets() if due else []
    for dataset in datasets:
      found = [job(dataset, step, self._history, self._team) for job in due]
      scores = {name: value for some in found for name, value in some.items()}
      self._Record('train (all)' if dataset == 'train' else dataset, scores)
      _log.info(f'step {step}  {dataset}:  {progress.FormatMetrics(scores)}')
      if len(due) == sum(bool(n) for _, n, _ in jobs) and p.best_metric not in scores:
        self._NoteUnknownMetric(scores)
    ranked = history.Scores(self._history.records, p) if datasets else {}
    if step not in ranked:
      return False
    if any(_IsDue(step, n) for _, n, _ in jobs):  # So that max_steps has no say in it.
      self._TrackImprovement(ranked[step])
    return min(ranked, key=ranked.__getitem__) == step

  def _NoteUnknownMetric(self, scores: dict[str, float]) -> None:
    name = self._run.config.task.eval.best_metric
    _log.warning(
      f'task.eval.best_metric is {name!r}, which was not scored, so no checkpoint is best '
      f'and the run cannot stop early.{errors.Suggest(name, scores)}'
    )

  def _TrackImprovement(self, score: float) -> None:
    p, position = self._run.config.task.train.early_stop, self.position
    if not p.window:
      return
    state = position.state.get('early_stop')
    if state is None or score < state['best'] - p.tolerance:
      state = {'best': score, 'best_step': position.step}
    position.state['early_stop'] = state | {'scored_step': position.step}
    if self._HasStoppedEarly() and self._unlogged:
      self._Record('train', self._unlogged)

  def _HasStoppedEarly(self) -> bool:
    return HasStoppedEarly(self._run, self.position)

  def _IsInterrupted(self) -> bool:
    return self._team.Stops(bool(self._signals))

  def _ShouldStop(self) -> bool:
    return self._IsInterrupted() or self._HasStoppedEarly()

  def _AwaitSaver(self) -> None:
    with self._team.Patiently():
      self._saver.Wait()

  def _Save(self) -> None:
    if self._saved_step == self.position.step:
      return
    if self.position.model.shard:  # All workers take part in gathering its variables.
      checkpoint = self.position.ToCheckpoint()
      with self._team.Patiently():
        if self._team.is_chief:
          self._Write(checkpoint)
    elif self._team.is_chief:
      self._Write(self.position.ToCheckpoint())
    self._saved_step, self._saved_at = self.position.step, time.monotonic()

  def _Write(self, checkpoint: checkpoints.Checkpoint) -> None:
    ranked = history.Scores(self._history.records, self._run.config.task.eval)
    keep = {stage.end for stage in self._run.stages[:-1]}
    keep.update(sorted(ranked, key=ranked.__getitem__)[:1])
    self._history.Sync()
    self._saver.Save(checkpoint, keep)


def HasStoppedEarly(run: Run, position: Position) -> bool:
  p, state = run.config.task.train.early_stop, position.state.get('early_stop')
  if not (p.window and state):
    return False
  return state['scored_step'] >= max(p.min_steps, state['best_step'] + p.window)
