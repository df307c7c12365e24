"""A small instance of a layer, with a description of its inputs."""

import dataclasses
import inspect
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors

BATCH = 'B'
SIZES = types.MappingProxyType({BATCH: 3, 'T': 6, 'S': 5})


class Placeholder:
  """An input. Each size is a number, 'B' for the batch, or 'T' or 'S' for time."""

  dtype = tf.float32

  def __init__(self, *axes: int | str) -> None:
    if unknown := [a for a in axes if isinstance(a, str) and a not in SIZES]:
      raise errors.ConfigError(
        f"An axis is a number, 'B', 'T' or 'S'; got {unknown[0]!r}."
      )
    self.axes = axes

  def Shape(self, sizes: Mapping[str, Any]) -> list[Any]:
    return [sizes[axis] if isinstance(axis, str) else axis for axis in self.axes]

  def Draw(self, rng: np.random.RandomState, sizes: Mapping[str, int]) -> np.ndarray:
    raise NotImplementedError


class Floats(Placeholder):
  """Normally distributed float32 values, such as `Floats('B', 'T', 8)`."""

  def Draw(self, rng: np.random.RandomState, sizes: Mapping[str, int]) -> np.ndarray:
    return np.asarray(rng.standard_normal(self.Shape(sizes)), np.float32)


class Ids(Placeholder):
  """int32 values from 0 up to `below`."""

  dtype = tf.int32

  def __init__(self, *axes: int | str, below: int) -> None:
    super().__init__(*axes)
    self._below = below

  def Draw(self, rng: np.random.RandomState, sizes: Mapping[str, int]) -> np.ndarray:
    return rng.randint(self._below, size=self.Shape(sizes)).astype(np.int32)


class Paddings(Placeholder):
  """1 at the end of all rows but the first. It covers every input with its time axis."""

  def Draw(self, rng: np.random.RandomState, sizes: Mapping[str, int]) -> np.ndarray:
    padded = IsPadded(self.axes, set(self.axes) - {BATCH}, sizes)
    return np.broadcast_to(padded, self.Shape(sizes)).astype(np.float32)


def IsPadded(axes: Iterable[Any], times: set[Any], sizes: Mapping[str, int]) -> Any:
  """Bools that broadcast to a tensor with `axes`: whether one of `times` is padding."""
  axes = list(axes)
  grids = np.ix_(*(range(sizes.get(axis, 1)) for axis in axes))
  row = grids[axes.index(BATCH)] if BATCH in axes else 0
  padded: Any = np.False_
  for axis, step in zip(axes, grids, strict=True):
    if axis in times and axis in sizes:
      padded = padded | (step >= np.maximum(1, sizes[axis] - np.where(row, row + 1, 0)))
  return padded


@dataclasses.dataclass(init=False)
class Specimen:
  """A layer's config, and the arguments of `method` after theta.

  An argument is `Floats`, `Ids`, `Paddings`, a constant, or a structure of those.
  """

  params: config.InstantiableParams
  arguments: tuple[tuple[Any, ...], dict[str, Any]]
  method: str

  def __init__(
    self,
    params: config.InstantiableParams,
    *args: Any,
    method: str = 'FProp',
    **kwargs: Any,
  ) -> None:
    self.params, self.arguments, self.method = params, (args, kwargs), method

  def __str__(self) -> str:
    name = self.params.cls.__name__
    return f'{name}-{self.params.name}' if self.params.name else name

  @property
  def placeholders(self) -> list[Placeholder]:
    return [x for x in tf.nest.flatten(self.arguments) if isinstance(x, Placeholder)]

  def Draw(self, sizes: Mapping[str, int] = SIZES, seed: int = 0) -> list[tf.Tensor]:
    """Returns a tensor for each placeholder."""
    rng = np.random.RandomState(seed)
    return [tf.constant(x.Draw(rng, sizes)) for x in self.placeholders]

  def Fill(self, tensors: Iterable[Any]) -> Any:
    """Returns `(args, kwargs)`, with `tensors` in the place of the placeholders."""
    given = iter(tensors)

    def Value(x: Any) -> Any:
      if isinstance(x, Placeholder):
        return next(given)
      return tf.constant(x) if isinstance(x, np.ndarray) else x

    return tf.nest.map_structure(Value, self.arguments)


def LayersWithoutSpecimen(specimens: Iterable[Specimen], *modules: Any) -> list[str]:
  """Returns the public layers of `modules` that no specimen is an instance of."""
  covered = {specimen.params.cls for specimen in specimens}
  missing = []
  for module in modules:
    own = [k for k, x in vars(module).items() if inspect.getmodule(x) is module]
    for name in getattr(module, '__all__', [k for k in own if not k.startswith('_')]):
      cls = getattr(module, name)
      if (
        inspect.isclass(cls) and issubclass(cls, core.BaseLayer) and cls not in covered
      ):
        missing.append(f'{module.__name__}.{name}')
  return missing
