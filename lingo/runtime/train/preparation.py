"""Checks a run's config and data before it trains, and records them in its directory."""

import itertools
import json
import logging
import re
import shutil
from typing import Any

from lingo import errors, fs, hub, machine, startup, stores
from lingo.config import stored
from lingo.data import tally
from lingo.model import settings
from lingo.runtime.evaluation import reports
from lingo.runtime.parallel.pipeline import layout
from lingo.runtime.run import Run
from lingo.runtime.state import growth, sizes, warm_start
from lingo.runtime.storage import assets, changes, checkpoints, own_code, run_directory
from lingo.runtime.train import epochs

_PATHS = re.compile(r'warm_start|init_from|pattern|path|dir$|source$|teacher')

_log = logging.getLogger(__name__)


def Prepare(run: Run, allow_changes: bool, introduce: bool = True) -> None:
  """The caller holds the directory's lock. A refusal leaves the directory as it was."""
  directory, info = run.directory, run.info
  for key, value in changes.Flatten(stored.ToJson(run.config)).items():
    if _PATHS.search(key):  # Some are opened only after the config is stored.
      stores.RefuseSecrets(value)
  before = directory.ReadInfo() if directory.exists else None
  is_resuming = checkpoints.WereSaved(directory.train)
  if before is None and fs.IsOccupied(directory.code):
    raise errors.ConfigError(
      f'{directory.path} is no lingo run, and a run would write over its folder `code`. '
      'Choose another --logdir.'
    )
  if before is None and (is_resuming or directory.assets.exists()):
    raise errors.ConfigError(
      f'{directory.path} has checkpoints or assets but no run.json, so it is not a lingo '
      'run. Choose another --logdir; task.train.warm_start can load those weights.'
    )
  inputs = _Inputs(run)
  digests = tally.Each(lambda source: source.Fingerprint(), inputs.values())
  info.data = dict(zip(inputs, digests, strict=True))
  saved = own_code.Code.Saved(directory) if is_resuming else None
  code = own_code.Code.Current(run.CodeModules(), saved)
  has_changed = False
  if before and is_resuming:
    epochs.Fit(run)
    has_changed = _CheckChanges(run, before, allow_changes)
    has_changed |= _NoteVersions(run, before.versions)
    has_changed |= _NoteCode(saved, code)
  else:  # Nothing has been learned from the old vocabulary.
    shutil.rmtree(directory.assets, ignore_errors=True)
    if before:
      shutil.rmtree(directory.code, ignore_errors=True)
    directory.Write(run.config, info)
    warm_start.BringAssets(run.Sketch(run.stages[0]), directory.assets)
    run.ForgetInputs()
    inputs = _Inputs(run)
  tally.Each(lambda x: x.Fit(), [x for k, x in inputs.items() if k.startswith('train')])
  tally.Each(
    lambda x: x.Check(), [x for k, x in inputs.items() if not k.startswith('train')]
  )
  epochs.Fit(run)
  models = [run.Build(stage) for stage in run.stages]
  for model in models:
    assert model.learners
  for name, source in inputs.items():
    if introduce:
      reports.Introduce(name, source)
    models[0].task.CheckInput(name, source)
  for old, new in itertools.pairwise(models):
    growth.SourcePaths(old, new)
  run.Exclusion()
  if reason := inputs['train'].inexact_reason:
    _log.warning(reason)
  info.assets = assets.Digests(directory.assets)
  info.plan = _Plan(
    run, layout.StageCount(models[-1]), before.plan if before and is_resuming else {}
  )
  if before and is_resuming and (has_changed or info.plan != before.plan):
    directory.KeepAsEarlier(max(checkpoints.Steps(directory.train), default=0))
  info.code = code.Write(directory)
  directory.Write(run.config, info)
  directory.WriteText('model_analysis.txt', sizes.VariableTable(models[-1]))
  run.identity = _Identity(run, code)


def _Identity(run: Run, code: own_code.Code) -> str:
  """Users' own classes may read anything, and a program may change lingo's."""
  config, info = stored.ToJson(run.config), run.info
  is_ours = not stored.UserSources(config) and '"opaque"' not in json.dumps(config)
  if not (is_ours and startup.IsOnlyACommand()):
    return ''
  data = {name: list(files.values()) for name, files in info.data.items()}
  return repr([code.texts, data, info.assets, info.plan, hub.Revisions()])


