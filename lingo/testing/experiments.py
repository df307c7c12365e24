"""The golden of an experiment: its config, variables, losses and fingerprints."""

import dataclasses
import difflib
import inspect
import math
import os
import pathlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from lingo import config, core, errors
from lingo.config import names, registry, text
from lingo.config import overrides as overrides_lib
from lingo.config import params as params_lib
from lingo.core import building, intercept
from lingo.data import base_input
from lingo.model import experiment, stages
from lingo.runtime.analysis import probe
from lingo.runtime.parallel import devices
from lingo.runtime.state import live_model
from lingo.runtime.step import gradients, update
from lingo.testing import fingerprints, updating

_HEADER = 'lingo golden, format 1'
_LEGEND = '# kind path | for each tensor: rms, probe, and the same of its gradient'
_MOST_PARAMETERS = 20_000_000
_ROWS, _STEPS = 4, 4
_LOSS_TOLERANCE = 5e-4
_MOST_LINES_SHOWN = 30

Sections = dict[str, list[str]]


def CheckExperiment(
  model: Any,
  folder: str | os.PathLike[str] = 'tests/goldens',
  *,
  overrides: Mapping[str, Any] | Iterable[Any] = (),
  update: bool = False,
) -> bool:
  """Fails, saying what moved, unless an experiment matches `<folder>/<name>.txt`.

  Args:
    model: The experiment's class, or a name that `--model` takes.
    folder: Where the goldens are.
    overrides: As for `Session`.
    update: Whether to rewrite a golden that does not match, as --update_goldens does.

  Returns:
    Whether the file was written.
  """
  __tracebackhide__ = True
  if update := update or updating.IsUpdating():
    updating.RefuseInCi()
  cls = config.GetClass(model) if isinstance(model, str) else model
  name = registry.KeyOf(cls)
  path = pathlib.Path(folder, f'{name}.txt')
  p = experiment.ResolveExperiment(cls, overrides_lib.Collect(overrides))
  sections, task = _Record(p)
  if not path.is_file():
    problems = ['It is missing.']
  else:
    try:
      golden = _Parse(path.read_text('utf-8-sig'))
      lines = (
        sections['config'] if update else _LessNewFields(p, golden.get('config', []))
      )
      problems = _Compare(golden, sections | {'config': lines}, task)
    except (ValueError, TypeError) as e:
      problems = [f'It cannot be read: {e}']
  if problems and not update:
    flags = f'--model={model if isinstance(model, str) else name} --dir={folder}'
    hint = f'If that is intended, run: lingo golden {flags} --update'
    raise AssertionError(
      '\n\n'.join([f'{name} does not match {path}.', *problems, hint])
    )
  if problems:
    parts = ('\n'.join([f'[{title}]', *lines]) for title, lines in sections.items())
    updating.Write(path, ('\n\n'.join([_HEADER, *parts]) + '\n').encode())
  return bool(problems)


def _Record(p: config.Params) -> tuple[Sections, Any]:
  """Returns the lines of each section, and the task that the numbers are of."""
  sections = {'config': _ConfigLines(p)}
  resolved = stages.ResolveStages(p)
  for stage in resolved:
    title = f'variables of stage {stage.index}' if len(resolved) > 1 else 'variables'
    weights = live_model.LiveModel(stage).weights.values()
    sections[title] = [
      f'{w.path} {w.dtype.name}{list(w.shape)}{"" if w.trainable else " untrainable"}'
      for w in weights
    ] + [f'total {sum(w.size for w in weights):,}']
  # Low precision rounds differently on each processor, and later rewrites hide calls.
  task = resolved[0].task.Copy()
  task.rewrites = [r for r in task.rewrites if r.cls.ORDER == building.STRUCTURE]
  model = live_model.LiveModel(dataclasses.replace(resolved[0], task=task))
  if sum(w.size for w in model.weights.values()) <= _MOST_PARAMETERS:
    with live_model.BlamingTheConfig():
      sections |= _Numbers(model)
  return sections, model.task


def _ConfigLines(p: config.Params) -> list[str]:
  """A data set lists its class, and the fields in which it differs from `input`."""
  fields = {key: _Text(value) for key, value in params_lib.Leaves(p).items()}
  lines = []
  for key, value in fields.items():
    field = re.fullmatch(r'datasets\.\w+\.(?!cls$)(.*)', key)
    if not field or fields.get(f'input.{field[1]}') != value:
      lines.append(f'{key} : {value}')
  return lines


