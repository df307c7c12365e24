"""Evaluates and decodes during training, and asks to keep the best checkpoint."""

import gc
import logging

from lingo import errors
from lingo.runtime import tables
from lingo.runtime.evaluation import evaluator, reports
from lingo.runtime.run import Position, Run
from lingo.runtime.storage import history
from lingo.runtime.train.hook import Hook, IsDue, Training

_log = logging.getLogger(__name__)


class Scoring(Hook):
  """It outlives one call of `Train`, so that its functions are traced once."""

  log: history.History
  _evaluator: evaluator.Evaluator | None = None

  def EvaluatorOf(self, run: Run, position: Position) -> evaluator.Evaluator:
    if not (self._evaluator and self._evaluator.model is position.model):
      self._evaluator = evaluator.Evaluator(run, position.model)
    return self._evaluator

  def AfterStep(self, training: Training) -> None:
    if self._evaluator and self._evaluator.model is not training._position.model:
      self._evaluator = None  # It would keep the last stage's model alive.
      gc.collect()
    run, step, p = training._run, training.step, training._run.config.task.eval
    if not (due := _Due(training, step)):
      return
    ranking = run.ranking
    for dataset in run.PeriodicDatasets():
      scores = {
        k: x for kind in due for k, x in self._Score(training, kind, dataset).items()
      }
      training.Record(history.RecordName(dataset), scores)
      _log.info(f'step {step}  {dataset}:  {tables.Metrics(scores)}')
      is_all = len(due) == bool(p.interval_steps) + bool(p.decode_interval_steps)
      if is_all and dataset == ranking.dataset and ranking.metric not in scores:
        _log.warning(
          f'task.eval.best_metric is {p.best_metric!r}, which was not scored, or had a weight '
          'of 0, so this checkpoint is not ranked and cannot stop the run early.'
          + errors.Suggest(ranking.metric, scores)
        )
    ranked = ranking.Scores(self.log.records)
    if step in ranked and min(ranked, key=ranked.__getitem__) == step:
      training._best_step = step

  def _NeedsState(self, training: Training, step: int) -> bool:
    return bool(_Due(training, step))

  def _Score(self, training: Training, kind: str, dataset: str) -> dict[str, float]:
    scorer = self.EvaluatorOf(training._run, training._position)
    score = scorer.Evaluate if kind == 'eval' else scorer.Decode
    result = score(dataset, training.step, training._team)
    with training._team.WithoutDeadline():
      if training.is_chief:
        reports.Write(self.log, f'{kind}_{dataset}', training.step, result)
    return result.scores


def _Due(training: Training, step: int) -> list[str]:
  p = training._run.config.task.eval
  is_end = step in (training.last_step, training._position.model.stage.end)
  jobs = [
    ('eval', p.interval_steps, p.start_eval_after),
    ('decoder', p.decode_interval_steps, p.start_decoder_after),
  ]
  return [
    k for k, n, first in jobs if n and step >= first and (is_end or IsDue(step, n))
  ]