def ConvertAll(run: Run) -> dict[str, list[str]]:
  """Returns a summary of each data set. A run that has begun is left as it is."""
  directory = run.directory
  if not (
    checkpoints.WereSaved(directory.train) or (directory.exists and directory.is_locked)
  ):
    with directory.Locked():
      Prepare(run, allow_changes=False, introduce=False)
  inputs = _Inputs(run) | {
    name: run.EvalInput(name) for name in run.config.datasets.GetKeys()
  }
  return dict(
    zip(inputs, tally.Each(lambda x: x.Prepare(), inputs.values()), strict=True)
  )


def _Inputs(run: Run) -> dict[str, Any]:
  """Every input that training reads."""
  first, *later = run.stages
  inputs = {'train': run.TrainInput(first)}
  for stage in later:
    if stage.task.input != first.task.input:
      inputs[f'train (stage {stage.index})'] = run.TrainInput(stage)
  return inputs | {d: run.EvalInput(d) for d in run.PeriodicDatasets() if d != 'train'}


def _CheckChanges(run: Run, before: run_directory.RunInfo, allow_changes: bool) -> bool:
  """Returns whether a step would now be taken in another way."""
  old = run.directory.ReadCompletedConfig(run.config)
  new = stored.ToJson(run.config)
  harmless, serious = changes.ConfigChanges(old, new, run.PeriodicDatasets())
  for name in sorted(before.data.keys() & run.info.data.keys()):
    was, now = before.data[name], run.info.data[name]
    if list(was.values()) != list(now.values()):
      serious += [
        f'  {name} data: {f} has changed' for f in changes.Differences(was, now)
      ]
  edited = changes.Differences(before.assets, assets.Digests(run.directory.assets))
  serious += [
    f'  assets/{file} has changed' for file in edited if file in before.assets
  ]
  if serious and not allow_changes:
    raise errors.ConfigError(
      '\n'.join([f'This is not the run that {run.directory.name} holds:', *serious])
      + '\nTo resume it as it was, give only --logdir. To go on with these changes, add '
      '--allow_changes. For a new run, choose another --logdir.'
    )
  if serious:  # Before the old config is replaced, make sure that the new one can load.
    step = getattr(run.Choose(any_assets=True), 'step', 0)
    run.info.changes.append(
      {'step': step, 'changes': [line.strip() for line in serious]}
    )
  if harmless or serious:
    _log.info('\n'.join(['Resuming with changes:', *serious, *harmless]))
  return bool(serious) or any('task.rewrites' in line for line in harmless)


def _NoteCode(saved: own_code.Code | None, code: own_code.Code) -> bool:
  if diff := saved and saved.Diff(code):
    _log.warning(
      'Your code has changed since this run last trained, and it goes on with the change:'
      f'\n{own_code.Shortened(diff)}'
    )
  return bool(diff) or (saved is None and bool(code.paths))


def _NoteVersions(run: Run, before: dict[str, str]) -> bool:
  has_mesh = settings.MeshShape(run.config.task.train.plan.mesh)
  now = run_directory.Versions()
  changed = [
    f'{name} {before[name]} is now {now[name]}'
    for name in ('lingo', 'tensorflow', *['jax'] * bool(has_mesh))
    if before.get(name, now[name]) != now[name]
  ]
  if changed:
    _log.warning(
      f'Versions have changed ({", ".join(changed)}), so rounding may differ from that of '
      'an unbroken run.'
    )
  return bool(changed)


def _Plan(run: Run, stages: int, before: dict[str, Any]) -> dict[str, Any]:
  plan = dict(run.config.task.train.plan.IterParams()) | {'stages': stages}
  shape = settings.MeshShape(plan['mesh'])
  plan['mesh'] = ','.join(f'{axis}:{size}' for axis, size in shape.items())
  del plan['stall_seconds']  # It has no bearing on the result.
  plan |= machine.Arithmetic()
  if plan['xla'] in (None, 'gpu'):  # The first step shows.
    plan['xla'] = before.get('xla', plan['xla'] is None)
  plan['xla'] |= bool(shape)
  if changed := [key for key in plan if before.get(key, plan[key]) != plan[key]]:
    _log.warning(
      f'The plan has changed ({", ".join(changed)}), so rounding will differ from that of '
      'an unbroken run.'
    )
  return plan
