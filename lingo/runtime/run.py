"""A config together with its run directory: what every command starts from."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

from lingo import config, core, errors
from lingo.config import overrides as overrides_lib
from lingo.config import registry, stored
from lingo.model import experiment as experiment_lib
from lingo.model import stages as stages_lib
from lingo.runtime import checkpoints, history, live_model, run_directory, warm_start

# 'latest', 'best', a step, or the path of a checkpoint.
Choice = str | int | os.PathLike[str]

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Position:
  """A model with its variables, and where its run stands.

  Attributes:
    state: The JSON part of a checkpoint.
    can_train: Whether optimizer state was loaded too.
  """

  model: live_model.LiveModel
  step: int
  state: dict[str, Any]
  can_train: bool

  def ToCheckpoint(self) -> checkpoints.Checkpoint:
    names = {weight.name: path for path, weight in self.model.weights.items()}
    state = self.state | {'stage': self.model.stage.index, 'names': names}
    return checkpoints.Checkpoint(self.step, self.model.Snapshot(), state)


class Run:
  """Making one reads the directory, if it exists, and writes nothing.

  Attributes:
    config: From `ResolveExperiment`, or as the directory stores it.
    info: What `run.json` will hold once this run trains.
  """

  def __init__(
    self,
    logdir: str | os.PathLike[str],
    model: Any = None,
    overrides: Sequence[overrides_lib.Override] = (),
    datadir: str | os.PathLike[str] | None = None,
  ) -> None:
    self.directory = run_directory.RunDirectory(logdir)
    is_stored = self.directory.exists or model is None
    self.info = info = (
      self.directory.ReadInfo() if is_stored else run_directory.RunInfo()
    )
    if datadir is not None and not os.path.isdir(datadir):
      raise errors.ConfigError(
        f'The data folder {datadir} does not exist, or is a file.'
      )
    old_datadir = info.datadir
    info.datadir = os.path.abspath(datadir or old_datadir or '.')
    if model is None and not any(o.is_attribute for o in overrides):
      self.config = self.directory.ReadConfig()
      experiment_lib.MoveData(self.config, old_datadir, info.datadir)
      experiment_lib.ApplyOverrides(self.config, overrides)
    else:
      earlier = [] if model else list(map(overrides_lib.Override.Parse, info.overrides))
      info.overrides, overrides = [], [*earlier, *overrides]
      model = model or info.experiment
      self.config = experiment_lib.ResolveExperiment(model, overrides, info.datadir)
      info.experiment = _NameOf(model)
      if checkpoints.Steps(self.directory.train):
        with contextlib.suppress(errors.UserError):
          stored.KeepFormerDefaults(self.config, self.directory.ReadConfig())
    given = [*info.overrides, *map(str, overrides)]
    info.overrides = list({text.partition('=')[0]: text for text in given}.values())
    self._inputs: dict[str, Any] = {}

  @property
  def stages(self) -> list[stages_lib.ResolvedStage]:
    return stages_lib.ResolveStages(self.config)

  @property
  def last_step(self) -> int:
    return min(self.config.task.train.max_steps, self.stages[-1].end)

  def Build(self, stage: stages_lib.ResolvedStage) -> live_model.LiveModel:
    with config.UseAssets(self.directory.assets):
      return live_model.LiveModel(stage)

  def TrainInput(self, stage: stages_lib.ResolvedStage) -> Any:
    if stage.task.input is None:
      raise errors.ConfigError('The experiment has no training input: define Train().')
    key = f'stage {stage.index if stage.growth.input else None}'
    if key not in self._inputs:
      with config.UseAssets(self.directory.assets), live_model.BlamingTheConfig():
        self._inputs[key] = stage.task.input.Instantiate()
    return self._inputs[key]

  def EvalInput(self, dataset: str) -> Any:
    if dataset not in self._inputs:
      params = stages_lib.Seeded(
        experiment_lib.Dataset(self.config, dataset), self.config
      )
      with config.UseAssets(self.directory.assets), core.SetEval(True):
        self._inputs[dataset] = params.Instantiate()
    return self._inputs[dataset]

  def PeriodicDatasets(self) -> list[str]:
    """The data sets that are scored during training."""
    p = self.config.task.eval
    if not (p.interval_steps or p.decode_interval_steps):
      return []
    names = [name.lower() for name in p.datasets]
    if names == ['dev']:
      return names if 'dev' in self.config.datasets else []
    for name in names:
      experiment_lib.Dataset(self.config, name)
    return names

  def BestStep(self) -> int:
    p = self.config.task.eval
    scores = history.Scores(history.ReadRecords(self.directory.metrics), p)
    saved = [step for step in checkpoints.Steps(self.directory.train) if step in scores]
    if not saved:
      raise errors.ConfigError(
        f'No checkpoint is known to be best: none has a {p.best_metric!r} score on '
        f'{p.datasets[:1]}. See task.eval.interval_steps, or choose latest or a step.'
      )
    return min(saved, key=scores.__getitem__)

  def ReadCheckpoint(self, choice: Choice = 'latest') -> checkpoints.Checkpoint | None:
    """Returns the chosen checkpoint; None for 'latest' if there is none yet."""
    folder, steps = self.directory.train, checkpoints.Steps(self.directory.train)
    if choice == 'latest':
      found = checkpoints.ReadLatest(folder)
      if found is None and steps:
        raise errors.DataError(f'Every checkpoint in {folder} is damaged.')
      return found
    text = str(self.BestStep() if choice == 'best' else choice)
    if text.isdecimal() and int(text) in steps:
      return checkpoints.Read(checkpoints.Prefix(folder, int(text)))
    if not text.isdecimal() and (
      os.path.exists(text) or os.path.exists(f'{text}.index')
    ):
      return checkpoints.ReadFrom(text)
    raise errors.ConfigError(
      f'There is no checkpoint {text!r}. Choose latest, best, the path of one, or a '
      f'step: {", ".join(map(str, steps)) or "none is saved yet"}.'
    )

  def Load(
    self,
    checkpoint: checkpoints.Checkpoint | None,
    training: bool,
    place: Callable[[live_model.LiveModel], None] = lambda model: None,
  ) -> Position:
    """Builds the model of a checkpoint's stage from it; for None, the initial model.

    `place` sees the model before its variables are made.
    """
    index = checkpoint.stage if checkpoint else 0
    if index >= len(self.stages):
      raise errors.ConfigError(
        f'The checkpoint is of stage {index}, which the config lacks.'
      )
    model = self.Build(self.stages[index] if training else self.stages[index].Plain())
    place(model)
    if checkpoint is None:
      checkpoint = checkpoints.Checkpoint(0, warm_start.InitialValues(model), {})
    model.Load(checkpoint, training)
    return Position(model, checkpoint.step, dict(checkpoint.state), training)

  def LoadForUse(self, choice: Choice = 'latest') -> Position:
    checkpoint = self.ReadCheckpoint(choice)
    if checkpoint is None:
      _log.warning(
        f'{self.directory.path} has no checkpoint: using the initial weights.'
      )
    return self.Load(checkpoint, training=False)


def _NameOf(model: Any) -> str:
  """Returns a name by which `--model` finds the experiment from any folder."""
  if not isinstance(model, str):
    return registry.KeyOf(model)
  file, colon, name = model.rpartition(':')
  return f'{os.path.abspath(file)}:{name}' if colon else model
