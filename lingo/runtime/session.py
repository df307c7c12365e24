"""`Session`: the one runner, behind the commands and in notebooks."""

import contextlib
import logging
import os
import pathlib
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lingo import errors, startup
from lingo.config import Params
from lingo.config import overrides as overrides_lib
from lingo.runtime import (
  checkpoints,
  evaluation,
  export,
  history,
  preparation,
  signatures,
  training,
)
from lingo.runtime.parallel import cluster, launcher, plan
from lingo.runtime.run import Choice, Position, Run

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
    logdir: str | os.PathLike[str] | None = None,
    *,
    datadir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | Iterable[Any] = (),
    seed: int | None = None,
    allow_changes: bool = False,
  ) -> None:
    """Opens a run, or describes a new one. Nothing is written until it is used.

    Args:
      model: An experiment's class, or a name that `--model` takes. Without one, the run
        in `logdir` is opened from its stored config, which imports the code it names.
      logdir: The run directory. Default: a new temporary folder.
      datadir: The folder in which relative file patterns start.
      overrides: Values by path or attribute, or strings like those of `--set`.
      seed: Sets `task.random_seed`.
      allow_changes: Whether a run may go on under another config, data or vocabulary.
    """
    startup.ShowLog()
    if model is None and logdir is None:
      raise errors.ConfigError('A Session needs a model, or the logdir of a run.')
    changes = overrides_lib.Collect(overrides)
    changes += overrides_lib.Collect({} if seed is None else {'task.random_seed': seed})
    logdir = tempfile.mkdtemp(prefix='lingo-') if logdir is None else logdir
    self._run = Run(logdir, model, changes, datadir)
    self._allow_changes = allow_changes
    self._trainer: training.Trainer | None = None
    self._loaded: tuple[Position, evaluation.Evaluator] | None = None
    self._signatures: signatures.Signatures | None = None
    plan.ReserveDevices(self._run.config.task.train.plan)
    for stage in self._run.stages:  # Finds most mistakes before anything is written.
      plan.Check(self._run.Build(stage))

  def __repr__(self) -> str:
    return f'<Session of {self._run.info.experiment} in {self.logdir}>'

  @property
  def logdir(self) -> pathlib.Path:
    return self._run.directory.path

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
    return self._Current()[0].step

  def History(self, dataset: str = 'train') -> list[dict[str, Any]]:
    """Returns the records of `metrics.jsonl` for one data set."""
    records = history.ReadRecords(self._run.directory.metrics)
    return [record for record in records if record.get('dataset') == dataset.lower()]

  def Train(
    self, max_steps: int | None = None, *, profile: tuple[int, int] | None = None
  ) -> dict[str, dict[str, float]]:
    """Trains from the newest checkpoint, or the start, up to step `max_steps`.

    `profile=(start, stop)` records a trace of those steps for TensorBoard.

    Returns:
      The last metrics that this call measured, by data set.
    """
    run = self._run
    team, settings = cluster.Join(), run.config.task.train.plan
    if team.count > 1:
      settings.workers = team.count
    if max_steps is not None:
      run.config.task.train.max_steps = max_steps
    plan.Check(run.Build(run.stages[0]))
    with team.Watching(settings.stall_seconds), contextlib.ExitStack() as stack:
      with team.Patiently():
        if team.is_chief:
          stack.enter_context(run.directory.Locked())
          preparation.Prepare(run, self._allow_changes)
      trainer, self._trainer = self._trainer, None
      self._loaded = self._signatures = None
      newest = max(checkpoints.Steps(run.directory.train), default=0)
      if settings.workers > team.count:
        launcher.Launch(run.directory, settings, profile)
        return history.Latest(run.directory.metrics, after=newest)
      if trainer is None or trainer.position.step != newest or team.count > 1:
        trainer = training.Resume(run, team)
      trainer.Train(profile)
    # What follows training on a mesh runs on one device, from the checkpoint.
    self._trainer = None if trainer.position.model.shard else trainer
    return trainer.latest

  def Save(self) -> pathlib.Path:
    """Writes the current weights and state as the checkpoint of `step`; returns it.

    `Train` saves by itself. This is for the initial weights, or ones assigned by hand.
    """
    position = self._Current()[0]
    if not position.can_train:  # Keep the optimizer state that was not loaded.
      steps = checkpoints.Steps(self._run.directory.train)
      saved = (
        self._run.ReadCheckpoint(position.step) if position.step in steps else None
      )
      checkpoint = position.ToCheckpoint()
      checkpoint.tensors = (saved.tensors if saved else {}) | checkpoint.tensors
    else:
      checkpoint = position.ToCheckpoint()
    prefix = checkpoints.Prefix(self._run.directory.train, position.step)
    with self._run.directory.Locked():
      checkpoints.Write(prefix, checkpoint)
      checkpoints.WritePointer(prefix.parent)
    return prefix

  def Restore(self, checkpoint: Choice = 'latest') -> int:
    """Loads `latest`, `best`, a step or a path for all but `Train`; returns its step."""
    if not self._run.directory.exists:
      with self._run.directory.Locked():
        preparation.Prepare(self._run, self._allow_changes)
    position = self._run.LoadForUse(checkpoint)
    self._loaded = position, evaluation.Evaluator(self._run, position.model)
    self._signatures = None
    return position.step

  def Evaluate(self, dataset: str = 'dev') -> dict[str, float]:
    """Returns the task's metrics over a data set, and writes them in the run."""
    position, evaluator = self._Current()
    with contextlib.closing(history.History(self._run.directory)) as log:
      return evaluator.Evaluate(dataset.lower(), position.step, log)

  def Decode(self, dataset: str = 'test') -> dict[str, float]:
    """Returns the decoder's metrics, and writes them and its outputs in the run."""
    position, evaluator = self._Current()
    with contextlib.closing(history.History(self._run.directory)) as log:
      return evaluator.Decode(dataset.lower(), position.step, log)

  def Follow(self, decoding: bool = False) -> Iterator[int]:
    """Restores new checkpoints as a trainer saves them, and yields each one's step.

    It ends with the run's last step. Whether it may skip some, and where it starts, is
    set in `task.eval`, apart for evaluation and for `decoding`.
    """
    p = self._run.config.task.eval
    take_all = p.decode_all_checkpoints if decoding else p.eval_all_checkpoints
    done = (p.start_decoder_after if decoding else p.start_eval_after) - 1
    while True:
      saved = checkpoints.Steps(self._run.directory.train)
      if not (waiting := [step for step in saved if step > done]):
        if saved and saved[-1] >= self._run.last_step:
          return
        time.sleep(_FOLLOW_POLL_SECONDS)
        continue
      done = waiting[0 if take_all else -1]
      try:
        self.Restore(done)
      except errors.UserError as e:  # The trainer may have deleted it since.
        _log.warning(f'Skipping step {done}. {e}')
        continue
      yield done
      if training.HasStoppedEarly(self._run, self._Current()[0]):
        return

  def Predict(self, text: str | Iterable[str], **options: Any) -> Any:
    """Returns the result for one line, or a list for many; see `Predictor.Predict`."""
    model = self._Current()[0].model
    traced = self._signatures = self._signatures or signatures.Signatures(
      model, model.EvalValues
    )
    frontend = signatures.MakeFrontend(
      model.task.FrontendParams(), self._run.directory.assets, options
    )
    lines = [text] if isinstance(text, str) else text
    results = list(
      frontend.Predict(lambda name, /, **feeds: traced[name](**feeds), lines)
    )
    return results[0] if isinstance(text, str) else results

  def Export(self, out: str | os.PathLike[str]) -> pathlib.Path:
    """Writes a SavedModel, with the vocabulary, that `Predictor` or TensorFlow loads."""
    return export.Write(self._run, self._Current()[0], out)

  def _Current(self) -> tuple[Position, evaluation.Evaluator]:
    if self._loaded is None and self._trainer:
      return self._trainer.position, self._trainer.evaluator
    if self._loaded is None:
      self.Restore(self._run.config.task.eval.load_checkpoint_from or 'latest')
    assert self._loaded
    return self._loaded
