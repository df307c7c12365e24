"""Records a span of steps for TensorBoard's profiler."""

import logging
import pathlib

import tensorflow as tf

from lingo import errors

_log = logging.getLogger(__name__)


class Profiler:
  """Traces the steps after `span[0]`, up to `span[1]`. With no span it does nothing."""

  def __init__(
    self, folder: pathlib.Path, span: tuple[int, int] | None, steps: range
  ) -> None:
    """`steps` are those from which the run is about to take a step."""
    self._folder, self._is_on = folder, False
    self._span = range(*span) if span else range(0)
    if span and max(self._span.start, steps.start) >= min(self._span.stop, steps.stop):
      raise errors.ConfigError(
        f'Cannot profile {span[0]}:{span[1]}: this run goes from step {steps.start} to '
        f'{steps.stop}.'
      )

  def Before(self, step: int) -> None:
    if step not in self._span:
      self.close()
    elif not self._is_on:
      tf.profiler.experimental.start(str(self._folder))
      self._is_on = True

  def close(self) -> None:
    if self._is_on:
      self._is_on = False
      tf.profiler.experimental.stop()
      _log.info(f'The trace is in {self._folder / "plugins" / "profile"}.')
