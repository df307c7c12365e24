"""`Hook`: code that the training loop calls, and `Training`, what that code is given."""

import pathlib
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from lingo import config, data
from lingo.runtime.parallel.workers import cluster
from lingo.runtime.run import Position, Run


class Training:
  """One call of `Train`, as its hooks see it. Names without an underscore are public.

  Attributes:
    last_step: The step at which it will end, unless it is stopped.
    metrics: Those of the last step's batch.
    latest: The newest recorded metrics of each data set, `train` included.
  """

  def __init__(
    self,
    run: Run,
    position: Position,
    team: cluster.Team,
    record: Callable[[str, dict[str, float]], None],
  ) -> None:
    self._run, self._position, self._team, self._record = run, position, team, record
    self.last_step = run.last_step
    self.metrics: dict[str, float] = {}
    self.latest: dict[str, dict[str, float]] = {}
    self._delivery: data.Delivery | None = None
    self._metric_weights: dict[str, float] = {}
    self._wants_stop = self._wants_save = False
    self._best_step: int | None = None  # All workers agree on it, with no vote.
    self._is_ahead = False  # Whether the variables are already those of the next step.
    self._is_whole = True  # Whether the position is one that a run can resume from.

  @property
  def step(self) -> int:
    """How many steps the run has taken."""
    return self._position.step

  @property
  def batch(self) -> Any:
    """The last step's batch, as arrays."""
    found = self._delivery
    return found and (found.part.whole() if found.part else found.batch)

  @property
  def task(self) -> Any:
    return self._position.model.task

  @property
  def weights(self) -> dict[str, tf.Tensor]:
    """The value of each weight, by path. On a mesh, all workers must ask together."""
    variables = self._position.model.variables.weights
    return {path: tf.convert_to_tensor(x) for path, x in variables.items()}

  @property
  def config(self) -> config.Params:
    """A copy of the whole config."""
    return self._run.config.Copy()

  @property
  def logdir(self) -> pathlib.Path:
    return self._run.directory.path

  @property
  def is_chief(self) -> bool:
    """Every worker runs the hooks, and only the chief should write."""
    return self._team.is_chief

  def Stop(self) -> None:
    """Ends training, with a save, after this step; among workers, after the next."""
    self._wants_stop = True

  def Save(self) -> None:
    """Asks for a checkpoint of this step. On a mesh of workers, it is of the next."""
    self._wants_save = True

  def Record(self, dataset: str, values: Mapping[str, Any]) -> None:
    """Adds metrics of this step to `metrics.jsonl`, and passes them to every hook."""
    self.latest[dataset] = {name: float(value) for name, value in values.items()}
    self._record(dataset, self.latest[dataset])


class Hook(config.Configurable):
  """Subclasses define any of the methods. Each does nothing here.

  Attributes:
    state: JSON data that is saved, as it stands after each step, in the checkpoint. A
      resumed run sets it before `Begin`.
  """

  state: dict[str, Any]

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define(
      'name', '', "The key of its state in checkpoints. Default: its class's name."
    )
    return p

  def __init__(self, params: config.InstantiableParams | None = None) -> None:
    super().__init__(params or self.Params())
    self.state = {}

  def Begin(self, training: Training) -> None:
    """Before the first step of each call of `Train`."""

  def AfterStep(self, training: Training) -> None:
    """After each step, and after any evaluation that was due there."""

  def OnRecord(
    self, training: Training, dataset: str, values: dict[str, float]
  ) -> None:
    """For each record of `metrics.jsonl`, as it is made."""

  def End(self, training: Training) -> None:
    """However training ends, if `Begin` has run."""

  def _NeedsState(self, training: Training, step: int) -> bool:
    """Whether it may read the variables after `step`, so that the next has to wait."""
    cls = type(self)
    return (cls.AfterStep, cls.OnRecord) != (Hook.AfterStep, Hook.OnRecord)


class Onlooker(Hook):
  """One that reads no variable."""

  def _NeedsState(self, training: Training, step: int) -> bool:
    return False


def IsDue(step: int, interval: int | None) -> bool:
  return bool(interval) and step % (interval or 1) == 0
