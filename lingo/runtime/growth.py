"""Carries weights from one stage of progressive training to the next, by stacking."""

import collections
import re

import tensorflow as tf

from lingo import core, errors
from lingo.runtime import checkpoints, live_model

_INDEX = re.compile(r'\[(\d+)\]')


def SourcePaths(old: live_model.LiveModel, new: live_model.LiveModel) -> dict[str, str]:
  """Returns, for each new weight that is not declared fresh, the old one it starts from.

  Item i of a list of layers starts from item i mod n of the old list. The models may be
  dry builds, so every boundary can be checked before training starts.
  """
  lengths: dict[str, int] = collections.defaultdict(int)
  for layer in old.task.Layers():
    for match in _INDEX.finditer(layer.path):
      head = layer.path[: match.start()]
      lengths[head] = max(lengths[head], int(match[1]) + 1)

  def Source(path: str) -> str:
    source, *rest = _INDEX.split(path)
    for index, tail in zip(rest[::2], rest[1::2], strict=True):
      source += f'[{int(index) % (lengths[source] or int(index) + 1)}]{tail}'
    return source

  fresh = core.SelectWeights(new.weights.values(), new.stage.growth.fresh)
  sources = {path: Source(path) for path, w in new.weights.items() if w not in fresh}
  found = (
    live_model.Mismatch(new.weights[k], v, old.weights) for k, v in sources.items()
  )
  if problems := list(filter(None, found)):
    raise errors.ConfigError(
      f'Stage {new.stage.index} cannot grow from the one before: '
      f'{live_model.Listed(problems)}. To start such weights afresh, select them in '
      f'task.train.stages[{new.stage.index}].fresh.'
    )
  _Zeroed(new, sources)
  return sources


def _Zeroed(new: live_model.LiveModel, sources: dict[str, str]) -> set[str]:
  """The weights that start at zero, so that the added layers change nothing."""
  p = new.stage.growth
  if not p.preserve_function:
    return set()
  outputs = core.SelectWeights(new.weights.values(), p.output_projections)
  return {w.path for w in outputs if sources.get(w.path) != w.path}


def Grow(
  old: live_model.LiveModel, saved: checkpoints.Checkpoint, new: live_model.LiveModel
) -> checkpoints.Checkpoint:
  """Returns the checkpoint that `new` starts from, given the last one of `old`."""
  sources = SourcePaths(old, new)
  zeroed, values = _Zeroed(new, sources), saved.Weights()
  sources = {path: source for path, source in sources.items() if path not in zeroed}
  tensors = {path: values[source] for path, source in sources.items()}
  for path in new.weights.keys() - sources.keys():
    weight = new.weights[path]
    tensors[path] = tf.zeros(weight.shape) if path in zeroed else weight.initial_value()
  targets = collections.defaultdict(list)
  for path, source in sources.items():
    targets[source].append(path)
  for key, value in saved.tensors.items() if new.stage.growth.carry_optimizer else ():
    if key.startswith('optimizer/'):
      learner, source, slot = key.rsplit('/', 2)
      tensors |= {f'{learner}/{path}/{slot}': value for path in targets[source]}
  return checkpoints.Checkpoint(saved.step, tensors, saved.state)
