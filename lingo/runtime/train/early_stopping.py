"""Ends a run whose best metric has stopped improving."""

import logging
from typing import Any

from lingo.runtime.run import Run
from lingo.runtime.storage import history
from lingo.runtime.train import recording
from lingo.runtime.train.hook import IsDue, Onlooker, Training

_log = logging.getLogger(__name__)


def HasStopped(run: Run, notes: dict[str, Any]) -> bool:
  p, state = run.config.task.train.early_stop, notes.get('early_stop')
  if not (p.window and state):
    return False
  return state['scored_step'] >= max(p.min_steps, state['best_step'] + p.window)


class EarlyStopping(Onlooker):
  """All workers have the same scores, so they stop together with no vote."""

  def __init__(self, log: history.History) -> None:
    super().__init__()
    self._log = log

  def Begin(self, training: Training) -> None:
    if HasStopped(training._run, training._position.notes):
      training.last_step = training.step
      _log.info(f'Stopped early, at step {training.step}: no more improvement.')

  def AfterStep(self, training: Training) -> None:
    run, notes, step = training._run, training._position.notes, training.step
    p, e = run.config.task.train.early_stop, run.config.task.eval
    # Not at the end alone, so that max_steps has no say in it.
    is_scored = IsDue(step, e.interval_steps) or IsDue(step, e.decode_interval_steps)
    if not (p.window and is_scored):
      return
    if (score := run.ranking.Scores(self._log.records).get(step)) is None:
      return
    state = notes.get('early_stop')
    if state is None or score < state['best'] - p.tolerance:
      state = {'best': score, 'best_step': step}
    notes['early_stop'] = state | {'scored_step': step}
    is_recorded = any(
      (r['step'], r['dataset']) == (step, 'train') for r in self._log.records
    )
    if HasStopped(run, notes) and not is_recorded:
      recording.RecordStep(training)
    self.Begin(training)
