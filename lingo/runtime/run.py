"""A config together with its run directory: what every command starts from."""

import contextlib
import dataclasses
import logging
import os
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from lingo import config, core, errors, fs, stores
from lingo.config import overrides as overrides_lib
from lingo.config import registry, stored
from lingo.data import exclusion
from lingo.model import experiment as experiment_lib
from lingo.model import stages as stages_lib
from lingo.optim import fitting
from lingo.rewrites import likeness
from lingo.runtime.state import live_model, saved, warm_start
from lingo.runtime.state.train_state import TrainState
from lingo.runtime.storage import assets, changes, checkpoints, history, run_directory
from lingo.runtime.storage.run_directory import Choice

Builder = Callable[[stages_lib.ResolvedStage], live_model.LiveModel]

_Result = TypeVar('_Result')

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Position:
  """A model with its variables, and where its run stands.

  Attributes:
    notes: The JSON part of a checkpoint.
    source: The prefix of the checkpoint that was loaded, if one was.
  """

  model: live_model.LiveModel
  step: int
  notes: dict[str, Any]
  source: pathlib.Path | None = None

  def ToCheckpoint(self, state: TrainState | None = None) -> checkpoints.Checkpoint:
    """`state` takes the place of the model's variables."""
    names = {weight.name: path for path, weight in self.model.weights.items()}
    notes = self.notes | {'stage': self.model.stage.index, 'names': names}
    return saved.ToCheckpoint(state or self.model.Snapshot(), self.step, notes)