def _LessNewFields(p: config.Params, golden: list[str]) -> list[str]:
  """The config's lines, but for fields at their default that lingo has gained since."""
  known = {line.partition(' : ')[0] for line in golden}
  owners, gained = {key.rpartition('.')[0] for key in known}, set()
  for path, field in params_lib.AllFields(p):  # Parents come first.
    listed = known & {path, re.sub(r'^datasets\.\w+', 'input', path)}
    is_default = len(field.history) == 1 and field.history[0].is_built_in
    if is_default and not listed and path.rpartition('.')[0] in owners:
      gained.add(path)
      owners.add(path)
  return [line for line in _ConfigLines(p) if line.partition(' : ')[0] not in gained]


def _Text(value: Any) -> str:
  is_named = inspect.isclass(value) or inspect.isroutine(value)
  found = (is_named and names.IdOf(value)) or text.Format(value)
  return found.replace('\n', '\\n').replace('\r', '\\r')


@devices.ExactFloat32()
def _Numbers(model: live_model.LiveModel) -> Sections:
  probe.Loaded(model)
  batches = [_Batch(model.task.input_generator, step) for step in range(_STEPS)]
  events = fingerprints.Trace(model, batches[0])
  losses = []
  for step, batch in enumerate(batches):
    now, state = tf.constant(step, tf.int64), model.Snapshot()
    given = gradients.Differentiate(model, state, now, batch)
    new, metrics = update.Update(model, state, now, given, {})
    model.Commit(new)
    if metrics[update.SKIPPED]:
      raise errors.RunError(f'Step {step} on synthetic data is not finite.')
    for learner in model.LearnersOf(batch):
      losses.append(f'step {step} {learner.loss_name} {metrics[learner.loss_name]:.7g}')
  return {'losses': losses, 'layers': [_LEGEND, *map(str, events)]}


def _Batch(source: Any, seed: int) -> core.NestedMap:
  batch = base_input.SliceRows(source.SyntheticBatch(seed), 0, _ROWS)
  return batch.Transform(tf.convert_to_tensor)


def _Parse(content: str) -> Sections:
  header, *lines = [line.rstrip() for line in content.split('\n') if line.strip()] or [
    ''
  ]
  if header != _HEADER:
    raise ValueError(f'its first line is not {_HEADER!r}.')
  sections: Sections = {}
  current: list[str] = []
  for line in lines:
    if title := re.fullmatch(r'\[(.*)\]', line):
      current = sections.setdefault(title[1], [])
    else:
      current.append(line)
  return sections


def _Compare(old: Sections, new: Sections, task: Any) -> list[str]:
  problems = []
  for title in dict.fromkeys([*new, *old]):
    was, now = old.get(title, []), new.get(title, [])
    if title == 'layers' and was and now:
      problems += _CompareLayers(was, now, task)
    elif not (_SameLosses(was, now) if title == 'losses' else was == now):
      problems.append(f'The {title} changed:\n{_Diff(was, now)}')
  return problems


def _SameLosses(old: list[str], new: list[str]) -> bool:
  was, now = (dict(line.rsplit(' ', 1) for line in lines) for lines in (old, new))
  return was.keys() == now.keys() and all(
    math.isclose(float(was[k]), float(now[k]), rel_tol=_LOSS_TOLERANCE, abs_tol=1e-6)
    for k in was
  )


def _CompareLayers(old: list[str], new: list[str], task: Any) -> list[str]:
  was, now = (
    [fingerprints.Event.Parse(line) for line in lines if not line.startswith('#')]
    for lines in (old, new)
  )
  if not (moved := fingerprints.FirstMovement(was, now)):
    return []
  if moved.layer is None:
    return [f'The input changed, before any layer ran. {moved.evidence}']
  layer = intercept.Describe(task.GetDescendant(moved.layer))
  return [f'The first layer whose numbers moved is {layer}.\n{moved.evidence}']


def _Diff(old: list[str], new: list[str]) -> str:
  hunks = list(difflib.unified_diff(old, new, n=0, lineterm=''))[2:]
  lines = [f'{line[0]} {line[1:]}' for line in hunks if not line.startswith('@@')]
  if len(lines) > _MOST_LINES_SHOWN:
    lines[_MOST_LINES_SHOWN:] = [f'and {len(lines) - _MOST_LINES_SHOWN} more lines']
  return '\n'.join(lines)
