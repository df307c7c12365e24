"""Weights from elsewhere: a checkpoint, another run, a published model, an earlier stage.

Each of those is a mapping from its own names to values, which are read only when used.
"""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from lingo import errors

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Lazy:
  """A tensor whose shape is known, and whose value `tf.convert_to_tensor` reads."""

  shape: tuple[int, ...]
  dtype: tf.DType
  read: Callable[[], Any]

  def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> tf.Tensor:
    return tf.convert_to_tensor(self.read())


def Mismatch(weight: Any, name: str, source: Mapping[str, Any]) -> str | None:
  """Says why `source[name]` cannot be the value of `weight`, if it cannot."""
  if name not in source:
    return f'{name} is missing'
  if tuple(source[name].shape) != tuple(weight.shape):
    return f'{name} is {list(source[name].shape)} there and {list(weight.shape)} here'
  return None


def Match(
  weights: Mapping[str, Any],
  source: Mapping[str, Any],
  origin: object,
  fix: str = '',
  *,
  names: Mapping[str, str] | None = None,
  partial: bool = False,
) -> dict[str, Any]:
  """Returns, by path, the value in `source` of each weight that is wanted from there.

  Args:
    weights: Anything with a shape, by path.
    source: Values by its own names.
    origin: Names the source in messages.
    fix: Says what to do about weights that do not fit.
    names: For each path that is wanted, its name there. Default: all, by their paths.
    partial: Whether weights that do not fit are left out, so long as some do.
  """
  values, problems = {}, []
  for path, name in ({k: k for k in weights} if names is None else names).items():
    if problem := Mismatch(weights[path], name, source):
      problems.append(problem)
    else:
      values[path] = source[name]
  if problems and not (partial and values):
    raise errors.ConfigError(
      f'{origin} does not fit the model: {errors.Listed(problems)}. {fix}'.strip()
    )
  if problems:
    _log.warning(f'Starting afresh, not from {origin}: {errors.Listed(problems)}.')
  return values