class Run:
  """Making one reads the directory, if it exists, and writes nothing.

  Attributes:
    config: From `ResolveExperiment`, or as the directory stores it.
    info: What `run.json` will hold once this run trains.
    unfitted: What `task.train.epochs` has yet to set: 'schedule', 'max_steps'.
    epoch_steps: The steps that it came to, once it has.
    other_file: What takes the place of a data set, inside `Reading`.
    identity: That of the models that it builds.
  """

  def __init__(
    self,
    logdir: fs.PathLike,
    model: Any = None,
    overrides: Sequence[overrides_lib.Override] = (),
    datadir: fs.PathLike | None = None,
  ) -> None:
    self.directory = run_directory.RunDirectory(logdir)
    is_stored = self.directory.exists or model is None
    self.info = info = (
      self.directory.ReadInfo() if is_stored else run_directory.RunInfo()
    )
    if datadir is not None and not stores.IsFolder(datadir):
      raise errors.ConfigError(
        f'The data folder {datadir} does not exist, or is a file.'
      )
    old_datadir = info.datadir
    info.datadir = stores.Absolute(datadir or old_datadir or '.')
    self._modules: list[str] = []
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
      cls = config.GetClass(model) if isinstance(model, str) else model
      self._modules.append(cls.__module__)
      if checkpoints.Steps(self.directory.train):
        with contextlib.suppress(errors.UserError):
          stored.KeepFormerDefaults(self.config, self.directory.ReadStoredConfig())
          if not any('warmup_steps' in x.key.lower() for x in overrides):
            _KeepWarmup(self.config, self.directory.ReadStoredConfig())
    given = [*info.overrides, *map(str, overrides)]
    info.overrides = list({text.partition('=')[0]: text for text in given}.values())
    is_new = not checkpoints.Steps(self.directory.train)
    keys = {x.partition('=')[0] for x in (given if is_new else map(str, overrides))}
    self.unfitted, self.epoch_steps = set[str](), 0
    if model or 'task.train.epochs' in keys or (is_new and not info.plan):
      self.unfitted = {'schedule'} | {'max_steps'} - {
        x.removeprefix('task.train.') for x in keys
      }
    self._inputs: dict[str, Any] = {}
    self.other_file = self.identity = ''
    self._sketch: live_model.LiveModel | None = None

  @property
  def stages(self) -> list[stages_lib.ResolvedStage]:
    return stages_lib.ResolveStages(self.config)

  @property
  def last_step(self) -> int:
    return min(self.config.task.train.max_steps, self.stages[-1].end)

  def Build(
    self, stage: stages_lib.ResolvedStage, build: Builder | None = None
  ) -> live_model.LiveModel:
    with config.UseAssets(self.directory.assets):
      model = (build or live_model.LiveModel)(stage)
    model.identity = self.identity
    return model

  def Sketch(self, stage: stages_lib.ResolvedStage) -> live_model.LiveModel:
    """Returns a model to look at and not to load. It may be older than the assets."""
    if not (
      self._sketch and likeness.AreAlike([self._sketch.stage.task], [stage.task])
    ):
      self._sketch = self.Build(stage)
    return self._sketch

  def TrainInput(self, stage: stages_lib.ResolvedStage) -> Any:
    if stage.task.input is None:
      raise errors.ConfigError('The experiment has no training input: define Train().')
    key = f'{stage.index if stage.growth.input else None} {stage.task.input.ToText()}'
    if key not in self._inputs:
      with config.UseAssets(self.directory.assets), live_model.BlamingTheConfig():
        self._inputs[key] = stage.task.input.Instantiate()
    return self._inputs[key]

  def Exclusion(self) -> exclusion.Exclusion:
    """Returns the lines that training leaves out. It needs the assets."""
    inputs = map(self.TrainInput, self.stages)
    return exclusion.Exclusion(self.config.task.train.without, inputs)

  def CodeModules(self) -> list[str]:
    """Returns the modules of the experiment, and of all that its config names."""
    return [*self._modules, *stored.UserSources(stored.ToJson(self.config))]

  def EvalInput(self, dataset: str) -> Any:
    if dataset not in self._inputs:
      params = stages_lib.Seeded(
        experiment_lib.Dataset(self.config, dataset), self.config
      )
      with config.UseAssets(self.directory.assets), core.SetEval(True):
        self._inputs[dataset] = params.Instantiate()
    return self._inputs[dataset]

  @contextlib.contextmanager
  def Reading(self, dataset: str, file: fs.PathLike | None) -> Iterator[None]:
    """A block in which a data set is `file`, if one is given."""
    if file is None:
      yield
      return
    own = experiment_lib.Dataset(self.config, dataset)
    if not stores.Exists(file):
      raise errors.ConfigError(f'There is no file {file}.')
    file = stores.Absolute(file)
    other = own.Copy().Set(datadir=os.path.dirname(file))
    if 'only' in other:
      other.only = self.config.task.only
    own.cls.ReadFrom(other, file)
    before = self.config, self._inputs, ''
    self.config, self._inputs = self.config.Copy(), {}
    self.other_file = file
    for x in (
      other,
      *(x for _, x in getattr(other, 'inputs', config.Params()).IterParams() if x),
    ):
      x.Set(eval_samples_per_summary=0, decoder_samples_per_summary=0)  # All of it.
    self.config.Set(**{'input' if dataset == 'train' else f'datasets.{dataset}': other})
    try:
      yield
    finally:
      self.config, self._inputs, self.other_file = before

  def ForgetInputs(self) -> None:
    """Call it when the assets change, since a tokenizer keeps what it has read."""
    self._inputs = {}

  @property
  def ranking(self) -> history.Ranking:
    p = self.config.task.eval
    known = experiment_lib.Datasets(self.config)
    return history.Ranking.Of(p.best_metric, p.best_is_highest, p.datasets, known)

  def PeriodicDatasets(self) -> list[str]:
    """The data sets that are scored during training."""
    p = self.config.task.eval
    if not (p.interval_steps or p.decode_interval_steps):
      return []
    names = [name.lower() for name in p.datasets]
    if names == ['dev'] and 'dev' not in self.config.datasets:
      names = []
    if self.ranking.metric != p.best_metric:
      names.append(self.ranking.dataset)
    for name in names:
      experiment_lib.Dataset(self.config, name)
    return list(dict.fromkeys(names))

  def Load(
    self,
    checkpoint: checkpoints.Checkpoint | None,
    training: bool,
    build: Builder | None = None,
  ) -> Position:
    """Builds the model of a checkpoint's stage from it; for None, the initial model."""
    stage = self._StageOf(checkpoint)
    model = self.Build(stage if training else stage.Plain(), build)
    if checkpoint is None:
      weights = warm_start.InitialWeights(model, self.directory.assets)
      model.Load(TrainState.OfWeights(weights), training)
      return Position(model, 0, {'assets': assets.Digests(self.directory.assets)})
    model.Load(
      saved.StateOf(checkpoint), training, f'The checkpoint of step {checkpoint.step}'
    )
    return Position(model, checkpoint.step, dict(checkpoint.notes), checkpoint.prefix)

  def _StageOf(
    self, checkpoint: checkpoints.Checkpoint | None
  ) -> stages_lib.ResolvedStage:
    index = checkpoint.stage if checkpoint else 0
    if index >= len(self.stages):
      raise errors.ConfigError(
        f'The checkpoint is of stage {index}, which the config lacks.'
      )
    return self.stages[index]

  def Checked(self, checkpoint: checkpoints.Checkpoint) -> checkpoints.Checkpoint:
    """Fails as `Load` would for use, but holds only one weight at a time."""
    model = self.Build(self._StageOf(checkpoint).Plain())
    model.Matched(
      saved.StateOf(checkpoint), f'The checkpoint of step {checkpoint.step}'
    )
    return checkpoints.Verified(checkpoint, model.weights.keys() & checkpoint.tensors)

  def RequireOwnAssets(self, checkpoint: checkpoints.Checkpoint) -> None:
    assets.Require(
      assets.TrainedWith(checkpoint), self.directory.assets, checkpoint.prefix
    )

  def LoadForUse(self, choice: Choice = 'latest', any_assets: bool = False) -> Position:
    found = self._Chosen(choice, any_assets, lambda x: self.Load(x, training=False))
    return found or self.Load(None, training=False)

  def Choose(
    self, choice: Choice = 'latest', any_assets: bool = False
  ) -> checkpoints.Checkpoint | None:
    """Returns the checkpoint that `LoadForUse` would load."""
    return self._Chosen(choice, any_assets, self.Checked)

  def _Chosen(
    self,
    choice: Choice,
    any_assets: bool,
    read: Callable[[checkpoints.Checkpoint], _Result],
  ) -> _Result | None:
    def Read(checkpoint: checkpoints.Checkpoint) -> _Result:
      if not any_assets:
        self.RequireOwnAssets(checkpoint)
      return read(checkpoint)

    if choice != 'latest':
      return Read(self.directory.OpenCheckpoint(choice, self.ranking))
    found = checkpoints.Latest(self.directory.train, Read)
    if not found and self.last_step:
      _log.warning(
        f'{self.directory.name} has no checkpoint: using the initial weights.'
      )
    return found


def _KeepWarmup(new: config.Params, old: Any) -> None:
  """A run that began before recipes shortened their warm-ups goes on with its own."""
  fields, train = changes.Flatten(old), new.task.train
  was, p = fields.get('task.train.lr_schedule.warmup_steps', ''), train.lr_schedule
  if was.isdecimal() and 'warmup_steps' in p and p.warmup_steps != int(was):
    total = getattr(p, 'total_steps', train.max_steps)
    if p.warmup_steps == fitting.Warmup(int(was), total):
      p.warmup_steps = int(was)
      dim = fields.get('task.train.lr_schedule.model_dim', '')
      if dim.isdecimal() and 'model_dim' in p:
        p.model_dim = int(dim)


def _NameOf(model: Any) -> str:
  """Returns a name by which `--model` finds the experiment from any folder."""
  if not isinstance(model, str):
    return registry.KeyOf(model)
  file, colon, name = model.rpartition(':')
  return f'{os.path.abspath(file)}:{name}' if colon else model
