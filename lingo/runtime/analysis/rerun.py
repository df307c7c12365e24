"""Takes the steps of a run again, in the training loop, and writes nothing in the run."""

import contextlib
import dataclasses
import json
import logging
import os
import pathlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from lingo import data, errors, fs, machine, stores
from lingo.config import overrides as overrides_lib
from lingo.config import sources, stored
from lingo.model import stages
from lingo.runtime.analysis import lineage as lineage_lib
from lingo.runtime.parallel import devices, plan
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.run import Position, Run
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import TrainState
from lingo.runtime.storage import changes, checkpoints, history, own_code, run_directory
from lingo.runtime.train import epochs, hook, hook_states, loop, progress

_PROGRESS_SECONDS = 10

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Taken:
  """One step, by the number under which `metrics.jsonl` has it.

  Attributes:
    before: What its gradients were computed from, if that was asked for.
    after: The same, for the next step.
  """

  step: int
  metrics: dict[str, float]
  delivery: data.Delivery
  run: Run
  model: live_model.LiveModel
  before: TrainState | None
  after: TrainState | None


# Returns True to stop after the step.
Observer = Callable[[Taken], bool | None]


@dataclasses.dataclass(frozen=True)
class Setup:
  """A span, opened.

  Attributes:
    config: As JSON data, before it was fitted to one process.
    has_other_data: Whether its training files have changed since, and are read as they are.
    is_recalled: Whether they have changed, and the cache has their examples as they were.
  """

  run: Run
  config: Any
  has_other_data: bool
  is_recalled: bool


