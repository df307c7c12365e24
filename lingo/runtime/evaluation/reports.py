"""Writes scores and decoded outputs in a run directory."""

import contextlib
import hashlib
import json
import logging
import os
import pathlib
import re
import textwrap
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo import errors, fs, metrics, stores
from lingo.config import stored
from lingo.data import conll, formats, patterns
from lingo.model import base_task
from lingo.runtime.evaluation import summaries
from lingo.runtime.evaluation.evaluator import Output, Result
from lingo.runtime.run import Position, Run
from lingo.runtime.storage import changes, history

_SAMPLES_SHOWN = 8
_ABOUT = 'about.txt'
_NO_BEARING = re.compile(
  r'.*\bdatadir$|task\.train\.(?!ema_decay)|task\.eval\.(?!metrics|\w*samples_per_summary)'
)

_log = logging.getLogger(__name__)


def Introduce(dataset: str, source: Any) -> None:
  """Logs how a data set was read."""
  if lines := source.Summary():
    _log.info(f'{dataset}: ' + '\n  '.join(lines))


def Write(log: history.History, folder: str, step: int, result: Result) -> None:
  path, notes = log.folder / folder, ''
  if result.outputs is not None:
    entries = list(map(_Entry, result.outputs))
    fs.WriteText(file := path / f'decoder_out_{step:09d}.txt', ''.join(entries))
    fs.WriteText(
      path / f'outputs-{step:08d}.jsonl', ''.join(map(_Json, result.outputs))
    )
    with log.Events(folder):
      if entries:  # Indented, so that TensorBoard does not read it as Markdown.
        shown = textwrap.indent(
          ''.join(entries[:_SAMPLES_SHOWN]), '    ', lambda _: True
        )
        tf.summary.text('samples', shown, step)
      for name, metric in result.metrics.items():
        if isinstance(metric, metrics.BaseMetric):
          metric.WriteSummaries(name, step)
          if type(metric).Summary.__module__ != metrics.BaseMetric.__module__:
            _WriteProto(metric.Summary(name), result.scores, step)
        if signature := getattr(metric, 'signature', ''):
          notes += f'{name}_signature: {signature}\n'
    if result.finalize:
      result.finalize(
        base_task.Decoded(str(file), [(x.key, x.value) for x in result.outputs])
      )
  with log.Events(folder):
    summaries.Write(result.summaries, step)
  text = ''.join(f'{name}: {value}\n' for name, value in result.scores.items())
  fs.WriteText(path / f'score-{step:08d}.txt', text + notes)
  log.AddScalars(folder, step, result.scores)


def _WriteProto(summary: Any, scores: Mapping[str, float], step: int) -> None:
  """Writes the values of a `Summary` proto that are not among the scores."""
  rest = type(summary)(value=[x for x in summary.value if x.tag not in scores])
  tf.summary.experimental.write_raw_pb(rest.SerializeToString(), step)


def WriteOnRequest(run: Run, position: Position, dataset: str, result: Result) -> None:
  """Keeps the results of other data, settings or weights apart from the run's own.

  A directory that cannot be written costs a warning, and not the scores.
  """
  folder = f'{"eval" if result.outputs is None else "decoder"}_{dataset}'
  digests = list(run.EvalInput(dataset).Fingerprint().values())
  data = f'data: {_Digest(digests)}'
  about, found = (
    run.directory.path / folder / _ABOUT,
    _Differences(run, position, dataset),
  )
  found += [f'input: {run.other_file}'] if run.other_file else []
  if found or not _IsOwnData(run, dataset, digests, data, about):
    found += [data]
    folder += f'-{_Digest(found)}'
  path = run.directory.path / folder
  try:
    with (
      run.directory.Adding(folder),
      contextlib.closing(history.History(run.directory.path)) as log,
    ):
      fs.WriteText(path / _ABOUT, ''.join(f'{line}\n' for line in found or [data]))
      Write(log, folder, position.step, result)
  except (errors.UserError, errors.RunError) as e:
    _log.warning(f'The results are not saved. {e}')
    return
  shown = f'{run.directory.name}/{folder}'
  if found:
    _log.info(
      f"These are not the run's own data, settings or weights: results are in {shown}."
    )
  elif result.outputs is not None:
    _log.info(f'The outputs are in {shown}.')


