"""Writes the layers' summaries of logged steps."""

import functools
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
    model, after = training._position.model, training.step + 1
    interval = training._run.config.task.train.summary_interval_steps
    is_logged = after == training.last_step or IsDue(after, interval)
    may_have = summaries.AreMade(model) or not (training.metrics or model.shard)
    self._before = (
      (model.stage.index, training.weights) if is_logged and may_have else None
    )

  def AfterStep(self, training: Training) -> None:
    model = training._position.model
    if (
      self._before and self._before[0] == model.stage.index and summaries.AreMade(model)
    ):
      with training._team.WithoutDeadline():
        if training.is_chief:
          found = self._Collector(training)(
            self._before[1], training.step - 1, training.batch
          )
          with self._log.Events('train'):
            summaries.Write(found, training.step)
    self.Begin(training)

  def _Collector(self, training: Training) -> Any:
    stage = training._position.model.stage
    if stage.index not in self._collectors:
      plain = training._run.Build(stage.Plain())
      call = functools.partial(gradients.CallTask, plain.task)
      self._collectors = {stage.index: summaries.Collector(plain, call)}
    return self._collectors[stage.index]