class Rerun(contextlib.ExitStack):
  """Use it in a `with` block. Its runs and hooks see a temporary directory.

  Attributes:
    caveats: Why its bits may differ from the run's. Each is logged when it is found.
    compared: How many of its steps had a record in the run.
    departure: The first of those whose metrics were not the same.
  """

  def __init__(
    self,
    logdir: fs.PathLike,
    model: Any = None,
    overrides: Sequence[overrides_lib.Override] = (),
    datadir: fs.PathLike | None = None,
    saved_code: bool = False,
    recall: bool = True,
  ) -> None:
    """`recall` lets the cache stand in for data that has been overwritten."""
    super().__init__()
    self.lineage = lineage_lib.Lineage(logdir)
    self._model, self._overrides, self._datadir = model, overrides, datadir
    self._saved_code, self._recall = saved_code, recall and not datadir
    self.caveats: list[str] = []
    self.compared = 0
    self.departure: int | None = None
    self._setups: dict[lineage_lib.Span, Setup] = {}
    self._span: lineage_lib.Span | None = None
    self._loop: loop.Loop | None = None
    self._imports = self.enter_context(contextlib.ExitStack())
    for was in (span.info.plan for span in self.lineage.spans):  # Before any op runs.
      if not was.get('mesh'):
        replicas = was.get('workers', 1) * was.get('replicas', 1)
        devices.Reserve(max(replicas, was.get('stages', 1)))

  @property
  def position(self) -> Position:
    assert self._loop
    return self._loop.position

  def Seek(self, step: int, stop: int) -> int:
    """Stands at `step` or before, on the way to `stop`; returns where."""
    saved = self.lineage.CheckpointAt(step)
    self.lineage.SpanOf(stop)
    if not (self._loop and (saved or 0) <= self.position.step <= step):
      self.Load(saved, stop)
    return self.position.step

  def Load(self, saved: int | None, stop: int) -> None:
    """Stands at a checkpoint, or at the initial weights, on the way to `stop`."""
    span = self.lineage.SpanOf(min((saved or 0) + 1, stop))
    self._Setup(span)  # It chooses the devices, which reading a checkpoint starts.
    self._Load(span, None if saved is None else self.lineage.Open(saved))

  def Advance(
    self, stop: int, observe: Observer = lambda _: None, keep_from: float = float('inf')
  ) -> None:
    """Takes steps up to `stop`. From the step `keep_from`, each comes with its weights."""
    while self.position.step < stop:
      span = self.lineage.SpanOf(self.position.step + 1)
      if span != self._span:
        self._Load(span, self.position.ToCheckpoint())
      assert self._loop
      self._loop.GrowIfDue()
      model = self.position.model
      end = min(stop, span.stop, model.stage.end)
      observing = _Observing(self, end, observe, keep_from)
      restoring, keeping = hook_states.Around(own := model.task.Hooks())
      hooks = [restoring, *own, keeping, observing, progress.Progress(self._loop)]
      self._loop.Run(hooks, saves=False)
      if observing.has_stopped:
        return

  def SetupOf(self, step: int) -> Setup:
    return self._Setup(self.lineage.SpanOf(step))

  def Caveat(self, text: str) -> None:
    if text not in self.caveats:
      self.caveats.append(text)
      _log.warning(text)

  def _Load(
    self, span: lineage_lib.Span, checkpoint: checkpoints.Checkpoint | None
  ) -> None:
    run = self._Setup(span).run
    old = self.position.model if self._loop and span == self._span else None

    def Build(stage: stages.ResolvedStage) -> live_model.LiveModel:
      is_same = old and old.stage.index == stage.index  # It need not compile again.
      return old if old and is_same else plan.Build(stage, cluster.Team())

    position = run.Load(checkpoint, True, Build)
    if self._loop and position.model is old:
      self._loop.position = position
    else:
      self._loop, self._span = loop.Loop(run, position, cluster.Team()), span
    if span.info.devices not in ('', now := plan.Devices(position.model)):
      self.Caveat(
        f'The run was on {span.info.devices}, and this is {now}: bits may differ.'
      )

  def _Setup(self, span: lineage_lib.Span) -> Setup:
    if span not in self._setups:
      run = self._Open(span)
      config = stored.ToJson(run.config)
      self._NoteConfig(span, run, config)
      self._FitToOneProcess(span, run)
      self._NoteMachine(span.info, plan.HasMesh(run.config.task.train.plan))
      self._setups[span] = Setup(run, config, *self._NoteData(span, run))
    return self._setups[span]

  def _Open(self, span: lineage_lib.Span) -> Run:
    """Opens a copy of the description, with the user's code as it is now or was then."""
    copy = run_directory.RunDirectory(self.enter_context(tempfile.TemporaryDirectory()))
    span.description.CopyDescription(copy)
    info, saved = span.description.ReadInfo(), own_code.Code.Saved(span.description)
    is_saved = False
    if saved is None and info.sources:
      self.Caveat(
        'The run has no copy of your code, so a change in that would not show.'
      )
    elif saved:
      is_lost = not all(map(os.path.isfile, saved.paths.values()))
      if is_saved := self._saved_code or is_lost:
        self._imports.close()  # Another span may have had another version.
        self._imports.enter_context(_ImportingFrom(copy.code, info, saved))
      if is_lost and not self._saved_code:
        _log.info("Some of your source files are gone, so this uses the run's copy.")
    copy.WriteInfo(info)
    datadir = self._datadir
    if not datadir and stores.IsFolder(self.lineage.info.datadir):
      datadir = None if stores.IsFolder(info.datadir) else self.lineage.info.datadir
    was, overrides = copy.ReadStoredConfig(), self._overrides
    model = self._model or ('{"opaque":' in json.dumps(was) and info.experiment) or None
    if model:
      overrides = [*map(overrides_lib.Override.Parse, info.overrides), *overrides]
    run = Run(copy.path, model, overrides, datadir)
    stored.KeepFormerDefaults(run.config, was)
    if model:  # A stored config is fitted already.
      epochs.Fit(run)
      run.ForgetInputs()
    in_use = own_code.Code.Current(run.CodeModules(), None if is_saved else saved)
    if diff := saved and saved.Diff(in_use):
      self.Caveat(
        f'Your code is not that of steps {span.start + 1} to {span.stop}, so results may '
        f'differ.{"" if is_saved else " --saved_code uses the copy in the run."}\n'
        + own_code.Shortened(diff)
      )
    return run

  def _NoteConfig(self, span: lineage_lib.Span, run: Run, config: Any) -> None:
    was = run.directory.ReadCompletedConfig(run.config)
    harmless, serious = changes.ConfigChanges(was, config, [])
    if lines := serious + HowItRuns(harmless):
      self.Caveat(
        '\n'.join(["This is not the run's config, so bits may differ:", *lines])
      )
    if run.config.task.train.hooks:
      self.Caveat(
        'The hooks of task.train.hooks do not run again. If they changed weights, bits differ.'
      )

  def _FitToOneProcess(self, span: lineage_lib.Span, run: Run) -> None:
    train = run.config.task.train
    train.max_steps = max(train.max_steps, span.stop)
    if (workers := train.plan.workers) > 1:
      is_chosen = any(o.key == 'task.train.plan.replicas' for o in self._overrides)
      if not (is_chosen or plan.HasMesh(train.plan)):
        train.plan.replicas *= workers
      train.plan.workers = 1
      self.Caveat(
        f'The run had {workers} workers, and this is one process: bits may differ.'
      )
    if train.plan.xla is None and span.info.plan.get('xla') is False:
      train.plan.xla = None if train.stages else False
    if plan.HasMesh(train.plan):
      devices.LeaveGpusAlone()
    plan.ReserveDevices(train.plan)

  def _NoteMachine(self, info: run_directory.RunInfo, has_mesh: bool) -> None:
    now = machine.Arithmetic() | run_directory.Versions()
    was = info.plan | info.versions
    names = now.keys() - {'python', *['jax'] * (not has_mesh)}
    if changed := [k for k in sorted(names) if was.get(k, now[k]) != now[k]]:
      listed = ', '.join(f'{k} {was[k]!r} is now {now[k]!r}' for k in changed)
      self.Caveat(
        f"This machine is not set up as the run's ({listed}): bits may differ."
      )

  def _NoteData(self, span: lineage_lib.Span, run: Run) -> tuple[bool, bool]:
    changed: list[str] = []
    recalled: list[str] = []
    for stage in run.stages:
      name = f'train (stage {stage.index})' if stage.index else 'train'
      was, source = span.info.data.get(name), run.TrainInput(stage)
      if was is not None and list(was.values()) != list(
        (now := source.Fingerprint()).values()
      ):
        is_kept = self._recall and _Recall(source, was, now)
        (recalled if is_kept else changed).extend(changes.Differences(was, now))
      if reason := source.inexact_reason:
        self.Caveat(reason)
    if changed:
      self.Caveat(
        f'The data has changed since the run read it ({errors.Listed(changed)}), so these '
        'may be other examples. --datadir takes the folder of the original.'
      )
    elif recalled:
      self.Caveat(
        f'The data has changed since the run read it ({errors.Listed(recalled)}). This uses '
        'the examples that it read, which are still in the cache.'
      )
    return bool(changed), bool(recalled)

  def _Compare(self, step: int, metrics: dict[str, float]) -> None:
    if (record := self.lineage.records.get(step)) is None:
      return
    self.compared += 1
    differing = DifferingMetrics(record, history.Finite(metrics))
    if differing and self.departure is None:
      self.departure, name = step, differing[0]
      self.Caveat(
        f'This is not what the run did: at step {step} it recorded {name} {record[name]}, '
        f'and this gives {metrics[name]}.'
      )


