"""Moves values between a model's weights and a file's tensors, by a family's table."""

import collections
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from lingo import core, layers
from lingo.tasks.pretrained import tensors
from lingo.tasks.pretrained.family import Entry

LAYER_INDEX = re.compile(r'(?<=x_layers\[)\d+')


class Place(NamedTuple):
  """An entry, filled in for one weight.

  Attributes:
    names: The tensor, or each expert's.
    shape: What the weight takes of each, as the file has it.
  """

  names: list[str]
  entry: Entry
  shape: tuple[int, ...]

  def Without(self, prefix: str) -> 'Place':
    return self._replace(names=[name.removeprefix(prefix) for name in self.names])

  def Views(self, value: np.ndarray) -> list[np.ndarray]:
    """Returns the weight's value as the file has it, with no copy."""
    if not self.entry.transposed:
      return list(value.reshape(-1, *self.shape))
    return [x.T for x in value.reshape(-1, *self.shape[::-1])]


def PlaceOf(table: Mapping[str, Entry], path: str, weight: core.Weight) -> Place | None:
  """`path` is the weight's, from the task."""
  if not (entry := table.get(LAYER_INDEX.sub('{}', path))):
    return None
  shape, is_stack = weight.shape, '{expert}' in entry.name
  experts, shape = (shape[0], shape[1:]) if is_stack else (1, shape)
  is_projection = isinstance(weight.owner, layers.MultiHeadedProjectionLayer)
  if is_projection and 'heads' in (weight.axes or ()):
    shape = (*shape[:-2], math.prod(shape[-2:]))
  indices = LAYER_INDEX.findall(path)
  names = [entry.name.format(*indices, expert=i) for i in range(experts)]
  return Place(names, entry, shape[::-1] if entry.transposed else shape)


def Problem(found: tensors.Tensors, place: Place, path: str) -> str | None:
  """Says why the file cannot give the weight at `path`, if it cannot."""
  wanted = [*place.shape[:-1], place.shape[-1] * place.entry.part[1]]
  for name in place.names:
    if name not in found.names:
      return f'{name} (for {path}) is missing'
    if found.Shape(name) != wanted:
      return f'{name} (for {path}) is {found.Shape(name)} there and {wanted} here'
  return None


def Read(found: tensors.Tensors, place: Place, weight: core.Weight) -> tf.Tensor:
  """Returns a weight's value: in float32, unless it is kept as narrow as the file's."""
  index, width = place.entry.part[0], place.shape[-1]
  is_narrow = weight.dtype == found.Dtype(place.names[0])
  with tf.init_scope():
    tensor, array = tensors.Empty(
      weight.shape, weight.dtype if is_narrow else tf.float32
    )
  for name, out in zip(place.names, place.Views(array), strict=True):
    found.ReadInto(name, out, slice(index * width, (index + 1) * width))
  return tensor


def Tensors(
  places: Mapping[str, Place], value_of: Callable[[str], np.ndarray]
) -> Iterator[tuple[str, Any]]:
  """Yields each tensor of a file with its name, given the weights' values by path."""
  parts: dict[str, dict[int, np.ndarray]] = collections.defaultdict(dict)
  for path, place in places.items():
    index, count = place.entry.part
    for name, x in zip(place.names, place.Views(value_of(path)), strict=True):
      parts[name][index] = x
      if len(parts[name]) == count:
        found = parts.pop(name)
        yield name, np.concatenate([found[i] for i in range(count)], -1)
