"""The base of all metrics, and the weighted mean."""

import math
from typing import Any, ClassVar

from lingo.config import Configurable, InstantiableParams
from lingo.errors import ConfigError, Suggest


class BaseMetric(Configurable):
  """Gathers results on the host, and reports `value`.

  `AUCMetric(mode='pr')` and `AUCMetric.Params().Set(mode='pr').Instantiate()` build the
  same metric. A subclass implements `value`, and sets up its state in `_Start`.
  """

  # The fields that the plain constructor also takes by position.
  _POSITIONAL: ClassVar[tuple[str, ...]] = ()

  def __init__(self, *args: Any, **fields: Any) -> None:
    if args and isinstance(args[0], InstantiableParams):
      params, args = args[0].Copy(), args[1:]
    else:
      params = self.Params()
    if len(args) > len(self._POSITIONAL):
      raise TypeError(
        f'{type(self).__name__} takes at most {len(self._POSITIONAL)} positional '
        f'arguments, not {len(args)}.'
      )
    positional = dict(zip(self._POSITIONAL, args, strict=False))
    super().__init__(params.Set(**positional, **fields))
    self._Start()

  @property
  def value(self) -> float:
    """The score of all updates so far."""
    raise NotImplementedError(f'{type(self).__name__} must implement value.')

  def Scalars(self, name: str) -> dict[str, float]:
    """Returns the numbers to log for a metric called `name`; none if nothing counted."""
    value = float(self.value)
    # A subclass may have a value that comes from a state of its own.
    is_absent = self._IsEmpty() and (not value or math.isnan(value))
    return {} if is_absent else {name: value}

  def WriteSummaries(self, name: str, step: int) -> None:
    """Writes curves, images or text, but no scalars, to the default summary writer."""

  def Summary(self, name: str) -> Any:
    """Returns `Scalars(name)` as a `Summary` proto, as Lingvo's metrics do."""
    import tensorflow as tf  # Scoring files needs no TensorFlow, which is slow to load.

    summary = tf.compat.v1.Summary()
    for tag, value in self.Scalars(name).items():
      summary.value.add(tag=tag, simple_value=value)
    return summary

  def _Start(self) -> None:
    """Checks `self.params` and sets up the state of a metric with no updates."""

  def _IsEmpty(self) -> bool:
    """Whether `value` only stands in for a score, as when the total weight is 0."""
    return False

  def _RequireChoice(self, field: str, choices: tuple[str | None, ...]) -> None:
    value = self.params.Get(field)
    if value not in choices:
      raise ConfigError(
        f'{type(self).__name__} has no {field} {value!r}.'
        + Suggest(str(value), map(str, choices))
      )


class AverageMetric(BaseMetric):
  """A weighted mean, which is 0 while the total weight is."""

  def _Start(self) -> None:
    self.total_value = 0.0
    self.total_weight = 0.0

  def Update(self, value: float, weight: float = 1.0) -> None:
    """Adds a value. One of weight 0 is left out, even if it is not finite."""
    if not weight >= 0:
      raise ValueError(f'A weight must be 0 or more, not {weight}.')
    if weight:
      self.total_value += float(value) * float(weight)
      self.total_weight += float(weight)

  @property
  def value(self) -> float:
    return self.total_value / self.total_weight if self.total_weight else 0.0

  def _IsEmpty(self) -> bool:
    return not self.total_weight
