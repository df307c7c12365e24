"""Draws precision-recall curves."""

import pathlib

from lingo.errors import ImportExtra, UserError
from lingo.tasks.detection.metric import WaymoApMetric


def SavePlot(metric: WaymoApMetric, path: pathlib.Path) -> None:
  """Writes a panel for each class, in the format that the ending of `path` names."""
  names, scores = metric.params.class_names, metric.Scores()
  figure = ImportExtra('matplotlib.figure', 'detection').Figure(
    figsize=(3.6 * len(names), 3.8), layout='constrained'
  )
  panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
  for name, panel in zip(names, panels, strict=True):
    for level in (1, 2):
      score = scores[f'OBJECT_TYPE_TYPE_{name}_LEVEL_{level}']
      curves = (('AP', score.ap, score.pr, '-'), ('APH', score.aph, score.prh, '--'))
      for kind, area, curve, style in curves:
        precision, recall = curve[curve[:, 1] > 0].T
        label = f'Level {level} {kind} {area:.3f}'
        panel.plot(
          recall,
          precision,
          style,
          color=f'C{level - 1}',
          marker='.',
          markersize=2,
          label=label,
        )
    panel.set(title=name.capitalize(), xlabel='Recall', xlim=(0, 1.02), ylim=(0, 1.02))
    panel.grid(alpha=0.3)
    panel.legend(fontsize='small')
  panels[0].set_ylabel('Precision')
  try:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
  except OSError as e:
    raise UserError(f'Cannot write the plot to {path}: {e.strerror}.') from e
