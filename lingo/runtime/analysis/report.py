"""One page about some runs, from their files. It imports none of their code."""

import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import re
from collections.abc import Sequence
from typing import Any

from lingo.runtime.analysis import comparison, lineage, page, spikes
from lingo.runtime.analysis.page import Tag
from lingo.runtime.storage import history, own_code, run_directory

_SAMPLES = 8
_MOST_SPIKES = 20
_MAIN = re.compile(r'(.*/)?(loss|grad_norm/all|learning_rate)')
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; }
body { max-width: 1120px; margin: 2em auto; padding: 0 1em; }
h2 { margin-top: 1.8em; font-size: 1.2em; } h3 { font-size: 1em; }
.scrolls, pre { overflow-x: auto; } pre { font-size: 13px; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3em 1.2em .3em 0; border-bottom: 1px solid #8884; text-align: left; }
td { vertical-align: top; white-space: pre-wrap; overflow-wrap: break-word; max-width: 34em; }
.charts { display: grid; gap: 1em 2em; }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(100%, 420px), 1fr)); }
figure { margin: 0; } figcaption { font-weight: 600; }
summary { cursor: pointer; margin: 1em 0; }
text { font-size: 11px; fill: currentColor; } circle { fill: currentColor; }
polyline, line, .spike { fill: none; stroke: currentColor; stroke-width: 1.5; }
.run0 polyline { stroke-width: 3; }
.spike { pointer-events: all; } .grid { stroke: #8884; stroke-width: 1; }
.stage { stroke-dasharray: 6 4; } .branch, .change { stroke-dasharray: 2 3; }
.run0 { color: #2a78c2; } .run1 { color: #d9700f; } .run2, .added { color: #2c9a4b; }
.run3, .removed { color: #cf3c4f; } .run4 { color: #8b5fc7; } .run5 { color: #1799a3; }
.run6 { color: #c255a5; } .run7 { color: #8a8420; }
"""


@dataclasses.dataclass(frozen=True)
class Facts:
  """What the page says of one run.

  Attributes:
    curves: Steps and values, by data set and metric.
    marks: The step, kind and label of each stage, branch, change and spike.
    scores: The newest of each folder of results, with their `step`.
    samples: The first outputs of the same.
  """

  name: str
  about: dict[str, Any]
  settings: dict[str, str]
  curves: dict[str, dict[str, list[tuple[int, float]]]]
  marks: list[tuple[int, str, str]]
  scores: dict[str, dict[str, str]]
  samples: dict[str, list[dict[str, Any]]]
  code_diff: str


def Read(logdirs: Sequence[str]) -> list[Facts]:
  """Settings are those that differ, and code is compared with the first run's."""
  runs = list(map(lineage.Lineage, logdirs))
  curves = [comparison.Curve.Read(logdir) for logdir in logdirs]
  keys = comparison.DifferingSettings(curves)
  codes = [own_code.Code.Saved(x.directory) for x in runs]
  names = [os.path.basename(x.directory.name) for x in runs]
  names = names if len(set(names)) == len(names) else list(map(os.fspath, logdirs))
  found = []
  for name, run, curve, code in zip(names, runs, curves, codes, strict=True):
    info = run.info
    about = {
      'experiment': info.experiment,
      'overrides': info.overrides,
      'steps': run.last_step,
      'commit': info.code.get('commit'),
      'dirty': info.code.get('dirty'),
    }
    found.append(
      Facts(
        name,
        about | curve.Summary(),
        {key: curve.settings.get(key, '(absent)') for key in keys},
        _Curves(run.directory),
        _Marks(run, curve.settings),
        dict(_Results(run.directory, 'score-*.txt', _Scores)),
        dict(_Results(run.directory, 'outputs-*.jsonl', _Samples)),
        codes[0].Diff(code, (names[0], name), lone=True) if codes[0] and code else '',
      )
    )
  return found


def _Curves(directory: run_directory.RunDirectory) -> dict[str, Any]:
  found: dict[str, dict[str, dict[int, float]]] = {}
  for record in history.ReadRecords(directory.metrics):
    for name, value in history.Finite(record).items():
      if name not in ('step', 'dataset', 'seconds') and value is not None:
        found.setdefault(record['dataset'], {}).setdefault(name, {})[record['step']] = (
          value
        )
  return {
    k: {name: sorted(x.items()) for name, x in own.items()} for k, own in found.items()
  }


def _Marks(
  run: lineage.Lineage, settings: dict[str, str]
) -> list[tuple[int, str, str]]:
  keys = (f'task.train.stages[{i}].steps' for i in itertools.count())
  lengths = [int(settings[k]) for k in itertools.takewhile(settings.__contains__, keys)]
  starts = [x for x in itertools.accumulate(lengths[:-1]) if x < run.last_step]
  marks = [(step, 'stage', f'stage {i} begins') for i, step in enumerate(starts, 1)]
  changed = {
    x.get('step', 0): '; '.join(x.get('changes', [])) for x in run.info.changes
  }
  if parent := run.info.parent:
    label = f'a branch of {parent["run"]}. {changed.pop(parent["step"], "")}'
    marks.append((parent['step'], 'branch', label.strip()))
  marks += [(step, 'change', text) for step, text in changed.items()]
  found = spikes.Find(run.records, starts)
  for step in sorted(found, key=found.__getitem__, reverse=True)[:_MOST_SPIKES]:
    marks.append((step, 'spike', f'a spike: see lingo replay --step={step}'))
  return sorted(marks)


def _Results(directory: run_directory.RunDirectory, pattern: str, read: Any) -> Any:
  newest = {
    file.parent.name: file for file in sorted(directory.path.glob(f'*/{pattern}'))
  }
  return ((folder, read(file)) for folder, file in newest.items())


def _Scores(file: pathlib.Path) -> dict[str, str]:
  pairs = (
    line.partition(': ') for line in file.read_text(errors='replace').splitlines()
  )
  step = file.stem.partition('-')[2].lstrip('0') or '0'
  return {'step': step} | {k: x for k, _, x in pairs if not k.endswith('_signature')}


def _Samples(file: pathlib.Path) -> list[dict[str, Any]]:
  found = []
  with file.open('rb') as lines:
    for line in itertools.islice(lines, _SAMPLES):
      with contextlib.suppress(ValueError):
        found.append(json.loads(line))
  return [x for x in found if isinstance(x, dict)]


def Html(runs: Sequence[Facts]) -> str:
  names = [
    Tag('b', run.name, class_=f'run{i % page.COLOURS}') for i, run in enumerate(runs)
  ]
  title = ', '.join(run.name for run in runs)
  body = [Tag('h1', title), _Overview(runs, names), _Charts(runs)]
  pairs = list(zip(names, runs, strict=True))
  if marks := [[name, f'{x[0]:,}', x[2]] for name, run in pairs for x in run.marks]:
    body += [Tag('h2', 'Events'), page.Table(['run', 'step', ''], marks)]
  if len(runs) > 1:
    rows = [[key, *(run.settings[key] for run in runs)] for key in runs[0].settings]
    table = page.Table(['', *names], rows) if rows else Tag('p', 'None.')
    body += [Tag('h2', 'Config differences'), table]
  if diffs := [_Diff(run.code_diff) for run in runs if run.code_diff]:
    body += [Tag('h2', 'Code differences'), *diffs]
  keys = dict.fromkeys(
    (k, x) for run in runs for k, own in run.scores.items() for x in own
  )
  if keys:
    rows = [
      [k, x, *(_Cell(run.scores.get(k, {}).get(x)) for run in runs)] for k, x in keys
    ]
    body += [Tag('h2', 'Scores'), page.Table(['', '', *names], rows)]
  samples = [(name, *x) for name, run in pairs for x in run.samples.items() if x[1]]
  body += [Tag('h2', 'Sample outputs')] * bool(samples)
  for name, folder, outputs in samples:
    head = list(dict.fromkeys(key for x in outputs for key in x))
    rows = [[x.get(key, '') for key in head] for x in outputs]
    body += [Tag('h3', name, f' {folder}'), page.Table(head, rows)]
  return (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width">'
    f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    f'{Tag("title", title).markup}<style>{_STYLE}</style></head>'
    f'{Tag("body", body).markup}</html>\n'
  )


def _Overview(runs: Sequence[Facts], names: list[page.Element]) -> page.Element:
  rows = []
  for name, x in zip(names, (run.about for run in runs), strict=True):
    best = (
      x['best'] is not None
      and f'{x["metric"]} {_Cell(x["best"])}, at {x["best_step"]:,}'
    )
    commit = x['commit'] and f'{x["commit"]:.10}' + ' with edits' * bool(x['dirty'])
    experiment = [x['experiment'], Tag('div', Tag('small', ' '.join(x['overrides'])))]
    rows.append([name, experiment, f'{x["steps"]:,}', best or '-', commit or '-'])
  return page.Table(['run', 'experiment', 'steps', 'best', 'commit'], rows)


def _Charts(runs: Sequence[Facts]) -> Any:
  keys = dict.fromkeys(
    (k, x) for run in runs for k, own in run.curves.items() for x in own
  )
  main: list[page.Element] = []
  rest: list[page.Element] = []
  for dataset, metric in sorted(keys, key=lambda key: not key[1].endswith('loss')):
    is_main = bool(_MAIN.fullmatch(metric)) if dataset == 'train' else metric != 'epoch'
    has_spikes = dataset == 'train' and is_main and not metric.endswith('rate')
    lines = [
      page.Line(
        i, run.name, points, [x for x in run.marks if has_spikes or x[1] != 'spike']
      )
      for i, run in enumerate(runs)
      if (points := run.curves.get(dataset, {}).get(metric))
    ]
    (main if is_main else rest).append(page.Chart(f'{dataset}: {metric}', lines))
  more = Tag('summary', f'{len(rest)} more metrics'), Tag('div', rest, class_='charts')
  return [
    Tag('h2', 'Curves'),
    Tag(
      'p',
      'By step. A ring is a spike among the recorded steps.' if keys else 'None yet.',
    ),
    Tag('div', main, class_='charts'),
    Tag('details', *more) if rest else None,
  ]


def _Diff(text: str) -> page.Element:
  kinds = {'+': 'added', '-': 'removed'}
  lines = own_code.Shortened(text).splitlines()
  return Tag('pre', [Tag('span', f'{x}\n', class_=kinds.get(x[:1], '')) for x in lines])


def _Cell(value: Any) -> str:
  with contextlib.suppress(TypeError, ValueError):
    return str(value) if str(value).isdecimal() else f'{float(value):.5g}'
  return '-' if value is None else str(value)
