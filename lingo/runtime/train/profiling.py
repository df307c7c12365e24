"""Records a span of steps for TensorBoard's profiler."""

import logging

import tensorflow as tf

from lingo import errors
from lingo.runtime.train.hook import Hook, Training

_log = logging.getLogger(__name__)


class Profiling(Hook):
  """Traces the steps after `span[0]`, up to `span[1]`."""

  def __init__(self, span: tuple[int, int]) -> None:
    super().__init__()
    self._span, self._is_on = range(*span), False

  def Begin(self, training: Training) -> None:
    start, stop = self._span.start, self._span.stop
    if max(start, training.step) >= min(stop, training.last_step):
      raise errors.ConfigError(
        f'Cannot profile {start}:{stop}: this run goes from step {training.step} to '
        f'{training.last_step}.'
      )
    self.AfterStep(training)

  def AfterStep(self, training: Training) -> None:
    if training.step not in self._span:
      self.End(training)
    elif training.is_chief and not self._is_on:
      tf.profiler.experimental.start(str(training.logdir / 'train'))
      self._is_on = True

  def End(self, training: Training) -> None:
    if self._is_on:
      self._is_on = False
      tf.profiler.experimental.stop()
      _log.info(f'The trace is in {training.logdir / "train/plugins/profile"}.')
