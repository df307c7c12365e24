"""Writes the layers' summaries of logged steps."""

from typing import Any

from lingo.runtime.evaluation import summaries
from lingo.runtime.state.train_state import Tensors
from lingo.runtime.step import gradients
from lingo.runtime.storage import history
from lingo.runtime.train.hook import Hook, IsDue, Training


class Summarizing(Hook):
  """Keeps the weights from before a logged step, and replays its forward pass on them."""

  def __init__(self, log: history.History) -> None:
    super().__init__()
    self._log = log
    self._before: tuple[int, Tensors] | None = None
    self._collectors: dict[int, summaries.Collector] = {}

  def Begin(self, training: Training) -> None:
    """Before a first trace nothing says whether there are summaries."""
    model = training._position.model
    self._before = None
    if self._NeedsState(training, training.step):
      self._before = model.stage.index, model.CopyOfWeights()

  def _NeedsState(self, training: Training, step: int) -> bool:
    interval = training._run.config.task.train.summary_interval_steps
    is_logged = step + 1 == training.last_step or IsDue(step + 1, interval)
    may_have = summaries.AreMade(training._position.model) or not training.metrics
    return is_logged and may_have

  def AfterStep(self, training: Training) -> None:
    model = training._position.model
    if (
      self._before and self._before[0] == model.stage.index and summaries.AreMade(model)
    ):
      with training._team.WithoutDeadline():
        if training._team.copy == 0:
          collect = self._Collector(training)
          found = collect(training.step - 1, training.batch, self._before[1])
        if training.is_chief:
          with self._log.Events('train'):
            summaries.Write(found, training.step)
    self.Begin(training)

  def _Collector(self, training: Training) -> Any:
    stage = training._position.model.stage
    if stage.index not in self._collectors:
      plain = training._run.Build(stage.Plain())

      def Call(weights: Tensors, step: Any, batch: Any) -> Any:
        return gradients.CallTask(plain.task, plain.Theta(weights), step, batch)

      self._collectors = {
        stage.index: summaries.Collector(training._position.model, Call)
      }
    return self._collectors[stage.index]
