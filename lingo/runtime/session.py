"""`Session`: the one runner, behind the commands and in notebooks."""

import contextlib
import logging
import pathlib
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lingo import errors, fs, startup
from lingo.config import Params, sources
from lingo.config import overrides as overrides_lib
from lingo.core import arrays
from lingo.runtime.analysis import branching
from lingo.runtime.evaluation import evaluator, on_mesh, reports
from lingo.runtime.parallel import devices, plan
from lingo.runtime.parallel.workers import launcher, membership
from lingo.runtime.run import Position, Run
from lingo.runtime.serving import export
from lingo.runtime.serving.predictor import Predictor
from lingo.runtime.state import saved
from lingo.runtime.step import batches
from lingo.runtime.storage import checkpoints, history
from lingo.runtime.storage.run_directory import Choice
from lingo.runtime.train import early_stopping, limits, preparation, trainer

_FOLLOW_POLL_SECONDS = 1.0

_log = logging.getLogger(__name__)


class Session:
  """Trains, evaluates, decodes and exports one run.

  session = Session('lm.text.Tiny', 'run', datadir='corpus', overrides={'NUM_LAYERS': 2})
  session.Train(max_steps=200)
  session.Evaluate('dev')
  session.Predict('Once upon')
  """

  def __init__(
    self,
    model: Any = None,
    logdir: fs.PathLike | None = None,
    *,
    datadir: fs.PathLike | None = None,
    overrides: Mapping[str, Any] | Iterable[Any] = (),
    seed: int | None = None,
    allow_changes: bool = False,
    parent: fs.PathLike | None = None,
    eager: bool = False,
  ) -> None:
    """Opens a run, or describes a new one. Nothing is written until it is used.

    Args:
      model: An experiment's class, or a name that `--model` takes. Without one, the run
        in `logdir` is opened from its stored config, which imports the code it names.
      logdir: The run directory, or its URL. Default: a new temporary folder.
      datadir: The folder in which relative file patterns start.
      overrides: Values by path or attribute, or strings like those of `--set`.
      seed: Sets `task.random_seed`.
      allow_changes: Whether a run may go on under another config, data or vocabulary.
      parent: `RUN` or `RUN@STEP`, of which `logdir` is to be a branch.
      eager: Whether layers run on real values, untraced, so that a debugger sees them.
    """
    startup.ShowLog()
    if model is None and logdir is None and parent is None:
      raise errors.ConfigError('A Session needs a model, or the logdir of a run.')
    changes = overrides_lib.Collect(overrides)
    changes += overrides_lib.Collect({} if seed is None else {'task.random_seed': seed})
    logdir = tempfile.mkdtemp(prefix='lingo-') if logdir is None else logdir
    self._branch = (
      branching.Branch(parent, logdir, model, changes, datadir) if parent else None
    )
    self._run = (
      self._branch.run if self._branch else Run(logdir, model, changes, datadir)
    )
    self._allow_changes, self._eager = allow_changes, eager
    self._introduced: set[str] = set()
    self._trainer: trainer.Trainer | None = None
    self._loaded: tuple[Position, evaluator.Evaluator] | None = None
    self._predictor: Predictor | None = None
    # For a run with a mesh, the checkpoint that is chosen and not yet loaded whole.
    self._chosen: tuple[checkpoints.Checkpoint | None, on_mesh.Scorer] | None = None
    plan.ReserveDevices(self._run.config.task.train.plan)
    for stage in self._run.stages:  # Finds most mistakes before anything is written.
      plan.Check(self._run.Sketch(stage))

  def __repr__(self) -> str:
    return f'<Session of {self._run.info.experiment} in {self.logdir}>'

  @property
  def logdir(self) -> pathlib.Path:
    """The run directory; for one at a URL, its working copy in the cache."""
    return (self._branch or self._run).directory.path

  @property
  def config(self) -> Params:
    """A copy of the whole config: `task`, `input` and `datasets`."""
    return self._run.config.Copy()

  @property
  def task(self) -> Any:
    """The task, with the weights of `step`."""
    return self._Current()[0].model.task

  @property
  def step(self) -> int:
    return self._Standing()[0]

  def History(self, dataset: str = 'train') -> list[dict[str, Any]]:
    """Returns the records of `metrics.jsonl` for one data set."""
    records = history.ReadRecords(self.logdir / history.FILE)
    return [
      record for record in records if record['dataset'].lower() == dataset.lower()
    ]

  def Train(
    self,
    max_steps: int | None = None,
    *,
    profile: tuple[int, int] | None = None,
    hooks: Sequence[Any] = (),
  ) -> dict[str, dict[str, float]]:
    """Trains from the newest checkpoint, or the start, up to step `max_steps`.

    Args:
      max_steps: Default: `task.train.max_steps`.
      profile: `(start, stop)` records a trace of those steps for TensorBoard.
      hooks: `Hook`s or their Params, for this call alone, after `task.train.hooks`.

    Returns:
      The last metrics that this call measured, by data set.
    """
    sources.StopIfOnlyDefining()
    run = self._run
    if membership.IsEvaluator():
      raise errors.ConfigError(
        'TF_CONFIG makes this process the evaluator, which does not train. Use Follow.'
      )
    settings = run.config.task.train.plan
    team = plan.Join(settings.mesh)
    if team.count > 1:
      settings.workers = team.count
    if max_steps is not None:
      run.config.task.train.max_steps = max_steps
      run.unfitted.discard('max_steps')
    launches = settings.workers > team.count
    if launches:
      devices.LeaveGpusAlone()
    if hooks and launches:
      raise errors.ConfigError(
        'Workers are other processes, which get their hooks from task.train.hooks.'
      )
    all_hooks = trainer.UsersHooks(run, hooks)
    limits.Check(run, launches, self._eager)
    with team.Watching(settings.stall_seconds), contextlib.ExitStack() as stack:
      with team.WithoutDeadline():
        if team.is_chief:
          stack.enter_context(self._Prepared())
      if self._branch and not team.is_chief:
        run.directory = self._branch.directory
      live, self._trainer = self._trainer, None
      self._loaded = self._predictor = self._chosen = None
      newest = max(checkpoints.Steps(run.directory.train), default=0)
      if launches:
        launcher.Launch(run.directory, settings, profile)
        return history.Latest(run.directory.metrics, after=newest)
      stack.enter_context(batches.Eagerly(self._eager))
      if live is None or live.position.step != newest or team.count > 1:
        live = trainer.Trainer(run, team)
      latest = live.Train(all_hooks, profile)
    # What follows training on a mesh starts from the checkpoint.
    self._trainer = None if plan.HasMesh(settings) else live
    return latest

  def Save(self) -> pathlib.Path:
    """Writes the current weights and state as the checkpoint of `step`; returns it.

    `Train` saves by itself. This is for the initial weights, or ones assigned by hand.
    """
    position, directory = self._Current()[0], self._run.directory
    state = position.model.Snapshot()
    if not state.optimizer and position.step in checkpoints.Steps(directory.train):
      stored = saved.StateOf(directory.OpenCheckpoint(position.step))
      state = stored.With(state)  # Keeps the optimizer state that was not loaded.
    with directory.Locked():
      return checkpoints.Add(
        directory.train, position.ToCheckpoint(state.WithoutStaleMasters())
      )

  def Restore(self, checkpoint: Choice = 'latest') -> int:
    """Loads `latest`, `best`, a step or a path for all but `Train`; returns its step."""
    run, has_mesh = self._run, plan.HasMesh(self._run.config.task.train.plan)
    if not has_mesh:
      limits.CheckMemory(run.Build(run.stages[0]), training=False)
    run.directory.Refresh()
    if not (self.logdir / 'run.json').exists():
      with self._Prepared():
        pass
    if has_mesh:
      found = run.Choose(checkpoint, any_assets=self._allow_changes)
      self._chosen = found, on_mesh.Scorer(run, found)
      self._loaded = self._predictor = None
    else:
      self._Use(run.LoadForUse(checkpoint, any_assets=self._allow_changes))
    return self.step

  def Evaluate(
    self,
    dataset: str = 'dev',
    *,
    file: fs.PathLike | None = None,
    out: fs.PathLike | None = None,
  ) -> dict[str, float]:
    """Returns the task's metrics over a data set, and writes them in the run.

    Args:
      dataset: Its name.
      file: Other data, which is read as that set is. Its results are kept apart.
      out: A file to write in the place of anything in the run.
    """
    with self._run.Reading(dataset.lower(), file):
      return self._Score(dataset.lower(), False, file, out)

  def Decode(
    self,
    dataset: str = 'test',
    *,
    file: fs.PathLike | None = None,
    out: fs.PathLike | None = None,
  ) -> dict[str, float]:
    """Returns the decoder's metrics, and writes them and its outputs; see `Evaluate`."""
    with self._run.Reading(dataset.lower(), file):
      return self._Score(dataset.lower(), True, file, out)

  def Follow(self, decoding: bool = False) -> Iterator[int]:
    """Restores new checkpoints as a trainer saves them, and yields each one's step.

    It ends with the run's last step, and fails if no trainer runs for a while before
    that. `task.eval` says how long, whether it may skip some, and where it starts.
    """
    run, p = self._run, self._run.config.task.eval
    take_all = p.decode_all_checkpoints if decoding else p.eval_all_checkpoints
    done, alone = (p.start_decoder_after if decoding else p.start_eval_after) - 1, 0.0
    while True:
      alone = 0.0 if run.directory.is_locked else alone
      run.directory.Refresh()
      steps = checkpoints.Steps(run.directory.train)
      if not (waiting := [step for step in steps if step > done]):
        if steps and steps[-1] >= run.last_step:
          return
        if alone > p.follow_patience_seconds:
          raise errors.RunError(
            f'No trainer is running in {run.directory.name}, which stands at step '
            f'{max(steps, default=0)} of {run.last_step}. To wait longer for one, set '
            'task.eval.follow_patience_seconds.'
          )
        time.sleep(_FOLLOW_POLL_SECONDS)
        alone += _FOLLOW_POLL_SECONDS
        continue
      done = waiting[0 if take_all else -1]
      try:
        self.Restore(done)
      except errors.UserError as e:
        is_deleted = done not in checkpoints.Steps(run.directory.train)
        if not (is_deleted or isinstance(e, arrays.DamagedError)):
          raise  # The next checkpoint would fail in the same way.
        _log.warning(f'Skipping step {done}. {e}')
        continue
      yield done
      if early_stopping.HasStopped(run, self._Standing()[1]):
        return

  def Predict(self, text: str | Iterable[str], **options: Any) -> Any:
    """Returns the result for one line, or a list for many; see `Predictor.Predict`."""
    self._predictor = self._predictor or Predictor._Of(self._run, self._Current()[0])
    return self._predictor.Predict(text, **options)

  def Export(self, out: fs.PathLike) -> pathlib.Path:
    """Writes a SavedModel, with the vocabulary, that `Predictor` or TensorFlow loads."""
    return export.Write(self._run, self._Current()[0], out)

  @contextlib.contextmanager
  def _Prepared(self) -> Iterator[None]:
    """A block that holds the lock of a directory that describes this run."""
    is_new_branch = bool(self._branch and self._branch.is_new)
    if self._branch:
      self._branch.Create()
    with self._run.directory.Locked():
      preparation.Prepare(self._run, self._allow_changes or is_new_branch)
      yield

  def _Score(
    self, dataset: str, decoding: bool, file: Any, out: Any
  ) -> dict[str, float]:
    self._Standing()
    target = out and reports.Target(out, self._run, dataset)
    if file or dataset not in self._introduced:
      self._run.EvalInput(dataset).Check()
      reports.Introduce(dataset, self._run.EvalInput(dataset))
      self._introduced.add(dataset)
    if self._chosen and not (self._eager or out) and on_mesh.IsPossible(self._run):
      return self._chosen[1](dataset, decoding)
    position, scorer = self._Current()
    with batches.Eagerly(self._eager):
      result = (scorer.Decode if decoding else scorer.Evaluate)(dataset, position.step)
    if target:
      reports.WriteFile(target, position.step, result)
    else:
      reports.WriteOnRequest(self._run, position, dataset, result)
    return result.scores

  def _Standing(self) -> tuple[int, dict[str, Any]]:
    """Returns the current step and notes, for which a mesh's model is not loaded."""
    if not (self._loaded or self._trainer or self._chosen):
      self.Restore(self._run.config.task.eval.load_checkpoint_from or 'latest')
    found = self._chosen[0] if self._chosen else self._Current()[0]
    return (found.step, found.notes) if found else (0, {})

  def _Current(self) -> tuple[Position, evaluator.Evaluator]:
    """Returns the model on one device."""
    if self._loaded is None and self._trainer:
      position = self._trainer.position
      return position, self._trainer.scoring.EvaluatorOf(self._run, position)
    if self._loaded is None:
      self._Standing()
    if self._chosen:
      limits.CheckMemory(self._run.Build(self._run.stages[0]), training=False)
      self._Use(self._run.Load(self._chosen[0], training=False))
    assert self._loaded
    return self._loaded

  def _Use(self, position: Position) -> None:
    self._loaded = position, evaluator.Evaluator(self._run, position.model)
    self._predictor = self._chosen = None
