"""The weights that a new run starts from."""

import logging
import re
from typing import Any

from lingo import config, core, errors
from lingo.runtime import checkpoints, live_model

_log = logging.getLogger(__name__)


def InitialValues(model: live_model.LiveModel) -> dict[str, Any]:
  """Returns each weight's value by path: from a warm start if one names it."""
  train = model.task.params.train
  loaded = _BySelector(model, train.warm_start) if train.warm_start.checkpoint else {}
  for source, rules in reversed(train.init_from_checkpoint_rules.items()):
    loaded |= _ByRules(model, source, rules)
  return {
    path: loaded[path] if path in loaded else weight.initial_value()
    for path, weight in model.weights.items()
  }


def _BySelector(model: live_model.LiveModel, p: config.Params) -> dict[str, Any]:
  weights = list(model.weights.values())
  excluded = core.SelectWeights(weights, p.exclude)
  wanted = [w for w in core.SelectWeights(weights, p.select) if w not in excluded]
  saved = checkpoints.ReadFrom(p.checkpoint).Weights()
  fix = 'List them in task.train.warm_start.exclude, or set its allow_partial.'
  return _Take(
    {w: w.path for w in wanted}, saved, p.checkpoint, '' if p.allow_partial else fix
  )


def _ByRules(model: live_model.LiveModel, source: str, rules: Any) -> dict[str, Any]:
  names = [weight.name for weight in model.weights.values()]
  wanted: dict[core.Weight, str] = {}
  try:
    load_rules, ignore_rules = rules
    for pattern, template in load_rules:
      matches = {
        w: m for w in model.weights.values() if (m := re.match(pattern, w.name))
      }
      if not matches:
        raise errors.ConfigError(
          f'The warm-start rule {pattern!r} matches no variable name.'
          + errors.Suggest(pattern, names, 5)
        )
      for weight, match in matches.items():
        if not any(re.match(ignore, weight.name) for ignore in ignore_rules):
          wanted.setdefault(weight, template % match.groups())
  except errors.ConfigError:
    raise
  except (ValueError, TypeError, re.error) as e:
    raise errors.ConfigError(
      f'The init_from_checkpoint_rules of {source} must look like '
      f'([(regex, format), ...], [ignore regex, ...]): {e}'
    ) from None
  checkpoint = checkpoints.ReadFrom(source)
  by_path = checkpoint.Weights()
  by_name = {
    name: by_path[path] for name, path in checkpoint.state.get('names', {}).items()
  }
  return _Take(
    wanted, checkpoint.tensors | by_name, source, 'Add them to the ignore list.'
  )


def _Take(
  wanted: dict[core.Weight, str], saved: dict[str, Any], source: str, fix: str
) -> dict[str, Any]:
  """Returns the wanted values. One that does not fit is an error if there is a `fix`."""
  values, problems = {}, []
  for weight, key in wanted.items():
    if problem := live_model.Mismatch(weight, key, saved):
      problems.append(problem)
    else:
      values[weight.path] = saved[key]
  if problems and (fix or not values):
    raise errors.ConfigError(
      f'Cannot warm-start from {source}: {live_model.Listed(problems)}. {fix}'
    )
  if problems:
    _log.warning(f'Starting afresh, not from {source}: {live_model.Listed(problems)}.')
  _log.info(f'Loaded {len(values)} weights from {source}.')
  return values
