"""Applies Replace rewrites to a saved run, or merges its adapters."""

import os
import pathlib
import shutil
import tempfile
from typing import Any

from lingo import config, errors
from lingo.rewrites import conversion, lora, replace
from lingo.runtime import checkpoints, files, inspection, live_model, run, run_directory


def ReplaceInRun(
  logdir: str | os.PathLike[str],
  out: str | os.PathLike[str],
  *replaces: config.InstantiableParams,
  checkpoint: run.Choice = 'latest',
) -> pathlib.Path:
  """Writes a run like that in `logdir`, with `replaces` in its config and checkpoint.

  The new run can be used and resumed. A weight that is copied as it is keeps its
  optimizer state; that of the others starts afresh.

  Returns:
    The prefix of the new checkpoint.
  """
  if not replaces or not all(issubclass(p.cls, replace.Replace) for p in replaces):
    raise errors.ConfigError('Give the Params of one or more Replace rewrites.')
  target, opened, saved = _Open(logdir, out, checkpoint)
  opened.config.task.rewrites = [*opened.config.task.rewrites, *replaces]
  model = opened.Build(opened.stages[saved.stage])
  added = replace.LastReplaces(model.task, len(replaces))
  kept = {k for k, w in model.weights.items() if conversion.IsUnchanged(w, added)}

  tensors = conversion.ConvertValues(model.task, added, saved.Weights())
  if any(key.startswith('ema/') for key in saved.tensors):
    averages = conversion.ConvertValues(model.task, added, saved.Weights(averaged=True))
    tensors |= {
      f'ema/{w.path}': averages[w.path] for x in model.learners for w in x.weights
    }
  lost = saved.Weights().keys() - kept
  for key, value in saved.tensors.items():
    if '/' in key and not lost.intersection(key.split('/')[-2:]):
      tensors.setdefault(key, value)
  return _Write(target, opened, model, saved, tensors)


def MergeLoraInRun(
  logdir: str | os.PathLike[str],
  out: str | os.PathLike[str],
  checkpoint: run.Choice = 'latest',
) -> pathlib.Path:
  """Writes a run like that in `logdir`, with its adapters added into its weights.

  The new run has no `Lora` rewrite, so nothing in it is frozen. If it is resumed, its
  optimizer starts afresh.

  Returns:
    The prefix of the new checkpoint.
  """
  target, opened, saved = _Open(logdir, out, checkpoint)
  task = opened.config.task
  others = [p for p in task.rewrites if not issubclass(p.cls, lora.Lora)]
  if len(others) == len(task.rewrites):
    raise errors.ConfigError(f'{opened.directory.path} has no Lora rewrite to merge.')
  adapted = opened.Build(opened.stages[saved.stage]).task
  tensors = lora.MergedValues(adapted, saved.Weights(averaged=True))
  task.rewrites = others
  return _Write(
    target, opened, opened.Build(opened.stages[saved.stage]), saved, tensors
  )


def _Open(
  logdir: str | os.PathLike[str], out: str | os.PathLike[str], checkpoint: run.Choice
) -> tuple[pathlib.Path, run.Run, checkpoints.Checkpoint]:
  target, opened = files.LocalPath(out, 'The new run'), run.Run(logdir)
  if target.exists() and (target.is_file() or any(target.iterdir())):
    raise errors.ConfigError(f'{target} exists and is not empty. Choose a new folder.')
  saved = opened.ReadCheckpoint(checkpoint)
  if saved is None:
    raise errors.DataError(f'There is no checkpoint in {opened.directory.path}.')
  return target, opened, saved


def _Write(
  target: pathlib.Path,
  opened: run.Run,
  model: live_model.LiveModel,
  saved: checkpoints.Checkpoint,
  tensors: dict[str, Any],
) -> pathlib.Path:
  names = {weight.name: path for path, weight in model.weights.items()}
  converted = checkpoints.Checkpoint(
    saved.step, tensors, saved.state | {'names': names}
  )

  try:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix='.partial-') as scratch:
      draft = run_directory.RunDirectory(pathlib.Path(scratch, 'run'))
      if opened.directory.assets.exists():
        shutil.copytree(opened.directory.assets, draft.assets)
      draft.Write(opened.config, opened.info)
      draft.WriteText('model_analysis.txt', inspection.VariableTable(model))
      checkpoints.Write(checkpoints.Prefix(draft.train, saved.step), converted)
      checkpoints.WritePointer(draft.train)
      draft.path.replace(target)
  except OSError as e:
    raise errors.UserError(f'Cannot write {target}: {e.strerror}.') from None
  return checkpoints.Prefix(target / 'train', saved.step)
