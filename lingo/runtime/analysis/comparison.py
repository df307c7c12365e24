"""Summarises and plots runs from their files. It imports none of their code."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Any

from lingo import errors
from lingo.runtime.storage import changes, history, run_directory


@dataclasses.dataclass(frozen=True)
class Curve:
  """One metric of one run, over its steps."""

  name: str
  settings: dict[str, str]
  dataset: str
  metric: str
  higher_is_better: bool
  records: list[history.Record]

  @classmethod
  def Read(cls, logdir: str | os.PathLike[str], metric: str | None = None) -> 'Curve':
    """`metric` is `name` or `dataset/name`. Default: the run's `eval.best_metric`."""
    run = run_directory.RunDirectory(logdir)
    settings = changes.Flatten(run.ReadStoredConfig())
    ranking = run.ReadRanking()
    ranked_by, higher = ranking.metric, ranking.is_highest
    datasets = [ranking.dataset, *json.loads(settings['task.eval.datasets'])]
    records = history.ReadRecords(run.metrics)
    present = {r['dataset'] for r in records}
    dataset, slash, name = (metric or ranked_by).partition('/')
    if not (slash and dataset in present):
      name = metric or ranked_by
      has_it = {r['dataset'] for r in records if name in r}
      dataset = next((d.lower() for d in datasets if d.lower() in has_it), 'train')
    if metric and records and not any(name in r for r in records):
      known = {key for r in records for key in r} - {'step', 'dataset'}
      raise errors.ConfigError(
        f'{logdir} has no metric {name!r}.{errors.Suggest(name, known)}'
      )
    if name != ranked_by:
      higher = any(
        word in name for word in ('accuracy', 'bleu', 'chrf', 'f1', 'auc', 'top_')
      )
    chosen = [r for r in records if r['dataset'] == dataset and r.get(name) is not None]
    return cls(os.fspath(logdir), settings, dataset, name, higher, chosen)

  @property
  def label(self) -> str:
    return f'{self.dataset}/{self.metric}'

  def Summary(self) -> dict[str, Any]:
    """Returns the best and the last value, with their steps. None if there is none."""
    choose = max if self.higher_is_better else min
    best = choose(self.records, key=lambda r: r[self.metric], default={})
    last = self.records[-1] if self.records else {}
    return {
      'metric': self.label,
      'best': best.get(self.metric),
      'best_step': best.get('step'),
      'last': last.get(self.metric),
      'last_step': last.get('step'),
      'seconds': last.get('seconds'),
    }


def DifferingSettings(curves: Sequence[Curve]) -> list[str]:
  keys = {key for curve in curves for key in curve.settings}
  return sorted(k for k in keys if len({curve.settings.get(k) for curve in curves}) > 1)


def Plot(curves: Sequence[Curve], x: str, path: str) -> None:
  """Draws each curve against `x`, which is 'step' or 'seconds'."""
  figure = errors.ImportExtra('matplotlib.figure', 'plots').Figure(
    (6.4, 3.6), 110, layout='tight'
  )
  axes = figure.subplots()
  lines = [
    axes.plot([r[x] for r in c.records], [r[c.metric] for r in c.records], marker='.')[
      0
    ]
    for c in curves
  ]
  axes.set_xlabel(x)
  axes.set_ylabel(', '.join(dict.fromkeys(c.label for c in curves)), parse_math=False)
  axes.grid(alpha=0.3)
  for text in axes.legend(lines, [c.name for c in curves]).get_texts():
    text.set_parse_math(False)
  try:
    figure.savefig(path)
  except (OSError, ValueError) as e:
    raise errors.UserError(f'Cannot write the plot {path}: {e}') from None
