"""Carries weights from one stage of progressive training to the next, by stacking."""

import collections
import functools
import re

import tensorflow as tf

from lingo import core
from lingo.core import loading
from lingo.runtime.state import live_model
from lingo.runtime.state.train_state import TrainState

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
  index = new.stage.index
  fix = (
    f'To start such weights afresh, select them in task.train.stages[{index}].fresh.'
  )
  loading.Match(
    new.weights, old.weights, f'At stage {index}, the one before', fix, names=sources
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
  old: live_model.LiveModel, state: TrainState, new: live_model.LiveModel
) -> TrainState:
  """Returns the state that `new` starts from, given the last one of `old`."""
  sources = SourcePaths(old, new)
  shapes = {path: new.weights[path].shape for path in _Zeroed(new, sources)}
  zeros = {
    path: loading.Lazy(shape, tf.float32, functools.partial(tf.zeros, shape))
    for path, shape in shapes.items()
  }
  sources = {path: source for path, source in sources.items() if path not in zeros}
  grown = loading.Match(
    new.weights, state.ExactWeights(), 'The last stage', names=sources
  )
  carried = state.optimizer if new.stage.growth.carry_optimizer else {}
  optimizer = {
    learner: {
      path: slots[source] for path, source in sources.items() if source in slots
    }
    for learner, slots in carried.items()
  }
  return TrainState(new.InitialWeights() | zeros | grown, optimizer, {}, {})
