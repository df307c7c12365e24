"""Applies Replace rewrites to a saved run, or merges its adapters."""

import dataclasses
import os
import pathlib

import tensorflow as tf

from lingo import config, errors, fs
from lingo.rewrites import conversion, lora, replace
from lingo.runtime import run
from lingo.runtime.state import live_model, saved, sizes
from lingo.runtime.state.train_state import TrainState
from lingo.runtime.storage import checkpoints, run_directory


def ReplaceInRun(
  logdir: str | os.PathLike[str],
  out: str | os.PathLike[str],
  *replaces: config.InstantiableParams,
  checkpoint: run_directory.Choice = 'latest',
) -> pathlib.Path:
  """Writes a run like that in `logdir`, with `replaces` in its config and checkpoint.

  The new run can be used and resumed. A weight that is copied as it is keeps its
  optimizer state; that of the others starts afresh.

  Returns:
    The prefix of the new checkpoint.
  """
  if not replaces or not all(issubclass(p.cls, replace.Replace) for p in replaces):
    raise errors.ConfigError('Give the Params of one or more Replace rewrites.')
  target, opened, found, old = _Open(logdir, out, checkpoint)
  opened.config.task.rewrites = [*opened.config.task.rewrites, *replaces]
  model = opened.Build(opened.stages[found.stage])
  added = replace.LastReplaces(model.task, len(replaces))
  kept = {k for k, w in model.weights.items() if conversion.IsUnchanged(w, added)}
  new = TrainState.OfWeights(
    conversion.ConvertValues(model.task, added, old.ExactWeights())
  )
  if old.averages:
    averages = conversion.ConvertValues(
      model.task, added, old.ExactWeights(averaged=True)
    )
    new.averages.update(
      {w.path: averages[w.path] for x in model.learners for w in x.weights}
    )
  carried = TrainState.Of(
    {k: x for k, x in old.Leaves().items() if k.path in {*kept, ''}}
  )
  return _Write(target, opened, model, found, carried.With(new))


def MergeLoraInRun(
  logdir: str | os.PathLike[str],
  out: str | os.PathLike[str],
  checkpoint: run_directory.Choice = 'latest',
) -> pathlib.Path:
  """Writes a run like that in `logdir`, with its adapters added into its weights.

  The new run has no `Lora` rewrite, so nothing in it is frozen. If it is resumed, its
  optimizer starts afresh.

  Returns:
    The prefix of the new checkpoint.
  """
  target, opened, found, old = _Open(logdir, out, checkpoint)
  task = opened.config.task
  others = [p for p in task.rewrites if not issubclass(p.cls, lora.Lora)]
  if len(others) == len(task.rewrites):
    raise errors.ConfigError(f'{opened.directory.path} has no Lora rewrite to merge.')
  adapted = opened.Build(opened.stages[found.stage]).task
  merged = lora.MergedValues(adapted, old.ExactWeights(averaged=True))
  task.rewrites = others
  model = opened.Build(opened.stages[found.stage])
  return _Write(target, opened, model, found, TrainState.OfWeights(merged))


def _Open(
  logdir: fs.PathLike, out: fs.PathLike, checkpoint: run_directory.Choice
) -> tuple[pathlib.Path, run.Run, checkpoints.Checkpoint, TrainState]:
  target, opened = fs.LocalPath(out, 'The new run'), run.Run(logdir)
  if fs.IsOccupied(target):
    raise errors.ConfigError(f'{target} exists and is not empty. Choose a new folder.')
  opened.RequireOwnAssets(found := opened.directory.OpenCheckpoint(checkpoint))
  return target, opened, found, saved.StateOf(found).Map(tf.convert_to_tensor)


def _Write(
  target: pathlib.Path,
  opened: run.Run,
  model: live_model.LiveModel,
  found: checkpoints.Checkpoint,
  state: TrainState,
) -> pathlib.Path:
  with fs.Publishing(target) as folder:
    opened.directory.CopyDescription(draft := run_directory.RunDirectory(folder))
    draft.Write(opened.config, dataclasses.replace(opened.info, id=''))
    draft.WriteText('model_analysis.txt', sizes.VariableTable(model))
    checkpoints.Add(
      draft.train, run.Position(model, found.step, found.notes).ToCheckpoint(state)
    )
  return checkpoints.Prefix(target / 'train', found.step)
