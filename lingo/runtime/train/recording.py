"""Writes the run's records: `metrics.jsonl`, and TensorBoard's events."""

import time

from lingo.runtime.evaluation import evaluator
from lingo.runtime.step import update
from lingo.runtime.storage import history
from lingo.runtime.train.hook import IsDue, Onlooker, Training


class Recording(Onlooker):
  def __init__(self, log: history.History) -> None:
    super().__init__()
    self._log = log
    self._others: dict[str, float] = {}

  def Begin(self, training: Training) -> None:
    with training._team.WithoutDeadline():
      self._log.Rewind(training.step)
      if training.is_chief:
        self._log.SetHyperparameters(training._run.config)
    earlier = max((r.get('seconds') or 0 for r in self._log.records), default=0)
    self._started = time.monotonic() - earlier

  def AfterStep(self, training: Training) -> None:
    tasks = training.task._Tasks()
    if '' not in tasks:  # A record then has each task's last step since the one before.
      pairs = training.metrics.items()
      self._others |= {k: x for k, x in pairs if k.partition('/')[0] in tasks}
    if (
      training.step in (1, training.last_step)
      or IsDue(training.step, training._run.config.task.train.summary_interval_steps)
      or training.metrics[update.SKIPPED]
    ):
      RecordStep(training, self._others)
      self._others = {}

  def OnRecord(
    self, training: Training, dataset: str, values: dict[str, float]
  ) -> None:
    seconds = round(time.monotonic() - self._started, 2)
    when = {'seconds': seconds}
    if training._delivery and training._delivery.epoch is not None:
      when['epoch'] = round(training._delivery.epoch, 4)
    self._log.Add(training.step, dataset, values | when)
    if dataset == 'train':
      self._log.AddScalars('train', training.step, values)

  def End(self, training: Training) -> None:
    self._log.close()


def RecordStep(training: Training, others: dict[str, float] | None = None) -> None:
  metrics = (others or {}) | training.metrics
  training.Record('train', evaluator.WithDerived(training.task, metrics))