def Target(out: fs.PathLike, run: Run, dataset: str) -> pathlib.Path:
  """Checks a file for `WriteFile`, before any work is done."""
  path, source = fs.LocalPath(out, 'The file for the results'), run.EvalInput(dataset)
  read = {
    pathlib.Path(x.params.datadir, name).resolve()
    for x in getattr(source, 'sources', {'': source}).values()
    for name in x.Fingerprint()
  }
  is_in_run = path.resolve().is_relative_to(run.directory.path.resolve())
  if path.is_dir() or path.resolve() in read or is_in_run:
    raise errors.ConfigError(
      f'{path} is a folder, the input, or in the run. Choose another --out.'
    )
  return path


def WriteFile(path: pathlib.Path, step: int, result: Result) -> None:
  """Writes the outputs, or the scores where there are none."""
  if result.outputs is None:
    lines = [json.dumps({'step': step} | history.Finite(result.scores)) + '\n']
  elif path.suffix == '.jsonl':
    lines = [*map(_Json, result.outputs)]
  else:
    lines = []
    for x in result.outputs:
      # A line of plain text that was skipped gets a blank one, so that the rest align.
      if x.place and patterns.Ending(x.place.file) not in (
        *formats.TableEndings(),
        *conll.ENDINGS,
      ):
        lines += ['\n'] * (x.place.line - 1 - len(lines))
      said = _Text(getattr(x.value, 'parts', {}).get('hypothesis', x.value))
      lines.append(said.replace('\r', '\\r').replace('\n', '\\n') + '\n')
  fs.WriteText(path, ''.join(lines))


def _Differences(run: Run, position: Position, dataset: str) -> list[str]:
  own = 'input.' if dataset == 'train' else f'datasets.{dataset}.'
  old, new = run.directory.ReadCompletedConfig(run.config), stored.ToJson(run.config)
  harmless, serious = changes.ConfigChanges(old, new, [dataset])
  lines = [
    line.strip() for line in serious + [x for x in harmless if ' task.eval.' in x]
  ]
  found = [
    line
    for line in lines
    if line.startswith((own, 'task.')) and not _NO_BEARING.match(line.partition(':')[0])
  ]
  source = position.source
  if source and source.parent.resolve() != run.directory.train.resolve():
    found.append(f'checkpoint: {source}')
  return found


def _IsOwnData(
  run: Run, dataset: str, digests: list[str], line: str, about: Any
) -> bool:
  """Training records the data that it scores. For any other, the first scores do."""
  info = run.directory.ReadInfo()
  if dataset in info.data:
    return list(info.data[dataset].values()) == digests
  if os.path.isfile(about):
    return about.read_bytes() == f'{line}\n'.encode()
  return info.datadir == run.info.datadir or not stores.IsFolder(info.datadir)


def _Digest(lines: list[str]) -> str:
  return hashlib.sha256(json.dumps(lines).encode()).hexdigest()[:8]


def _Text(x: Any) -> str:
  return x.decode(errors='replace') if isinstance(x, bytes) else str(x)


def _Entry(output: Output) -> str:
  """One line of place, key and value, with tabs; a value of several lines goes below."""
  key, text = _Text(output.key).replace('\n', '\\n'), _Text(output.value)
  if output.place and output.place.file != key:  # A whole file is its own place.
    key = f'{output.place.file}:{output.place.line}\t{key}'
  if '\n' in text:
    return f'{key}\n{textwrap.indent(text.rstrip(), "  ")}\n'
  return f'{key}\t{text}\n'


def _Json(output: Output) -> str:
  place = {'file': output.place.file, 'line': output.place.line} if output.place else {}
  parts = getattr(output.value, 'parts', None) or {'value': _Text(output.value)}
  return (
    json.dumps(place | {'key': _Text(output.key)} | parts, ensure_ascii=False) + '\n'
  )
