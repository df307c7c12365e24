"""The layers and variables inside a Keras layer, under names that do not vary.

Keras numbers its default names across the process, so `dense_7` here is `dense_2` there.
"""

import collections
import dataclasses
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from lingo import core, errors


def ImportKeras() -> Any:
  keras = errors.ImportExtra('keras', 'keras')
  if (backend := keras.backend.backend()) != 'tensorflow':
    raise errors.ConfigError(
      f'Keras runs on {backend} here. Set KERAS_BACKEND=tensorflow to use it in lingo.'
    )
  return keras


def Parts(layer: Any) -> tuple[dict[str, Any], dict[str, Any]]:
  """Returns a layer's sublayers and its own variables, by their keys in theta."""
  keras = ImportKeras()
  # These call their sublayers inside a loop, which no side output can leave.
  is_whole = isinstance(layer, keras.layers.RNN | keras.layers.TimeDistributed)
  inner = [] if is_whole else _Sublayers(layer)
  below = {id(variable) for x in inner for variable in x.weights}
  own = [variable for variable in layer.weights if id(variable) not in below]
  attributes = {id(x): name for name, x in reversed(vars(layer).items())}
  keys = _Keys([*(_Stem(x, attributes) for x in inner), *map(_VariableStem, own)])
  return {next(keys): x for x in inner}, {next(keys): x for x in own}


def _Sublayers(layer: Any) -> list[Any]:
  keras = ImportKeras()
  if isinstance(layer, keras.Model):
    found = layer.layers
  else:
    found = layer._flatten_layers(include_self=False, recursive=False)
  return [x for x in found if not isinstance(x, keras.layers.InputLayer)]


def _Stem(layer: Any, attributes: dict[int, str]) -> str:
  """The attribute that holds a layer, or else its name, less any default number."""
  stem = re.sub(r'_\d+$', '', layer.name)
  is_default = stem.replace('_', '') == type(layer).__name__.replace('_', '').lower()
  return attributes.get(id(layer)) or (stem if is_default else layer.name)


def _VariableStem(variable: Any) -> str:
  return re.sub(r'^variable_\d+$', 'variable', variable.name)


def _Keys(stems: Iterable[str]) -> Iterator[str]:
  """Makes names distinct, and fit to be keys of a `NestedMap`."""
  used: set[str] = set()
  counts: collections.Counter[str] = collections.Counter()
  for given in stems:
    key = stem = re.sub(r'\W', '_', given, flags=re.ASCII).strip('_')
    if not stem[:1].isalpha() or hasattr(core.NestedMap, stem):
      key = stem = f'keras_{stem}'
    while key in used:
      counts[stem] += 1
      key = f'{stem}_{counts[stem]}'
    used.add(key)
    yield key


def Describe(layer: Any) -> str:
  """Returns a text that is equal only for layers that compute the same function."""
  keras = ImportKeras()
  names = {x.name: i for i, x in enumerate(layer._flatten_layers())}

  def Plain(x: Any) -> Any:
    if isinstance(x, dict):
      return {
        k: Plain(v) for k, v in x.items() if k not in ('seed', 'shared_object_id')
      }
    if isinstance(x, list | tuple):
      return [*map(Plain, x)]
    if isinstance(x, str):
      return names.get(x, x)
    if isinstance(x, keras.Layer | keras.Variable | keras.random.SeedGenerator):
      return type(x).__name__  # These are compared as children and weights.
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
      return type(x).__name__, Plain(dataclasses.asdict(x))
    if hasattr(x, 'get_config'):
      return type(x).__name__, Plain(x.get_config())
    return x if isinstance(x, int | float | None) else f'object {id(x)}'

  # A subclass's config may leave out what was assigned to it.
  public = {k: v for k, v in vars(layer).items() if k[0] != '_' and k != 'build'}
  try:
    with warnings.catch_warnings(action='ignore'):
      return repr(Plain([layer.get_config(), public]))
  except (NotImplementedError, TypeError, ValueError):
    return f'object {id(layer)}'
