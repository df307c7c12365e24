"""The weights that a new run takes from other runs, and the vocabulary that they bring."""

import dataclasses
import logging
import pathlib
import re
import shutil
from collections.abc import Iterator
from typing import Any

from lingo import config, core, errors, fs
from lingo.config import paths, stored
from lingo.core import building, loading, selectors
from lingo.model import base_task, settings
from lingo.runtime.state import live_model, saved
from lingo.runtime.state.train_state import Tensors
from lingo.runtime.storage import assets, changes, checkpoints, run_directory

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Start:
  """One source, with its name for each path that is wanted from it."""

  origin: str
  checkpoint: checkpoints.Checkpoint
  values: Tensors
  names: dict[str, str]
  fix: str
  allow_partial: bool = False
  with_vocabulary: bool = True

  def Tables(self, model: live_model.LiveModel) -> list[str]:
    """The wanted weights that have a 'vocab' axis; all, if the model names none."""
    tables = {path for path, w in model.weights.items() if 'vocab' in (w.axes or ())}
    return [
      k for k in self.names if self.with_vocabulary and (k in tables or not tables)
    ]


def BringAssets(model: live_model.LiveModel, folder: pathlib.Path) -> None:
  """Copies the vocabulary of the tables that will be loaded, unless another is asked for."""
  ours = _TokenizerSettings(stored.ToJson(model.task.params.input))
  for start in _Starts(model):
    home = assets.HomeOf(start.checkpoint)
    if not (home and start.Tables(model)):
      continue
    theirs = _TokenizerSettings(home.ReadStoredConfig()['params'].get('input'))
    if any(ours.get(key) != value for key, value in theirs.items()):
      continue
    for name in assets.Digests(home.assets).keys() - assets.Digests(folder).keys():
      with fs.Publishing(folder / name) as draft:
        shutil.copyfile(home.assets / name, draft)
      _log.info(f'Taking the vocabulary or statistics {name} from {start.origin}.')


def _TokenizerSettings(stored_input: Any) -> dict[str, str]:
  """`normalize` is left out: it is off in older runs, whose vocabularies still serve."""
  leaves = changes.Flatten(stored_input).items()
  return {k: v for k, v in leaves if 'tokenizer' in k and not k.endswith('.normalize')}


def InitialWeights(model: live_model.LiveModel, folder: pathlib.Path) -> Tensors:
  """Returns each weight by path. Of the warm starts that name it, the last wins."""
  values = model.InitialWeights()
  for start in _Starts(model):
    names, tables = start.names, start.Tables(model)
    if tables and (
      lacking := assets.Lacking(assets.TrainedWith(start.checkpoint), folder)
    ):
      problem = (
        f'{start.origin} was trained with another vocabulary than this run has '
        f'({", ".join(lacking)}), so these would be wrong: {errors.Listed(tables)}.'
      )
      if not (start.allow_partial and len(tables) < len(names)):
        raise errors.ConfigError(
          f"{problem} Give the tokenizer that run's settings, and its vocabulary comes "
          f'along; or start them afresh. {start.fix}'
        )
      _log.warning(f'{problem} They start afresh.')
      names = {path: name for path, name in names.items() if path not in tables}
    found = loading.Match(
      model.weights,
      start.values,
      start.origin,
      start.fix,
      names=names,
      partial=start.allow_partial,
    )
    _log.info(f'Loaded {len(found)} weights from {start.origin}.')
    values |= found
  return values


def _Starts(model: live_model.LiveModel) -> Iterator[_Start]:
  """Those of a child task come first, so that its parent's can overrule them."""
  for task in reversed(list(model.task.Layers())):
    if not isinstance(task, base_task.BaseTask):
      continue
    if (train := task.params.train).applies_as_child or task is model.task:
      yield from (_ByPath(task, p) for p in settings.WarmStarts(train))
      for source, rules in reversed(train.init_from_checkpoint_rules.items()):
        yield _ByRules(task, source, rules)


def _ByPath(task: base_task.BaseTask, p: config.Params) -> _Start:
  top = task.GetDescendant(p.to_path)
  inside = set(building.OwnTree(top))
  homes = {w: selectors.Home(w, top.path) for w in top.Weights()}
  weights = [w for w, (_, layer) in homes.items() if layer in inside]
  with selectors.Inside(task.path):
    excluded = set(core.SelectWeights(weights, p.exclude))
    wanted = [w for w in core.SelectWeights(weights, p.select) if w not in excluded]
  checkpoint = run_directory.OpenCheckpoint(p.checkpoint)
  return _Start(
    p.checkpoint,
    checkpoint,
    saved.StateOf(checkpoint).ExactWeights(),
    {
      w.path: paths.Join(p.from_path, selectors.Relative(homes[w][0], top.path) or '')
      for w in wanted
    },
    'List them in task.train.warm_start.exclude, or set its allow_partial.',
    p.allow_partial,
    p.with_vocabulary,
  )


def _ByRules(task: base_task.BaseTask, source: str, rules: Any) -> _Start:
  weights, names = task.Weights(), dict[str, str]()
  try:
    load_rules, ignore_rules = rules
    for pattern, template in load_rules:
      matches = {w: m for w in weights if (m := re.match(pattern, w.name))}
      if not matches:
        raise errors.ConfigError(
          f'The warm-start rule {pattern!r} matches no variable name.'
          + errors.Suggest(pattern, [w.name for w in weights], 5)
        )
      for weight, match in matches.items():
        if not any(re.match(ignore, weight.name) for ignore in ignore_rules):
          names.setdefault(weight.path, template % match.groups())
  except errors.ConfigError:
    raise
  except (ValueError, TypeError, re.error) as e:
    raise errors.ConfigError(
      f'The init_from_checkpoint_rules of {source} must look like '
      f'([(regex, format), ...], [ignore regex, ...]): {e}'
    ) from None
  checkpoint = run_directory.OpenCheckpoint(source)
  by_path = saved.StateOf(checkpoint).ExactWeights()
  by_name = {
    name: by_path[path] for name, path in checkpoint.notes.get('names', {}).items()
  }
  values = {**checkpoint.tensors, **by_name}
  return _Start(source, checkpoint, values, names, 'Add them to the ignore list.')
