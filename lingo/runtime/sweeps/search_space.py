"""What a sweep tries: a grid, or ranges that Optuna searches and prunes."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from lingo import errors
from lingo.config import overrides

Settings = dict[str, str]
_STARTUP_TRIALS = 3


@dataclasses.dataclass
class Trial:
  """One point of a sweep, and how it has fared.

  Attributes:
    status: 'running', 'done', 'pruned' or 'failed'.
    scores: `(step, score)` pairs, signed so that lower is better.
  """

  settings: Settings
  status: str = 'running'
  scores: list[list[int | float]] = dataclasses.field(default_factory=list)

  @property
  def best(self) -> float:
    return min((score for _, score in self.scores), default=math.inf)


def ParseGrid(flag: str) -> tuple[str, list[str]]:
  """Parses `KEY=a,b,c`. Commas inside brackets or quotes do not separate."""
  parsed = overrides.Override.Parse(flag)
  values, depth = [''], 0
  for token in re.findall(r"""'[^']*'|"[^"]*"|.""", parsed.value):
    depth += (token in '([{') - (token in ')]}')
    if token == ',' and not depth:
      values.append('')
    else:
      values[-1] += token
  if not all(value.strip() for value in values):
    raise errors.ConfigError(f'--grid={flag} has an empty value.')
  return parsed.key, list(dict.fromkeys(value.strip() for value in values))


def ParseRange(flag: str) -> tuple[str, tuple[float, float, bool]]:
  """Parses `KEY=low:high` or `KEY=low:high:log`. Two ints make a range of ints."""
  parsed = overrides.Override.Parse(flag)
  text = parsed.value.removesuffix(':log')
  is_log = text != parsed.value
  try:
    low, high = map(
      int if re.fullmatch(r'-?\d+:-?\d+', text) else float, text.split(':')
    )
  except ValueError:
    low = high = math.nan
  if not (0 if is_log else -math.inf) < low < high < math.inf:
    raise errors.ConfigError(
      f'--range={flag} must look like KEY=LOW:HIGH or KEY=LOW:HIGH:log, with LOW below '
      'HIGH, and above 0 for log.'
    )
  return parsed.key, (low, high, is_log)


class SearchSpace:
  """Chooses each trial from those before it, so a resumed sweep makes the same choices."""

  def __init__(
    self, grids: Sequence[str], ranges: Sequence[str], trials: int | None
  ) -> None:
    self._grid, self._ranges = (
      dict(map(ParseGrid, grids)),
      dict(map(ParseRange, ranges)),
    )
    if not (grids or ranges):
      raise errors.ConfigError('Give at least one --grid or --range.')
    if len(self._grid.keys() | self._ranges.keys()) < len(grids) + len(ranges):
      raise errors.ConfigError('Each key can have only one --grid or --range.')
    if trials is not None and trials < 1:
      raise errors.ConfigError('--trials must be at least 1.')
    points = math.prod(map(len, self._grid.values()))
    self.size = (trials or 20) if ranges else min(points, trials or points)

  def Next(self, before: Sequence[Trial]) -> Settings:
    if not self._ranges:
      points = itertools.product(*self._grid.values())
      point = next(itertools.islice(points, len(before), None))
      return dict(zip(self._grid, point, strict=True))
    study, distributions = self._Study(before)
    chosen = study.ask(distributions).params
    return {key: self._Text(key, value) for key, value in chosen.items()}

  def ShouldPrune(self, trial: Trial, before: Sequence[Trial]) -> bool:
    """Whether `trial` is doing worse than the median of those before. Never on a grid."""
    if not (self._ranges and trial.scores):
      return False
    running = self._Study(before)[0].ask()
    for step, score in trial.scores:
      running.report(score, step)
    return running.should_prune()

  def _Text(self, key: str, value: Any) -> str:
    if not isinstance(value, float):
      return str(value)
    low, high, _ = self._ranges[key]
    return repr(min(max(float(f'{value:.4g}'), low), high))

  def _Study(self, before: Sequence[Trial]) -> tuple[Any, Mapping[str, Any]]:
    optuna = errors.ImportExtra('optuna', 'sweeps')
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    kinds, states = optuna.distributions, optuna.trial.TrialState
    distributions = {k: kinds.CategoricalDistribution(v) for k, v in self._grid.items()}
    for key, (low, high, log) in self._ranges.items():
      kind = kinds.IntDistribution if isinstance(low, int) else kinds.FloatDistribution
      distributions[key] = kind(low, high, log=log)
    study = optuna.create_study(
      sampler=optuna.samplers.TPESampler(
        seed=len(before), n_startup_trials=2 * _STARTUP_TRIALS
      ),
      pruner=optuna.pruners.MedianPruner(n_startup_trials=_STARTUP_TRIALS),
    )
    for trial in before:
      if trial.status != 'failed' and trial.scores:
        numbers = {k: type(r[0])(trial.settings[k]) for k, r in self._ranges.items()}
        finished = optuna.trial.create_trial(
          state=states.COMPLETE if trial.status == 'done' else states.PRUNED,
          value=trial.best,
          params=trial.settings | numbers,
          distributions=distributions,
          intermediate_values={int(step): score for step, score in trial.scores},
        )
        study.add_trial(finished)
    return study, distributions