def _Recall(source: Any, was: dict[str, str], now: dict[str, str]) -> bool:
  if was.keys() != now.keys():
    return False
  # Of several tasks, a file has its task's name before its own.
  former = {(k.rpartition(': ')[2], x): was[k] for k, x in now.items() if x != was[k]}
  found = (x._Recall(former) for x in source._RecordInputs())
  return set().union(*found) == former.keys()


def DifferingMetrics(a: history.Record, b: history.Record) -> list[str]:
  """Returns the names, of those that both have: losses first."""
  names = [k for k in a if k in b and k != 'seconds' and a[k] != b[k]]
  return sorted(names, key=lambda name: not name.endswith('loss'))


def HowItRuns(harmless: list[str]) -> list[str]:
  """Returns those lines of `ConfigChanges` that have a bearing on rounding."""
  return [
    line
    for line in harmless
    if line.strip().startswith(('task.train.plan', 'task.rewrites'))
    and 'stall_seconds' not in line
  ]


@contextlib.contextmanager
def _ImportingFrom(
  folder: pathlib.Path, info: run_directory.RunInfo, saved: own_code.Code
) -> Iterator[None]:
  """Makes `info`, and `import` statements, lead to the copy in `folder`."""
  for module, path in info.sources.items():
    if (copy := folder / sources.FileName(module, pathlib.Path(path))).is_file():
      info.sources[module] = str(copy)
  for name, path in saved.paths.items():
    if info.experiment.startswith(f'{path}:'):
      info.experiment = f'{folder / name}{info.experiment.removeprefix(path)}'
  sys.path.insert(0, str(folder))
  try:
    yield
  finally:
    sys.path.remove(str(folder))
    for name, loaded in list(sys.modules.items()):
      if str(getattr(loaded, '__dict__', {}).get('__file__')).startswith(f'{folder}/'):
        del sys.modules[name]


class _Observing(hook.Hook):
  def __init__(
    self, rerun: Rerun, stop: int, observe: Observer, keep_from: float
  ) -> None:
    super().__init__()
    self._rerun, self._stop, self._observe = rerun, stop, observe
    self._keep_from, self.has_stopped = keep_from, False

  def Begin(self, training: hook.Training) -> None:
    training.last_step, self._shown = self._stop, time.monotonic()
    self._state = self._Kept(training)

  def _NeedsState(self, training: hook.Training, step: int) -> bool:
    return step + 1 >= self._keep_from

  def _Kept(self, training: hook.Training) -> TrainState | None:
    if not self._NeedsState(training, training.step):
      return None
    model = training._position.model
    scale = TrainState({}, {}, {}, model.variables.loss_scale).Map(tf.convert_to_tensor)
    return scale._replace(weights=model.CopyOfWeights())

  def AfterStep(self, training: hook.Training) -> None:
    assert training._delivery
    step, before, self._state = training.step, self._state, self._Kept(training)
    self._rerun._Compare(step, training.metrics)
    if step == self._stop or time.monotonic() - self._shown > _PROGRESS_SECONDS:
      self._shown = time.monotonic()
      training.Record('train', training.metrics)  # `Progress` shows each record.
    model, delivery = training._position.model, training._delivery
    found = Taken(
      step, training.metrics, delivery, training._run, model, before, self._state
    )
    if self._observe(found):
      self.has_stopped = True
      training.Stop()
