"""Decides when one layer's trace can stand in for another's."""

from typing import Any

import tensorflow as tf

from lingo import core
from lingo.core import pure_call


def Likeness(layer: core.BaseLayer) -> list[Any]:
  """Equal for layers that differ only in names and in the values of their weights."""

  def Relative(path: str) -> str:
    return path.removeprefix(f'{layer.path}.') if path != layer.path else ''

  return [
    (
      Relative(x.path),
      [item for item in x.params.IterParams() if item[0] != 'name'],
      [
        (key, w.spec, w.trainable or Relative(w.path))
        for key, w in x.OwnWeights().items()
      ],
      list(x.call_wrappers),
      x.sequence_runner,
    )
    for x in layer.Layers()
  ]


def IsOurs(code: Any) -> bool:
  module = getattr(code, '__module__', None) or ''
  return module.startswith(('lingo.layers.', 'lingo.rewrites.', 'lingo.tasks.'))


def TellsAll(layer: core.BaseLayer) -> bool:
  """Whether its likeness is known to be all that sets a layer apart.

  Other people's classes and functions may read a name, a counter or a random number.
  """
  for x in layer.Layers():
    held = tf.nest.flatten([value for _, value in x.params.IterParams()])
    if not all(map(IsOurs, [type(x), *x.call_wrappers, *filter(callable, held)])):
      return False
  return True


def AreAlike(a: list[Any], b: list[Any]) -> bool:
  try:
    return a == b
  except (TypeError, ValueError):  # A field holds an array, say.
    return False


def NamesItself(call: pure_call.PureCall, layer: core.BaseLayer) -> bool:
  """Whether a side output of `call` is named after `layer`, and so fits no other."""
  names = (layer.params.name, layer.path)
  reported = (key.name for key in call.side_keys if key.kind != 'update')
  return any(name and name in text for text in reported for name in names)
