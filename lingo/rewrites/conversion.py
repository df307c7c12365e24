"""How the weights of a new layer follow from those of the layer that it replaces."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.core import building, graphs, selectors


@dataclasses.dataclass(frozen=True)
class Source:
  """A weight is `fn(*values of inputs)`. Without `fn`, it is a copy of its one input."""

  rewrite: core.Rewrite
  inputs: Sequence[core.Weight]
  fn: Callable[..., Any] | None = None

  def Value(self, value_of: Callable[[core.Weight], Any]) -> tf.Tensor:
    values = [value_of(weight) for weight in self.inputs]
    return self.fn(*values) if self.fn else values[0]


def Link(rewrite: core.Rewrite, old: core.BaseLayer, new: core.BaseLayer) -> None:
  """Gives each weight of `new` its source, and checks that nothing is lost."""
  p = rewrite.params
  where = f'Replacing {old.path} with {type(new).__name__}'
  before = dict(old.MapWeights(lambda weight: weight).FlattenItems())
  owned = _Owned(new, new.path, is_top=True)
  convert = (
    (lambda theta: p.weights(theta, new))
    if p.weights
    else getattr(new, 'WeightsFrom', None)
  )
  made = _Traced(rewrite, convert, old, before, where) if convert else {}
  for key in made.keys() - owned.keys():
    raise errors.ConfigError(
      f'{where}: it has no weight {key!r} of its own.{errors.Suggest(key, owned)}'
    )
  fresh = selectors.AsList(p.fresh) + list(getattr(new, 'FRESH_WEIGHTS', ()))
  for key, weight in owned.items():
    if key in made:
      shape, source = made[key]
    elif _AnyMatches(fresh, key):
      shape, source = weight.shape, Source(rewrite, (), weight.initial_value)
    elif key in before:
      shape, source = before[key].shape, Source(rewrite, [before[key]])
    else:
      raise errors.ConfigError(
        f'{where}: nothing gives its weight {key!r} a value. Compute it in `weights`, '
        'or list it in `fresh`.'
      )
    if not tf.TensorShape(shape).is_compatible_with(weight.shape):
      raise errors.ConfigError(
        f'{where}: its weight {key!r} is {list(weight.shape)}, but would be given '
        f'{list(shape)}. Convert it in `weights`, or list it in `fresh`.'
      )
    weight.source = source
    weight.initial_value = functools.partial(source.Value, lambda w: w.initial_value())
  used = {w for weight in owned.values() for w in weight.source.inputs}
  for key, weight in _Owned(old, old.path, is_top=True).items():
    if weight not in used and not _AnyMatches(
      [*selectors.AsList(p.discard), *fresh], key
    ):
      raise errors.ConfigError(
        f'{where} would lose the weight {key!r}. Use it in `weights`, or list it in '
        '`discard`.'
      )


def _AnyMatches(globs: Iterable[str], key: str) -> bool:
  return any(selectors.Matches(glob, key) for glob in globs)


def _Owned(layer: Any, top: str, is_top: bool = False) -> dict[str, core.Weight]:
  """A layer's weights, aliases aside, as they were before any Replace inside it."""
  if not is_top:
    layer = FirstAt(layer)
  found = {
    w.path.removeprefix(f'{top}.'): w
    for w in layer.OwnWeights().values()
    if w.owner is layer
  }
  for child in layer.children.Flatten():
    found |= _Owned(child, top)
  return found


def OriginalWeights(root: core.BaseLayer) -> dict[str, core.Weight]:
  """The weights that a model had before any Replace, by path. Its own follow from them."""
  return _Owned(root, '', is_top=True)


def FirstAt(layer: core.BaseLayer) -> core.BaseLayer:
  """Returns the layer that was in this one's place before it was replaced, or itself."""
  while old := building.BuildOf(layer).replaced.get(layer):
    layer = old
  return layer


def _Traced(
  rewrite: core.Rewrite,
  convert: Callable[[core.NestedMap], Mapping[str, Any]],
  old: core.BaseLayer,
  before: dict[str, core.Weight],
  where: str,
) -> dict[str, tuple[Any, Source]]:
  """Traces `convert`, which gives each result's shape and inputs and takes no memory."""
  weights = list(dict.fromkeys(before.values()))
  results: dict[str, tf.Tensor] = {}

  def Convert(*values: tf.Tensor) -> None:
    given = convert(old.MapWeights(dict(zip(weights, values, strict=True)).get))
    for key, value in given.items():
      nested = core.NestedMap.FromNestedDict({'x': value})
      results.update({key + k[1:]: tf.identity(x) for k, x in nested.FlattenItems()})

  try:
    function = tf.compat.v1.wrap_function(Convert, [w.spec for w in weights])
  except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError) as e:
    raise errors.ConfigError(
      f'{where}: converting the weights fails: {str(e).splitlines()[0]} (The function '
      'takes symbolic tensors, and returns a dict.)'
    ) from e
  feeds = function.inputs[: len(weights)]

  def SourceOf(result: tf.Tensor) -> Source:
    reached = graphs.Upstream([result.op])
    needed = [i for i, feed in enumerate(feeds) if feed.op in reached]

    def Compute(*values: Any) -> tf.Tensor:
      cast = [tf.cast(x, feeds[i].dtype) for x, i in zip(values, needed, strict=True)]
      return function.prune([feeds[i] for i in needed], result)(*cast)

    return Source(rewrite, [weights[i] for i in needed], Compute)

  return {key: (x.shape, SourceOf(x)) for key, x in results.items()}


def IsUnchanged(weight: core.Weight, rewrites: Collection[core.Rewrite]) -> bool:
  """Whether `rewrites` at most copy `weight` to the path that it had."""
  source = weight.source
  if source is None:
    return True
  if source.rewrite in rewrites and (source.fn or source.inputs[0].path != weight.path):
    return False
  return all(IsUnchanged(w, rewrites) for w in source.inputs)


def ConvertValues(
  root: core.BaseLayer, rewrites: Collection[core.Rewrite], values: Mapping[str, Any]
) -> dict[str, tf.Tensor]:
  """Returns the weights of `root` by path, given those it had before `rewrites`."""

  def Value(weight: core.Weight) -> tf.Tensor:
    if not IsUnchanged(weight, rewrites):
      if weight.source.fn and weight.source.rewrite not in rewrites:
        raise errors.ConfigError(
          f'{weight.path} has already been converted by a Replace inside the layer that '
          'is now replaced. Apply both to the model from before either.'
        )
      return weight.source.Value(Value)
    if weight.path not in values or tuple(values[weight.path].shape) != weight.shape:
      raise errors.ConfigError(
        f'There is no weight {weight.path} of shape {list(weight.shape)} to start from.'
      )
    return tf.convert_to_tensor(values[weight.path])

  return {weight.path: Value(weight) for weight in root.Weights()}
